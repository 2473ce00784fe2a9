//! What an operator can see of a subscription.

use std::collections::BTreeSet;
use std::sync::Arc;

use itertools::Itertools;

use super::Dispatcher;
use crate::progress::Totals;
use crate::{Offset, Order, PartitionId, Result, Timestamp, Until, Waiting};

/// Bounds the table rows that one description reads, at the cost of counting no higher.
const MAX_ROWS: usize = 100_000;

/// Every message that a subscription was given is in exactly one of these, unless it was purged
/// from the dead letters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Including those that only wait for an earlier message.
    pub ready: u64,
    /// Leased, or with a verdict that is not yet durable.
    pub unacknowledged: u64,
    pub delayed: u64,
    pub blocked: u64,
    pub acked: u64,
    pub dead: u64,
    pub dropped: u64,
    pub discarded: u64,
    /// Sent on by its dead-letter exchange.
    pub routed: u64,
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub name: Arc<str>,
    pub since: Timestamp,
}

#[derive(Clone, Debug)]
pub struct PartitionStatus {
    pub topic: Arc<str>,
    pub id: PartitionId,
    pub owner: Option<String>,
    pub end: Offset,
    pub unsettled: u64,
    /// Why the broker cannot deliver from it.
    pub problem: Option<String>,
}

/// A message that has failed and is not yet settled.
#[derive(Clone, Debug)]
pub struct Held {
    pub topic: Arc<str>,
    pub partition: u32,
    pub offset: Offset,
    pub waiting: Waiting,
    /// How many later messages must wait for it.
    pub holds_back: u64,
}

impl Dispatcher<'_> {
    pub fn counts(&self, now: Timestamp) -> Result<Counts> {
        let dead = self.state.partitions[&self.subscription.dead].dead_letter_count();
        let mut counts = Counts { dead, ..Counts::default() };
        let mut totals = self.subscription.retired;
        for id in self.partitions() {
            let track = self.track(id)?;
            let taken = self.ledger.lanes.get(&id).map_or(0, |lane| lane.taken_count());
            let delayed = track.progress.waiting.delayed(self.tables, now)?;
            let blocked = track.progress.waiting.blocked();
            let unsettled = track.progress.unsettled(track.end);
            counts.ready += unsettled.saturating_sub(taken + delayed + blocked);
            counts.unacknowledged += taken;
            counts.delayed += delayed;
            counts.blocked += blocked;
            totals += track.progress.totals;
        }
        let Totals { acked, dropped, discarded, routed } = totals;
        Ok(Counts { acked, dropped, discarded, routed, ..counts })
    }

    /// How many consumers are asking for messages.
    pub fn attached(&self) -> usize {
        self.ledger.attached.values().sum::<u32>() as usize
    }

    /// Consumers that are asking for messages or hold some.
    pub fn consumers(&self) -> BTreeSet<Arc<str>> {
        let holders = self.ledger.grants.values().map(|grant| &grant.holder.name);
        self.ledger
            .attached
            .keys()
            .chain(holders)
            .filter(|name| !name.is_empty())
            .cloned()
            .collect()
    }

    /// Who has held a lease the longest.
    pub fn oldest_holder(&self) -> Option<Holder> {
        let oldest = self.ledger.grants.values().find(|grant| !grant.holder.name.is_empty())?;
        Some(Holder { name: oldest.holder.name.clone(), since: oldest.since })
    }

    /// Its topics' partitions, and its dead letters while some are being redriven.
    pub fn partition_statuses(&self) -> Result<Vec<PartitionStatus>> {
        let mut statuses = Vec::new();
        for id in self.partitions() {
            let track = self.track(id)?;
            let unsettled = track.progress.unsettled(track.end);
            let resting = self.ledger.lanes.get(&id).and_then(|lane| lane.resting.as_ref());
            if id != self.subscription.dead || unsettled > 0 {
                statuses.push(PartitionStatus {
                    topic: self.state.catalog.topics[id.topic].name.local.clone(),
                    id,
                    owner: track.progress.owner.clone(),
                    end: track.end,
                    unsettled,
                    problem: resting.map(|(why, _)| why.clone()),
                });
            }
        }
        Ok(statuses)
    }

    /// Up to `limit` failed messages: in each partition, those blocked, then those due soonest.
    pub fn held(&self, limit: usize) -> Result<Vec<Held>> {
        let mut held = Vec::new();
        let mut rows_left = MAX_ROWS;
        for id in self.partitions() {
            let track = self.track(id)?;
            let waitlist = &track.progress.waiting;
            let scan = if waitlist.blocked() > 0 { MAX_ROWS } else { 0 };
            let blocked = waitlist.within(self.tables, 0..track.end).take(scan);
            let blocked = blocked.filter_ok(|(_, w)| w.until == Until::Operator).map_ok(|w| w.0);
            let scheduled = waitlist.by_time(self.tables).map_ok(|(_, offset)| offset);

            for offset in blocked.chain(scheduled).take(limit - held.len()) {
                let offset = offset?;
                let waiting = waitlist.get(self.tables, offset)?;
                let failed = |w: &Waiting| w.attempts.count > 0 || !w.reason.is_empty();
                let Some(mut waiting) = waiting.filter(failed) else { continue };
                if let Until::Time(due) = &mut waiting.until {
                    *due = self.state.now.max(*due);
                }
                let holds_back = match (self.limits(id).order, waiting.key) {
                    (Order::Partition, _) => track.progress.unsettled(track.end) - 1,
                    (Order::Key, Some(key)) => {
                        let line = waitlist.chain(self.tables, key, offset + 1..Offset::MAX);
                        let length = line.take(rows_left).fold_ok(0, |length, _| length + 1)?;
                        rows_left = (rows_left - length).max(1000);
                        length as u64
                    }
                    _ => 0,
                };
                let topic = self.state.catalog.topics[id.topic].name.local.clone();
                held.push(Held { topic, partition: id.index, offset, waiting, holds_back });
            }
        }
        Ok(held)
    }
}
