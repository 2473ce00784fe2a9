//! Advances wasmtime's epoch, which is what makes a running guest yield. It ticks only while some
//! guest is running, so an idle broker stays asleep.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use wasmtime::EngineWeak;

/// The longest that a guest keeps a thread to itself.
const TICK: Duration = Duration::from_millis(8);

pub struct Ticker {
    users: Arc<AtomicUsize>,
    thread: Thread,
}

/// Keeps the ticker going until it is dropped.
pub struct Ticking<'a>(&'a Ticker);

impl Ticker {
    pub fn start(engines: Vec<EngineWeak>) -> std::io::Result<Ticker> {
        let users = Arc::new(AtomicUsize::new(0));
        let count = users.clone();
        let thread = thread::Builder::new().name("epoch".into()).spawn(move || {
            loop {
                if count.load(Ordering::Acquire) == 0 {
                    thread::park();
                }
                thread::sleep(TICK);
                engines.iter().filter_map(EngineWeak::upgrade).for_each(|e| e.increment_epoch());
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
