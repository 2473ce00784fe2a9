//! How leases end: checking verdicts against them, proposing the outcomes, and giving messages back.

use std::ops::Range;

use itertools::Itertools;

use super::lane::Proposed;
use super::lease::Grant;
use super::round::LETTER_BYTES_PER_COMMAND;
use super::{Dispatcher, Lease, Report};
use crate::{
    Command, Fate, LeaseId, Offset, Order, Outcome, PartitionId, Result, Timestamp, Yield,
};

impl Dispatcher<'_> {
    /// What is left of a lease that was given for a time, if anything is.
    pub fn remaining(&self, id: LeaseId) -> Option<Lease> {
        self.ledger.grants.get(&id).filter(|grant| grant.deadline.is_some()).map(Grant::remaining)
    }

    /// Gives a lease more time, if it was given for a time. Returns whether it was still running.
    pub fn extend(&mut self, id: LeaseId, until: Timestamp) -> bool {
        let grant = self.ledger.grants.get_mut(&id);
        let Some(deadline) = grant.and_then(|grant| grant.deadline.as_mut()) else { return false };
        self.ledger.deadlines.remove(&(*deadline, id));
        *deadline = until.max(*deadline);
        self.ledger.deadlines.insert((*deadline, id))
    }

    /// Proposes the outcomes whose messages are still in the lease, and returns their offsets.
    pub fn settle(&mut self, report: Report, now: Timestamp) -> Result<Vec<Range<Offset>>> {
        let Some(grant) = self.ledger.grants.get_mut(&report.lease) else { return Ok(Vec::new()) };
        let is_open = |outcome: &Outcome| grant.open.gaps(&outcome.offsets).next().is_none();
        if report.yielded.is_some() && !report.outcomes.iter().all(is_open) {
            // An operator took a message, and later calls may have read what its call wrote.
            self.release(report.lease, 0..Offset::MAX);
            return Ok(Vec::new());
        }
        let faulted_offsets = report.outcomes.last().map(|last| last.offsets.clone());
        let mut outcomes = Vec::with_capacity(report.outcomes.len());
        for Outcome { offsets, fate } in report.outcomes {
            let open = grant.take(&offsets);
            let fates = std::iter::repeat_n(fate, open.len());
            outcomes.extend(
                open.into_iter().zip(fates).map(|(offsets, fate)| Outcome { offsets, fate }),
            );
        }
        let accepted = outcomes.iter().map(|outcome| outcome.offsets.clone()).collect();
        let (lease, holder) = (grant.lease.clone(), grant.holder.clone());
        if report.answered {
            self.note_answer(&holder, lease.partition)?;
        }
        // A fault ends its round, so the rest of that lease goes back.
        let rest = if report.fault.is_some() { 0..Offset::MAX } else { 0..0 };
        self.release(lease.id, rest);

        let fault = report.fault.and_then(|reason| {
            Some((outcomes.pop_if(|last| Some(&last.offsets) == faulted_offsets.as_ref())?, reason))
        });
        // A worker bounds only its own unsynced verdicts, so others must not run on behind them.
        let holds_order = match lease.overlaps {
            true => lease.in_turn && lease.policy.order == Order::Partition,
            false => lease.waited.is_some(),
        };
        match report.yielded {
            None => self.propose(lease.partition, outcomes, holds_order)?,
            some => self.propose_together(lease.partition, outcomes, some, holds_order)?,
        }
        if let Some((outcome, reason)) = fault {
            self.note_fault(&holder, &lease, outcome, reason, now)?;
        }
        Ok(accepted)
    }

    /// Proposes outcomes for taken messages. They stay taken until it is applied.
    pub(super) fn propose(
        &mut self,
        partition: PartitionId,
        outcomes: Vec<Outcome>,
        holds_order: bool,
    ) -> Result<()> {
        let mut outcomes = outcomes.into_iter().peekable();
        while outcomes.peek().is_some() {
            let mut bytes = 0;
            let part = outcomes.by_ref().take_while_inclusive(|outcome| {
                bytes += outcome.letter_bytes();
                bytes < LETTER_BYTES_PER_COMMAND
            });
            self.propose_together(partition, part.collect(), None, holds_order)?;
        }
        Ok(())
    }

    fn propose_together(
        &mut self,
        partition: PartitionId,
        outcomes: Vec<Outcome>,
        yielded: Option<Yield>,
        holds_order: bool,
    ) -> Result<()> {
        let progress = self.track(partition)?.progress;
        let lane = self.lane(partition);
        let sequence = progress.sequence + lane.proposed.len() as u64;
        lane.proposed.push_back(Proposed {
            offsets: outcomes.iter().map(|outcome| outcome.offsets.clone()).collect(),
            holds_order: holds_order || outcomes.iter().any(|o| matches!(o.fate, Fate::Wait(_))),
            writes: yielded.as_ref().map(|yielded| (yielded.handler, yielded.writes.clone())),
        });
        let (subscription, epoch) = (self.subscription.id, progress.epoch);
        self.outbox.proposals.push(Command::Settle {
            subscription,
            partition,
            epoch,
            sequence,
            outcomes,
            yielded,
        });
        Ok(())
    }

    /// Puts messages of a lease back in their place, with no attempt counted. A lease with nothing
    /// left ends. Returns whether anything went back.
    pub fn release(&mut self, id: LeaseId, offsets: Range<Offset>) -> bool {
        let Some(grant) = self.ledger.grants.get_mut(&id) else { return false };
        let lane = self.ledger.lanes.entry(grant.lease.partition).or_default();
        let released = grant.take(&offsets);
        released.iter().for_each(|offsets| lane.release(offsets.clone()));
        if grant.open.is_empty() {
            lane.leases -= 1;
            lane.unread_leases -= u32::from(grant.lease.waited.is_none());
            if let Some(deadline) = grant.deadline {
                self.ledger.deadlines.remove(&(deadline, id));
            }
            self.ledger.grants.remove(&id);
            self.pardon_condemned(None);
        }
        !released.is_empty()
    }

    /// Gives up a lease that the broker itself cannot serve, and rests its partition until `retry`.
    /// Returns false if the lease was over anyway.
    pub fn release_and_rest(&mut self, lease: &Lease, why: String, retry: Timestamp) -> bool {
        let mut released = false;
        for offsets in &lease.offsets {
            released |= self.release(lease.id, offsets.clone());
        }
        if released {
            self.lane(lease.partition).resting = Some((why, retry));
        }
        released
    }

    /// The leases whose time is up, and when the next one's will be.
    pub fn expired(&self, now: Timestamp) -> (Vec<Lease>, Option<Timestamp>) {
        let mut deadlines = self.ledger.deadlines.iter().peekable();
        let over = deadlines.peeking_take_while(|(deadline, _)| *deadline <= now);
        let leases = over.filter_map(|(_, id)| self.remaining(*id)).collect();
        (leases, deadlines.next().map(|(deadline, _)| *deadline))
    }
}
