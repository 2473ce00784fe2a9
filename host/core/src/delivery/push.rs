//! Consumers that are pushed to, as in AMQP, and the terms that they get: no lease runs out, a
//! returned message goes straight back in its place, and only a delivery limit makes it dead.

use std::ops::Range;
use std::time::Duration;

use super::lane::{Pick, Want};
use super::{Consumer, Dispatcher, Lease};
use crate::{LeaseId, Offset, OnDead, PartitionId, Result, Retry};

/// From this return of a message on, it waits before it goes back.
const FIRST_SLOW_RETURN: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// It doubles with each consumer that a message has seen lost.
const FIRST_ISOLATION: Duration = Duration::from_secs(2);

impl Lease {
    /// How often the message has come back, or failed, before this lease.
    pub fn returns(&self, offset: Offset) -> u32 {
        self.returned.get(&offset).copied().unwrap_or(0).saturating_add(self.attempts(offset).count)
    }

    /// Whether some consumer might have seen it before.
    pub fn is_redelivery(&self, offset: Offset) -> bool {
        offset < self.recovered_end || self.returns(offset) > 0
    }

    /// How long a message that its consumer now returns should stay with it first. This is what
    /// tames a consumer that returns the same message for ever.
    pub fn pause_before_return(&self, offset: Offset) -> Duration {
        match self.returns(offset).saturating_add(1).checked_sub(FIRST_SLOW_RETURN) {
            Some(slow_returns) => (FIRST_PAUSE * (1 << slow_returns.min(16))).min(LONGEST_PAUSE),
            None => Duration::ZERO,
        }
    }
}

impl Dispatcher<'_> {
    pub(super) fn push_terms(&self) -> Retry {
        let returns = self.subscription.queue.rules.delivery_limit.unwrap_or(u32::MAX);
        Retry {
            backoff: Duration::ZERO,
            max_backoff: Duration::ZERO,
            retry_for: None,
            max_attempts: Some(returns.saturating_add(1)),
            on_dead: OnDead::Keep,
        }
    }

    /// Under a delivery limit, a message whose consumer was lost goes out alone, so that if it is
    /// what kills consumers it takes no others with it. Also returns for how long the pick is alone.
    pub(super) fn pick_with_suspects_apart(
        &mut self,
        partition: PartitionId,
        want: Want<'_>,
        consumer: &Consumer,
    ) -> Result<(Pick, Duration)> {
        let track = self.track(partition)?;
        let limited = consumer.pushed && self.subscription.queue.rules.delivery_limit.is_some();
        let lane = self.lane(partition);
        if !limited || track.progress.waiting.len() == 0 {
            return Ok((lane.pick(track, want)?, Duration::ZERO));
        }
        let mut pick = lane.pick(track, Want { max: 1, ..want })?;
        if isolate_suspect(&mut pick, consumer).is_zero() {
            pick = lane.pick(track, want)?;
        }
        let alone_for = isolate_suspect(&mut pick, consumer);
        Ok((pick, alone_for))
    }

    /// Puts delivered messages back in their place, and remembers that they were delivered.
    pub fn put_back(&mut self, id: LeaseId, offsets: &[Range<Offset>]) {
        for range in offsets {
            let Some(grant) = self.ledger.grants.get(&id) else { return };
            let lane = self.ledger.lanes.entry(grant.lease.partition).or_default();
            let before = lane.returned.overlapping(range).map(|(known, count)| {
                (known.start.max(range.start)..known.end.min(range.end), count.saturating_add(1))
            });
            let again: Vec<_> = before.collect();
            lane.returned.insert(range.clone(), 1);
            lane.returned.extend(again);
            self.release(id, range.clone());
        }
    }

    /// Records how many messages its consumers could take now. Those are as good as delivered, so
    /// no length limit or TTL takes them.
    pub fn set_appetite(&mut self, messages: u64) -> Result<()> {
        self.ledger.appetite = messages;
        self.enforce_limits()
    }

    pub fn appetite(&self) -> u64 {
        self.ledger.appetite
    }
}

/// Cuts a pick down to its first message if that is a suspect, and otherwise to what precedes the
/// first suspect. Isolation has a time limit, since some consumers ack nothing until they have more.
fn isolate_suspect(pick: &mut Pick, consumer: &Consumer) -> Duration {
    let Pick::Waited(waited) = pick else { return Duration::ZERO };
    let suspect = waited.iter().find_map(|(&offset, attempts)| {
        let time = FIRST_ISOLATION * (1 << attempts.faults.checked_sub(1)?.min(10));
        (time > consumer.busy_for.unwrap_or_default()).then_some((offset, time))
    });
    let Some((suspect, time)) = suspect else { return Duration::ZERO };
    let alone = waited.keys().next() == Some(&suspect);
    waited.retain(|&offset, _| offset < suspect + u64::from(alone));
    if alone { time } else { Duration::ZERO }
}
