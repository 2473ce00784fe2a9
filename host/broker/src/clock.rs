//! The broker's time: the wall clock, except that it never goes back and never stands still.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use verdict_core::Timestamp;

pub struct Clock {
    started: Instant,
    /// What to add to the time since `started`, in microseconds. It only grows.
    origin_us: AtomicU64,
}

impl Clock {
    pub fn starting_no_earlier_than(time: Timestamp) -> Clock {
        Clock { started: Instant::now(), origin_us: AtomicU64::new(time.0 * 1000) }
    }

    pub fn now(&self) -> Timestamp {
        let wall = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let elapsed = self.started.elapsed();
        let origin_us = wall.saturating_sub(elapsed).as_micros() as u64;
        let origin_us = self.origin_us.fetch_max(origin_us, Ordering::Relaxed).max(origin_us);
        Timestamp((origin_us + elapsed.as_micros() as u64) / 1000)
    }
}
