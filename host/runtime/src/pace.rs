//! Spacing a handler's calls out to its rate, over all its streams.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Calls that are up to this late are made up for, since timers are coarser than a high rate.
const SLACK: Duration = Duration::from_millis(10);

/// When the last call was due.
#[derive(Default)]
pub struct Pace(Mutex<Option<Instant>>);

fn after(last: Option<Instant>, rate: f64) -> Option<Instant> {
    Some(last? + Duration::from_secs_f64(1.0 / rate))
}

impl Pace {
    /// When the next call may start, unless that is now.
    pub fn next(&self, rate: Option<f64>) -> Option<Instant> {
        rate.and_then(|rate| after(*self.0.lock(), rate)).filter(|&due| due > Instant::now())
    }

    /// Counts a call, if one may start.
    pub fn admit(&self, rate: f64) -> bool {
        let (last, now) = (&mut *self.0.lock(), Instant::now());
        match after(*last, rate) {
            Some(due) if due > now => return false,
            Some(due) if now - due < SLACK => *last = Some(due),
            _ => *last = Some(now),
        }
        true
    }
}
