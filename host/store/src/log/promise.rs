//! Lets the state run ahead of the logs. A reader that needs what is not yet written waits for it.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Promises {
    counts: Mutex<Counts>,
    changed: Condvar,
}

#[derive(Default)]
struct Counts {
    made: u64,
    ended: u64,
    /// The last that a reader has waited for.
    awaited: u64,
}

/// Changes to the logs that are on their way. Drop it once they are applied, in the order made.
pub struct Promise {
    all: Arc<Promises>,
    number: u64,
}

impl Promises {
    pub fn make(self: &Arc<Self>) -> Promise {
        let mut counts = self.counts.lock();
        counts.made += 1;
        Promise { all: self.clone(), number: counts.made }
    }

    /// Waits for those that have been made so far.
    pub fn wait(&self) {
        let mut counts = self.counts.lock();
        let made = counts.made;
        if std::mem::replace(&mut counts.awaited, made) < made {
            self.changed.notify_all();
        }
        self.changed.wait_while(&mut counts, |counts| counts.ended < made);
    }
}

impl Promise {
    /// Whether all that were made before it have ended.
    pub fn is_next(&self) -> bool {
        self.all.counts.lock().ended + 1 == self.number
    }

    /// Lets up to `time` pass. Returns true as soon as a reader is waiting for it.
    pub fn is_awaited_within(&self, time: Duration) -> bool {
        let (mut counts, unwanted) =
            (self.all.counts.lock(), |c: &mut Counts| c.awaited < self.number);
        !self.all.changed.wait_while_for(&mut counts, unwanted, time).timed_out()
    }
}

impl Drop for Promise {
    fn drop(&mut self) {
        self.all.counts.lock().ended += 1;
        self.all.changed.notify_all();
    }
}
