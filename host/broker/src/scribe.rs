//! The thread that writes large groups to the logs, while the commit thread journals the next.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use verdict_core::LogChange;
use verdict_store::Promise;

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
}

fn gather(first: Writing, queue: &Receiver<Writing>) -> Vec<Writing> {
    let (mut bytes, mut gathered) = (first.bytes, vec![first]);
    for _ in 0..GATHER_PAUSES {
        let due = bytes >= GATHER_BYTES || gathered[0].promise.is_awaited_within(PAUSE);
        while bytes < GATHER_BYTES
            && let Ok(next) = queue.try_recv()
        {
            bytes += gathered.push_mut(next).bytes;
        }
        if due {
            break;
        }
    }
    gathered
}

/// A failure stops the broker before any checkpoint, so the journal still has what was not written.
fn write(shared: &Shared, mut writings: Vec<Writing>) {
    let changes = writings.iter_mut().flat_map(|writing| writing.changes.drain(..)).collect();
    if shared.check_healthy().is_ok()
        && let Err(error) = shared.logs.apply(changes)
    {
        shared.fail(error);
    }
}
