//! The thread that writes large groups to the logs, while the commit thread journals the next.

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
/// until they come to this much, or for so many pauses.
const GATHER_BYTES: usize = 12 << 20;
const GATHER_PAUSES: usize = 10;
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
    let (mut bytes, mut gathered, mut pauses) = (first.bytes, vec![first], 0);
    while bytes < GATHER_BYTES && gathered[gathered.len() - 1].checkpoint.is_none() {
        match queue.try_recv() {
            Ok(next) => bytes += gathered.push_mut(next).bytes,
            Err(_) if pauses == GATHER_PAUSES => break,
            Err(_) if gathered[0].promise.is_awaited_within(PAUSE) => pauses = GATHER_PAUSES,
            Err(_) => pauses += 1,
        }
    }
    gathered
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
