//! Lets a thread sleep until it is next needed, so that an idle broker never wakes.

use parking_lot::{Condvar, Mutex};
use verdict_core::Timestamp;

use crate::clock::Clock;

#[derive(Default)]
pub struct Alarm {
    setting: Mutex<Setting>,
    changed: Condvar,
}

#[derive(Default)]
struct Setting {
    due: Option<Timestamp>,
    cancelled: bool,
}

impl Alarm {
    /// Makes it ring at `time`, unless it is set to ring sooner.
    pub fn ring_by(&self, time: Timestamp) {
        let mut setting = self.setting.lock();
        if setting.due.is_none_or(|due| time < due) {
            setting.due = Some(time);
            self.changed.notify_one();
        }
    }

    pub fn cancel(&self) {
        self.setting.lock().cancelled = true;
        self.changed.notify_one();
    }

    pub fn is_cancelled(&self) -> bool {
        self.setting.lock().cancelled
    }

    /// Waits for it to ring. Returns false once it is cancelled.
    pub fn wait(&self, clock: &Clock) -> bool {
        let mut setting = self.setting.lock();
        while !setting.cancelled {
            match setting.due.map(|due| due.since(clock.now())) {
                Some(left) if left.is_zero() => {
                    setting.due = None;
                    return true;
                }
                Some(left) => drop(self.changed.wait_for(&mut setting, left)),
                None => self.changed.wait(&mut setting),
            }
        }
        false
    }
}
