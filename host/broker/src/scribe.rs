//! The thread that writes large groups to the logs, while the commit thread journals the next.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender, SyncSender};
use std::time::Duration;

use verdict_core::LogChange;
use verdict_store::{Promise, Unsynced};

use crate::commit::Admission;
use crate::shared::Shared;

/// A group with less than this is written where it is, which is quicker than waking a thread.
const HAND_OVER_BYTES: usize = 32 << 10;
/// The commit thread waits when it is this many groups ahead.
const MAX_GROUPS: usize = 1024;
/// Large writes cost much less for each byte. So unless a reader is waiting, groups are gathered
/// until each of their partitions has about this much, within these bounds, or for so many pauses.
const BYTES_PER_PARTITION: usize = 512 << 10;
const MIN_GATHER_BYTES: usize = 4 << 20;
const MAX_GATHER_BYTES: usize = 18 << 20;
const GATHER_PAUSES: usize = 20;
const PAUSE: Duration = Duration::from_millis(2);

/// What one group changes in the logs.
pub struct Writing {
    pub changes: Vec<LogChange>,
    pub bytes: usize,
    pub promise: Promise,
    /// Its messages take up memory until they are written.
    pub _admissions: Vec<Admission>,
    /// A checkpoint that needs the logs as they are just after it.
    pub checkpoint: Option<Sender<Unsynced>>,
}

/// The thread ends when this is dropped.
pub struct Scribe {
    shared: Arc<Shared>,
    queue: SyncSender<Writing>,
}

impl Scribe {
    pub fn start(shared: &Arc<Shared>) -> Scribe {
        let ((queue, writings), own) = (mpsc::sync_channel(MAX_GROUPS), shared.clone());
        crate::spawn("scribe", move || {
            while let Ok(first) = writings.recv() {
                write(&own, gather(first, &writings));
            }
        });
        Scribe { shared: shared.clone(), queue }
    }

    pub fn write(&self, writing: Writing) {
        match writing.bytes < HAND_OVER_BYTES && writing.promise.is_next() {
            true => write(&self.shared, vec![writing]),
            false => self.queue.send(writing).expect("the scribe does not panic"),
        }
    }

    /// The logs' part in a checkpoint, which comes if all groups so far can be written.
    pub fn unsynced(&self) -> Receiver<Unsynced> {
        let ((sender, unsynced), promise) = (mpsc::channel(), self.shared.logs.promise());
        let (changes, _admissions) = Default::default();
        self.write(Writing { changes, bytes: 0, promise, _admissions, checkpoint: Some(sender) });
        unsynced
    }
}

fn gather(first: Writing, queue: &Receiver<Writing>) -> Vec<Writing> {
    let (mut gathered, mut partitions, mut bytes) = (Vec::new(), HashSet::new(), 0);
    let (mut next, mut pauses) = (Ok(first), 0);
    loop {
        match next {
            Ok(writing) => {
                let writing = gathered.push_mut(writing);
                partitions.extend(writing.changes.iter().filter_map(LogChange::target));
                bytes += writing.bytes;
                let wanted = partitions.len() * BYTES_PER_PARTITION;
                if writing.checkpoint.is_some()
                    || bytes >= wanted.clamp(MIN_GATHER_BYTES, MAX_GATHER_BYTES)
                {
                    return gathered;
                }
            }
            Err(_) if pauses == GATHER_PAUSES => return gathered,
            Err(_) if gathered[0].promise.is_awaited_within(PAUSE) => pauses = GATHER_PAUSES,
            Err(_) => pauses += 1,
        }
        next = queue.try_recv();
    }
}

/// A failure stops the broker before any checkpoint, so the journal still has what was not written.
fn write(shared: &Shared, mut writings: Vec<Writing>) {
    let changes = writings.iter_mut().flat_map(|writing| writing.changes.drain(..)).collect();
    if let Err(error) = shared.check_healthy().and_then(|()| Ok(shared.logs.apply(changes)?)) {
        return drop(shared.fail(error));
    }
    if let Some(checkpoint) = writings.last().and_then(|last| last.checkpoint.as_ref()) {
        let _ = checkpoint.send(shared.logs.take_unsynced());
    }
}
