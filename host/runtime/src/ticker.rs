//! Advances wasmtime's epoch, at which running guests are checked on. It ticks only while some
//! guest is running, so an idle broker stays asleep.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::EngineWeak;

/// How precise a time-out is, and the time slice of a batch.
const TICK: Duration = Duration::from_millis(8);

pub struct Ticker {
    users: Arc<AtomicUsize>,
    thread: Thread,
}

/// Keeps the ticker going until it is dropped.
pub struct Ticking<'a>(&'a Ticker);

impl Ticker {
    pub fn start(engine: EngineWeak) -> std::io::Result<Ticker> {
        let users = Arc::new(AtomicUsize::new(0));
        let count = users.clone();
        let thread = thread::Builder::new().name("epoch".into()).spawn(move || {
            loop {
                if count.load(Ordering::Acquire) == 0 {
                    thread::park();
                }
                thread::sleep(TICK);
                let Some(engine) = engine.upgrade() else { return };
                engine.increment_epoch();
            }
        })?;
        Ok(Ticker { users, thread: thread.thread().clone() })
    }

    pub fn keep_ticking(&self) -> Ticking<'_> {
        if self.users.fetch_add(1, Ordering::AcqRel) == 0 {
            self.thread.unpark();
        }
        Ticking(self)
    }
}

impl Drop for Ticking<'_> {
    fn drop(&mut self) {
        self.0.users.fetch_sub(1, Ordering::AcqRel);
    }
}
