//! Telling a broken handler from a poison message.
//!
//! Faults on ten different messages in a row suspend the handler, and from then on it is only
//! probed. Under an order, reaching the tenth means getting past nine, which would be dead by then.
//! So a message that runs out of attempts during such a streak is only *condemned*: delivery moves
//! on as if it were dead, but its death is proposed only once the handler answers for another
//! message, or has nothing else to try. A suspension or a redeploy puts it back in its place.

use super::lane::{Pick, Want};
use super::{Consumer, Dispatcher, Lease};
use crate::{
    Fate, HandlerId, Offset, Order, Outcome, PartitionId, Result, Subscription, Timestamp, Until,
};

const STREAK_TO_SUSPEND: usize = 10;

#[derive(Default)]
pub(super) struct Health {
    /// This code has answered at least once since the broker started.
    proven: bool,
    /// The messages that it has faulted on since its last answer.
    streak: Vec<(PartitionId, Offset)>,
    suspension: Option<Suspension>,
}

#[derive(Clone, Debug)]
pub struct Suspension {
    pub since: Timestamp,
    /// The latest fault.
    pub reason: String,
    pub next_probe: Timestamp,
    failures: u32,
}

pub(super) struct Condemned {
    pub partition: PartitionId,
    handler: HandlerId,
    outcome: Outcome,
    /// It goes back to its place as soon as no lease that has passed it is out.
    pardoned: bool,
}

impl Dispatcher<'_> {
    pub fn suspension(&self, handler: HandlerId) -> Option<&Suspension> {
        self.ledger.health.get(&handler)?.suspension.as_ref()
    }

    /// Whether the handler's next lease is a probe. If it may have none yet, when to ask again.
    pub(super) fn must_probe(
        &self,
        handler: HandlerId,
        now: Timestamp,
    ) -> Result<bool, Option<Timestamp>> {
        let Some(suspension) = self.suspension(handler) else { return Ok(false) };
        let mut probes = self.ledger.grants.values().filter(|grant| grant.lease.probe);
        if probes.any(|grant| self.current_handler(&grant.holder).is_some_and(|h| h.id == handler))
        {
            return Err(None);
        }
        if now < suspension.next_probe { Err(Some(suspension.next_probe)) } else { Ok(true) }
    }

    pub(super) fn probe_now(&mut self, now: Timestamp) {
        for suspension in self.ledger.health.values_mut().flat_map(|health| &mut health.suspension)
        {
            suspension.next_probe = now;
        }
    }

    /// Call this before proposing the answer, so that no message is settled ahead of a death.
    pub(super) fn note_answer(
        &mut self,
        consumer: &Consumer,
        partition: PartitionId,
    ) -> Result<()> {
        if let Some(handler) = self.current_handler(consumer) {
            self.ledger.health.insert(handler.id, Health { proven: true, ..Health::default() });
        }
        self.execute_condemned(|condemned| !condemned.pardoned || condemned.partition == partition)
    }

    /// Proposes, defers or waives the outcome of a handler's fault.
    pub(super) fn note_fault(
        &mut self,
        consumer: &Consumer,
        lease: &Lease,
        outcome: Outcome,
        reason: String,
        now: Timestamp,
    ) -> Result<()> {
        let (partition, offset) = (lease.partition, outcome.offsets.start);
        let Some(handler) = self.current_handler(consumer).map(|handler| handler.id) else {
            self.lane(partition).release(outcome.offsets);
            return Ok(());
        };
        let health = self.ledger.health.entry(handler).or_default();
        // If the handler has answered since this message first faulted, the message is the suspect.
        let mut in_streak = health.streak.contains(&(partition, offset));
        let known_poison = health.proven && lease.attempts(offset).faults > 0;
        if !in_streak && !known_poison && health.suspension.is_none() {
            health.streak.push((partition, offset));
            in_streak = true;
        }
        if health.streak.len() >= STREAK_TO_SUSPEND && (lease.probe || health.suspension.is_none())
        {
            let (since, failures) =
                health.suspension.as_ref().map_or((now, 1), |s| (s.since, s.failures + 1));
            let next_probe = now + lease.policy.retry.delay(failures, 0);
            health.suspension = Some(Suspension { since, reason, next_probe, failures });
        }
        let suspended = health.suspension.is_some();

        if matches!(outcome.fate, Fate::Dead(_) | Fate::Routed(_)) && (in_streak || suspended) {
            self.ledger.condemned.push(Condemned { partition, handler, outcome, pardoned: false });
        } else {
            self.propose(partition, vec![outcome], false)?;
        }
        self.pardon_condemned(suspended.then_some(handler));
        Ok(())
    }

    pub(super) fn forget_health(&mut self, handler: HandlerId) {
        self.ledger.health.remove(&handler);
        self.pardon_condemned(Some(handler));
    }

    /// Pardons what this handler condemned, and what any paused one did.
    pub(super) fn pardon_condemned(&mut self, by: Option<HandlerId>) {
        let Subscription { paused, policy, .. } = self.subscription;
        let (handlers, lanes) = (&self.state.catalog.handlers, &mut self.ledger.lanes);
        self.ledger.condemned.retain_mut(|condemned| {
            let paused = *paused || handlers.get(condemned.handler).is_some_and(|h| h.paused);
            condemned.pardoned |= paused || by == Some(condemned.handler);
            let lane = lanes.entry(condemned.partition).or_default();
            let returns = condemned.pardoned && (policy.order == Order::None || lane.leases == 0);
            if returns {
                lane.release(condemned.outcome.offsets.clone());
            }
            !returns
        });
    }

    /// The messages of a partition that ordered delivery may pass, as if they were dead.
    pub(super) fn passable(&self, partition: PartitionId) -> Vec<Offset> {
        let here = self.ledger.condemned.iter().filter(|c| c.partition == partition && !c.pardoned);
        here.map(|condemned| condemned.outcome.offsets.start).collect()
    }

    fn execute_condemned(&mut self, which: impl Fn(&Condemned) -> bool) -> Result<()> {
        let executed: Vec<_> = self.ledger.condemned.extract_if(.., |c| which(c)).collect();
        executed.into_iter().try_for_each(|c| self.propose(c.partition, vec![c.outcome], true))
    }

    /// Carries out the deaths if no other message is about to say more about the handler.
    pub(super) fn review_condemned(&mut self, now: Timestamp) -> Result<()> {
        if self.ledger.condemned.is_empty()
            || self.ledger.grants.values().any(|grant| grant.lease.in_turn)
        {
            return Ok(());
        }
        for id in self.partitions() {
            let track = self.track(id)?;
            let (order, passable) = (self.limits(id).order, &self.passable(id)[..]);
            let want = Want {
                order,
                in_turn: true,
                overlaps: false,
                pushed: false,
                passable,
                max: 1,
                now,
            };
            let lane = self.lane(id);
            if !lane.proposed.is_empty() || !matches!(lane.pick(track, want)?, Pick::Nothing(_)) {
                return Ok(());
            }
        }
        for &(id, offset) in self.ledger.health.values().flat_map(|health| &health.streak) {
            let (Ok(track), Some(lane)) = (self.track(id), self.ledger.lanes.get(&id)) else {
                continue;
            };
            let waiting = track.progress.waiting.get(self.tables, offset)?;
            if !lane.is_taken(offset) && waiting.is_some_and(|w| matches!(w.until, Until::Time(_)))
            {
                return Ok(());
            }
        }
        self.execute_condemned(|condemned| !condemned.pardoned)
    }
}
