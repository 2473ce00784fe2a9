//! Removing messages that no consumer holds: for a TTL, a length limit or a purge.

use std::ops::Range;

use itertools::Itertools;

use super::lane::Pick;
use super::{Consumer, Dispatcher};
use crate::amqp::Cause;
use crate::progress::{count_offsets, take_offsets};
use crate::{Command, Fate, Offset, Outcome, PartitionId, Result, Timestamp};

/// Bounds the table rows that one command touches. The rest goes in the next.
const MAX_ROWS: usize = 8192;

impl Dispatcher<'_> {
    /// A partition's oldest free messages before `before`, at most `max`. It may stop short.
    pub fn oldest_free(
        &mut self,
        id: PartitionId,
        before: Offset,
        max: u64,
    ) -> Result<Vec<Range<Offset>>> {
        let track = self.track(id)?;
        let lane = self.lane(id);
        let waiting = lane.free_waiting(track, before).map_ok(|(offset, _)| offset..offset + 1);
        let start = |range: &Result<Range<Offset>>| range.as_ref().map_or(0, |range| range.start);
        let free = lane.free_unread(track, before).merge_by(waiting, |a, b| start(a) <= start(b));
        take_offsets(free.take(MAX_ROWS), max)
    }

    /// Removes what [`oldest_free`](Self::oldest_free) names, and returns how many. With a cause and
    /// a dead-letter exchange they have to be read first, so they become an eviction.
    pub fn drop_oldest(
        &mut self,
        id: PartitionId,
        before: Offset,
        max: u64,
        cause: Option<Cause>,
    ) -> Result<u64> {
        let dropped = self.oldest_free(id, before, max)?;
        self.lane(id).take(&dropped);
        let count = count_offsets(&dropped);
        match cause.filter(|_| count > 0 && self.subscription.queue.rules.dead_letter.is_some()) {
            Some(cause) => {
                let broker = Consumer::named("", self.subscription.id);
                let lease = self.new_lease(&broker, id, dropped, Pick::Waited([].into()))?;
                self.record(&lease, &broker, None, self.state.now);
                self.outbox.evictions.push((lease, cause));
            }
            None => {
                let outcomes =
                    dropped.into_iter().map(|offsets| Outcome { offsets, fate: Fate::Dropped });
                self.propose(id, outcomes.collect(), false)?;
            }
        }
        Ok(count)
    }

    /// How many messages of each of its topics' partitions are free, in the order of delivery.
    pub fn lengths(&self) -> Result<Vec<(u64, PartitionId)>> {
        let length = |id| {
            let (track, lane) = (self.track(id)?, self.ledger.lanes.get(&id));
            Ok((
                track.progress.unsettled(track.end) - lane.map_or(0, |lane| lane.taken_count()),
                id,
            ))
        };
        self.partitions().filter(|&id| id != self.subscription.dead).map(length).collect()
    }

    pub fn length(&self) -> Result<u64> {
        Ok(self.lengths()?.iter().map(|(length, _)| length).sum())
    }

    /// Proposes to cut the backlog down to its length limit: from the head if there are
    /// priorities, and otherwise from the longest partitions.
    pub fn drop_overflow(&mut self) -> Result<()> {
        let limit =
            self.subscription.limits().max_length.filter(|_| !self.subscription.refuses_overflow());
        let Some(mut room) = limit.map(|limit| limit.saturating_add(self.appetite())) else {
            return Ok(());
        };
        let (mut lengths, by_priority) = (self.lengths()?, self.has_priorities());
        if by_priority {
            lengths.reverse()
        } else {
            lengths.sort_unstable()
        }
        for (sharing, (length, id)) in (1..=lengths.len() as u64).rev().zip(lengths) {
            let kept = length.min(if by_priority { room } else { room / sharing });
            room -= kept;
            if kept < length {
                self.drop_oldest(id, Offset::MAX, length - kept, Some(Cause::MaxLength))?;
            }
        }
        Ok(())
    }

    /// Whether it has limits that the engine cannot enforce alone, without a clock and the logs.
    pub fn needs_review(&self) -> bool {
        let rules = &self.subscription.queue.rules;
        let expiring = |id| {
            let partition = &self.state.partitions[&id];
            partition.expiring_end > partition.start
        };
        self.subscription.limits().ttl.is_some()
            || rules.max_bytes.is_some()
            || rules.expires.is_some()
            || (self.subscription.owner.is_none() && self.partitions().any(expiring))
    }

    /// Call this when its backlog may have grown.
    pub fn enforce_limits(&mut self) -> Result<()> {
        if self.needs_review() {
            self.outbox.to_review.insert(self.subscription.id);
        }
        self.drop_overflow()
    }

    /// Puts off the end of a queue that expires when it is unused.
    pub fn touch(&mut self, now: Timestamp) {
        self.ledger.last_used = Some(now);
    }

    /// If it has not been unused for too long, returns when it will have been.
    pub fn retire_if_expired(&mut self, now: Timestamp) -> Option<Timestamp> {
        let after = self.subscription.queue.rules.expires?;
        if !self.ledger.attached.is_empty() {
            self.touch(now);
        }
        let expiry = *self.ledger.last_used.get_or_insert(now) + after;
        if expiry <= now {
            self.retire();
        }
        (expiry > now).then_some(expiry)
    }

    /// Proposes to delete it. That is refused if a handler reads it.
    pub fn retire(&mut self) {
        self.ledger.retiring = true;
        self.outbox.proposals.push(Command::DeleteQueue { id: self.subscription.id });
    }

    /// Whether its deletion has been proposed, and may be on its way.
    pub fn is_retiring(&self) -> bool {
        self.ledger.retiring
    }
}
