//! What keeps a call within bounds. Calls are synchronous, so the leash is checked from inside
//! them: at each tick of the epoch while the guest computes, and all along while it waits.

use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::watch;
use wasmtime_wasi::runtime::poll_noop;

use crate::batch::Batch;
use crate::error::Fault;

/// A call that takes this long stops holding up the rest of its batch.
const SLOW: Duration = Duration::from_millis(10);

/// What a stream has been told to do.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Orders {
    #[default]
    Run,
    /// Stop after this batch.
    Finish,
    /// Stop in the middle of this call.
    Abort,
}

#[derive(Default)]
pub struct Leash {
    pub timeout: Option<Duration>,
    pub orders: Option<watch::Receiver<Orders>>,
    /// When the present call was first checked on. Most end before that, and never read a clock.
    pub noticed: Option<Instant>,
    /// The next tick does not count, since the time slice went by in a wait that was not the call's own.
    pub excused: bool,
    /// The batch that the call belongs to.
    pub batch: Option<Batch>,
}

impl Leash {
    pub fn with_timeout(timeout: Duration) -> Leash {
        Leash { timeout: Some(timeout), ..Leash::default() }
    }

    pub fn batch(&mut self) -> &mut Batch {
        self.batch.as_mut().expect("a batch has begun")
    }

    pub fn tick(&mut self) -> Result<(), Fault> {
        if std::mem::take(&mut self.excused) { Ok(()) } else { self.check().map(drop) }
    }

    /// Fails if the call must end. Otherwise returns how soon to check again, if ever.
    fn check(&mut self) -> Result<Option<Duration>, Fault> {
        let taken = self.noticed.get_or_insert_with(Instant::now).elapsed();
        if self.orders.as_ref().is_some_and(|orders| *orders.borrow() == Orders::Abort) {
            return Err(Fault::Aborted);
        }
        if let Some(timeout) = self.timeout.filter(|&timeout| taken >= timeout) {
            return Err(Fault::TimedOut(timeout));
        }
        let holding_up = self.batch.as_mut().filter(|batch| !batch.gave_way);
        let marks = self.timeout.into_iter().chain(holding_up.as_ref().map(|_| SLOW));
        if let Some(batch) = holding_up.filter(|_| taken >= SLOW) {
            batch.give_way();
        }
        Ok(marks.filter(|&mark| mark > taken).min().map(|mark| mark - taken))
    }

    /// Blocks on something that the guest waits for, as long as the call may go on.
    pub fn wait<T>(&mut self, event: impl Future<Output = T>) -> Result<T, Fault> {
        let mut event = pin!(event);
        // What is ready at once, as stdout always is, should not end the batch.
        if let Some(happened) = poll_noop(event.as_mut()) {
            return Ok(happened);
        }
        self.batch.iter_mut().for_each(Batch::start_waiting);
        loop {
            let recheck = self.check()?;
            let new_orders = async { self.orders.as_mut()?.changed().await.ok() };
            let time_to_check = async {
                match recheck {
                    Some(after) => tokio::time::sleep(after).await,
                    None => std::future::pending().await,
                }
            };
            let happened = Handle::current().block_on(async {
                tokio::select! {
                    biased;
                    happened = &mut event => Some(happened),
                    Some(()) = new_orders => None,
                    () = time_to_check => None,
                }
            });
            if let Some(happened) = happened {
                return Ok(happened);
            }
        }
    }

    /// The same for a wait that other calls cause, which does not count against the time-out.
    pub fn wait_for_others<T>(&mut self, event: impl Future<Output = T>) -> Result<T, Fault> {
        let (timeout, noticed, started) = (self.timeout.take(), self.noticed, Instant::now());
        let happened = self.wait(event);
        self.timeout = timeout;
        self.noticed = noticed.map(|noticed| noticed + started.elapsed());
        self.excused = noticed.is_none();
        happened
    }
}
