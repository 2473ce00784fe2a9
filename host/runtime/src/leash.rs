//! What keeps a call within bounds. Calls are synchronous, so the leash is checked from inside
//! them: at each tick of the epoch while the guest computes, and all along while it waits.

use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::watch;
use verdict_node::rules::{Offset, Round};
use verdict_node::{Claim, Commit};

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
    /// The batch that the call belongs to.
    pub batch: Option<Batch>,
}

/// One lease, being worked through.
pub struct Batch {
    pub claim: Claim,
    pub round: Round,
    /// The message being handled.
    pub running: Option<Offset>,
    /// The rest of the lease has gone back, because that call is slow.
    pub gave_way: bool,
    pub commits: Vec<Commit>,
}

impl Batch {
    /// Proposes the verdicts so far.
    pub fn report(&mut self) {
        let commit = self.claim.report(&mut self.round).map(|(_, commit)| commit);
        self.commits.extend(commit.ok().filter(|commit| !commit.is_empty()));
    }
}

impl Leash {
    pub fn with_timeout(timeout: Duration) -> Leash {
        Leash { timeout: Some(timeout), ..Leash::default() }
    }

    /// Fails if the call must end. Otherwise returns how soon to check again, if ever.
    pub fn check(&mut self) -> Result<Option<Duration>, Fault> {
        let taken = self.noticed.get_or_insert_with(Instant::now).elapsed();
        if self.orders.as_ref().is_some_and(|orders| *orders.borrow() == Orders::Abort) {
            return Err(Fault::Aborted);
        }
        if let Some(timeout) = self.timeout.filter(|&timeout| taken >= timeout) {
            return Err(Fault::TimedOut(timeout));
        }
        if taken >= SLOW
            && let Some(batch) = &mut self.batch
            && let Some(running) = batch.running.filter(|_| !batch.gave_way)
        {
            batch.gave_way = true;
            batch.report();
            batch.claim.release_from(running + 1);
        }
        let marks = self.timeout.into_iter().chain([SLOW]);
        Ok(marks.filter(|&mark| mark > taken).min().map(|mark| mark - taken))
    }

    /// Blocks on something that the guest waits for, as long as the call may go on.
    pub fn wait<T>(
        &mut self,
        event: impl Future<Output = wasmtime::Result<T>>,
    ) -> wasmtime::Result<T> {
        Handle::current().block_on(async {
            let mut event = pin!(event);
            // What is ready at once, as stdout always is, should not end the batch.
            tokio::select! {
                biased;
                happened = &mut event => return happened,
                () = std::future::ready(()) => {}
            }
            loop {
                let recheck = self.check()?;
                let new_orders = async { self.orders.as_mut()?.changed().await.ok() };
                let time_to_check = async {
                    match recheck {
                        Some(after) => tokio::time::sleep(after).await,
                        None => std::future::pending().await,
                    }
                };
                tokio::select! {
                    happened = &mut event => return happened,
                    Some(()) = new_orders => {}
                    () = time_to_check => {}
                }
            }
        })
    }
}
