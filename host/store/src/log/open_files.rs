//! The files of the segments that are being written. They are closed at each checkpoint, so an idle
//! partition holds none.

use std::collections::HashMap;
use std::fs::File;
use std::sync::LazyLock;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use verdict_core::{Offset, PartitionId};

/// They take at most a quarter of the process's file handles. Other partitions open theirs for
/// each write, so no number of them can run the broker out.
static MAX_SEGMENTS: LazyLock<usize> = LazyLock::new(|| {
    let handles = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (handles / 8).min(4096) as usize
});

/// The log and the index of the segment that starts at this offset, once they have been opened.
pub type Slot = Option<(Offset, [File; 2])>;

#[derive(Default)]
pub struct OpenFiles(HashMap<PartitionId, Mutex<Slot>>);

impl OpenFiles {
    /// Gives the partition a slot, if there is room.
    pub fn admit(&mut self, partition: PartitionId) {
        if self.0.len() < *MAX_SEGMENTS {
            self.0.entry(partition).or_default();
        }
    }

    /// Runs `write` on the partition's slot, or else on one that lasts only that long.
    pub fn with<T>(&self, partition: PartitionId, write: impl FnOnce(&mut Slot) -> T) -> T {
        match self.0.get(&partition) {
            Some(slot) => write(&mut slot.lock()),
            None => write(&mut None),
        }
    }

    pub fn close_all(&mut self) {
        self.0.clear();
    }
}
