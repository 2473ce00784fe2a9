//! One lease, being worked through: its verdicts so far, and what its acked calls leave behind.

use std::sync::Arc;

use tokio::sync::{Notify, oneshot};
use verdict_node::rules::{HandlerId, Offset, PartitionId, Round};
use verdict_node::{Addressed, Broker, Claim, Commit, Harvest};

use crate::locks::Locks;
use crate::notebook::Notebook;

/// A batch ends once it holds this much of emits and state.
const FULL_BYTES: u64 = 1 << 20;

pub struct Batch {
    pub broker: Broker,
    pub handler: HandlerId,
    pub claim: Claim,
    pub round: Round,
    /// The message being handled, the partition whose state it has, and what it has emitted.
    pub running: Option<Offset>,
    pub home: PartitionId,
    pub emits: Vec<Addressed>,
    pub harvest: Harvest,
    /// The batch holds the lock of each key in it.
    pub notebook: Notebook,
    pub locks: Locks,
    /// Resolves when the batch is over that this one lost a deadlock to.
    pub lost_to: Option<oneshot::Receiver<()>>,
    /// No message is to follow the one being handled.
    pub gave_way: bool,
    /// Told when a call starts to wait, if its stream can start another meanwhile.
    pub vacancy: Option<Arc<Notify>>,
    pub commits: Vec<Commit>,
}

impl Batch {
    pub fn end_call(&mut self, acked: bool) {
        self.notebook.end_call(acked);
        self.emits.drain(..).filter(|_| acked).for_each(|emit| self.harvest.add(emit));
    }

    pub fn is_full(&self) -> bool {
        self.harvest.bytes() + self.notebook.bytes >= FULL_BYTES
    }

    /// Proposes the verdicts so far, and lets go of the keys that only their calls needed.
    pub fn report(&mut self) {
        let writes = self.notebook.take_writes();
        let commit =
            self.claim.report_calls(&mut self.round, self.handler, &mut self.harvest, writes);
        self.commits.extend(commit.ok().filter(|commit| !commit.is_empty()));
        if !self.notebook.is_empty() {
            self.locks
                .release(self.claim.lease.id, self.notebook.take_finished().collect::<Vec<_>>());
        }
    }

    /// Stops a slow call from holding up the messages before and after its own.
    pub fn give_way(&mut self) {
        if let Some(running) = self.running.filter(|_| !self.gave_way) {
            self.gave_way = true;
            self.report();
            self.claim.release_from(running + 1);
        }
    }

    pub fn start_waiting(&mut self) {
        if let Some(vacancy) = self.vacancy.take() {
            self.give_way();
            vacancy.notify_one();
        }
    }
}
