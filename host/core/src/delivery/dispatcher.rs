//! One subscription's leases, and granting them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::health::{Condemned, Health};
use super::lane::{Lane, Pick, Track, Want};
use super::lease::Grant;
use super::{Consumer, Lease, Outbox};
use crate::ids::Counter;
use crate::{
    Catalog, Error, Event, Handler, HandlerId, KeyHash, LeaseId, Offset, Order, PartitionId,
    Policy, Result, State, Subscription, Tables, Timestamp,
};

/// With this few keys held, listing them beats looking up each key of a batch.
const FEW_KEYS: usize = 32;

/// What the leader remembers about one subscription.
#[derive(Default)]
pub(super) struct Ledger {
    pub lanes: BTreeMap<PartitionId, Lane>,
    pub grants: BTreeMap<LeaseId, Grant>,
    pub deadlines: BTreeSet<(Timestamp, LeaseId)>,
    /// How many connections each consumer name has.
    pub attached: BTreeMap<Arc<str>, u32>,
    pub health: BTreeMap<HandlerId, Health>,
    pub condemned: Vec<Condemned>,
    pub appetite: u64,
    pub last_used: Option<Timestamp>,
    pub retiring: bool,
    /// The partition that each owner was last served from, so that all get their turn.
    last_served: BTreeMap<Option<Arc<str>>, PartitionId>,
}

pub struct Dispatcher<'a> {
    pub subscription: &'a Subscription,
    pub(super) state: &'a State,
    pub(super) tables: &'a dyn Tables,
    pub(super) ledger: &'a mut Ledger,
    pub(super) lease_ids: &'a mut Counter,
    pub(super) outbox: &'a mut Outbox,
    pub(super) recovered_ends: &'a HashMap<PartitionId, Offset>,
}

pub enum Offer {
    Lease(Box<Lease>),
    /// Ask again at this time, or on the subscription's next event.
    Nothing(Option<Timestamp>),
}

fn overlaps(handler: Option<&Handler>) -> bool {
    handler.is_none_or(|handler| handler.deployment.concurrency() > 1)
}

impl<'a> Dispatcher<'a> {
    pub fn state(&self) -> &'a State {
        self.state
    }

    pub fn catalog(&self) -> &'a Catalog {
        &self.state.catalog
    }

    pub(super) fn has_priorities(&self) -> bool {
        self.catalog().own_topic(self.subscription).is_some_and(|topic| topic.by_priority)
    }

    /// Every partition that it reads, the highest priority first and its dead letters last.
    pub(super) fn partitions(&self) -> impl Iterator<Item = PartitionId> + use<> {
        self.partitions_after(None)
    }

    /// The same, but unless there are priorities it starts after `last` and goes round.
    fn partitions_after(
        &self,
        last: Option<PartitionId>,
    ) -> impl Iterator<Item = PartitionId> + use<> {
        let (catalog, dead) = (self.catalog(), self.subscription.dead);
        let topics =
            self.subscription.topics.iter().map(|&id| (id, 0..catalog.topics[id].partitions));
        let mut runs = topics.chain([(dead.topic, 0..1)]).collect_vec();
        let descending = self.has_priorities();
        if let Some(last) = last.filter(|_| !descending)
            && let Some(at) = runs.iter().position(|(id, _)| *id == last.topic)
        {
            runs.rotate_left(at);
            runs[0].1.start = last.index + 1;
            runs.push((last.topic, 0..last.index + 1));
        }
        runs.into_iter().flat_map(move |(topic, run)| {
            let top = run.end - 1;
            run.map(move |n| PartitionId { topic, index: if descending { top - n } else { n } })
        })
    }

    pub(super) fn track(&self, id: PartitionId) -> Result<Track<'a>> {
        let track = self.state.partitions.get(&id).and_then(|partition| {
            let progress = partition.progress.get(&self.subscription.id)?;
            Some(Track { progress, end: partition.end, tables: self.tables })
        });
        let name = &self.subscription.name;
        track.ok_or_else(|| Error::Invalid(format!("{name:?} does not read that partition")))
    }

    pub(super) fn lane(&mut self, id: PartitionId) -> &mut Lane {
        self.ledger.lanes.entry(id).or_default()
    }

    /// The consumer's handler, if the consumer runs its present code.
    pub(super) fn current_handler(&self, consumer: &Consumer) -> Option<&'a Handler> {
        let (id, version) = consumer.handler?;
        self.state.catalog.handlers.get(id).filter(|handler| handler.version == version)
    }

    /// Redriven letters are outside the subscription's order and limits.
    pub(super) fn limits(&self, partition: PartitionId) -> Policy {
        let limits = self.subscription.limits();
        let unlimited = Policy { retry: limits.retry, ..Policy::new(Order::None) };
        if partition == self.subscription.dead { unlimited } else { limits }
    }

    pub fn attach(&mut self, name: &Arc<str>) {
        *self.ledger.attached.entry(name.clone()).or_default() += 1;
    }

    pub fn detach(&mut self, name: &Arc<str>, now: Timestamp) {
        self.touch(now);
        match self.ledger.attached.get_mut(name) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.ledger.attached.remove(name);
                self.ledger.last_served.remove(&Some(name.clone()));
            }
        }
    }

    /// Leases up to `max` messages of one partition, until `deadline` if there is one.
    pub fn lease(
        &mut self,
        consumer: &Consumer,
        max: u64,
        deadline: Option<Timestamp>,
        now: Timestamp,
    ) -> Result<Offer> {
        let handler = self.current_handler(consumer);
        let retired = consumer.handler.is_some() && handler.is_none();
        if retired || self.subscription.paused || handler.is_some_and(|h| h.paused) {
            return Ok(Offer::Nothing(None));
        }
        let probe = match handler.map_or(Ok(false), |h| self.must_probe(h.id, now)) {
            Ok(probe) => probe,
            Err(next_probe) => return Ok(Offer::Nothing(next_probe)),
        };

        let owner = self.subscription.owner.map(|_| consumer.name.clone());
        let partitions = self.partitions_after(self.ledger.last_served.get(&owner).copied());
        let partitions =
            partitions.filter(|id| consumer.only.as_ref().is_none_or(|only| only.contains(id)));

        let mut soonest = None;
        for id in partitions {
            let track = self.track(id)?;
            let shared = owner.is_none() || id == self.subscription.dead;
            if track.progress.unsettled(track.end) == 0
                || !(shared || track.progress.owner.as_deref() == owner.as_deref())
            {
                continue;
            }
            let (order, pushed) = (self.limits(id).order, consumer.pushed);
            let (in_turn, max) = (handler.is_some(), if probe { 1 } else { max });
            let passable = &if in_turn { self.passable(id) } else { Vec::new() }[..];
            let want =
                Want { order, in_turn, overlaps: overlaps(handler), pushed, passable, max, now };
            let (pick, alone_for) = self.pick_with_suspects_apart(id, want, consumer)?;
            if let Pick::Nothing(time) = pick {
                soonest = Timestamp::soonest(soonest, time);
                continue;
            }
            if let Some(busy_for) = consumer.busy_for.filter(|_| !alone_for.is_zero()) {
                return Ok(Offer::Nothing(Some(now + (alone_for - busy_for))));
            }
            self.ledger.last_served.insert(owner, id);
            let offsets = self.lane(id).take_pick(&pick, probe);
            let lease = Lease { probe, alone_for, ..self.new_lease(consumer, id, offsets, pick)? };
            // Messages that are only being lined up reach no client, so cannot expire.
            self.record(&lease, consumer, deadline.filter(|_| !lease.lines_up()), now);
            return Ok(Offer::Lease(lease.into()));
        }
        self.review_condemned(now)?;
        Ok(Offer::Nothing(soonest))
    }

    pub(super) fn new_lease(
        &mut self,
        consumer: &Consumer,
        partition: PartitionId,
        offsets: Vec<Range<Offset>>,
        pick: Pick,
    ) -> Result<Lease> {
        let (handler, mut policy) = (self.current_handler(consumer), self.limits(partition));
        if let Some(handler) = handler {
            policy.retry = handler.deployment.policy.retry;
        } else if consumer.pushed {
            policy.retry = self.push_terms();
        }
        let Subscription { name, queue, .. } = self.subscription;
        let returns = &self.lane(partition).returned;
        let returned = offsets.iter().flat_map(|range| returns.overlapping(range));
        let returned = returned.map(|(range, count)| (range.clone(), *count)).collect();
        let waited = if let Pick::Waited(waited) = pick { Some(Arc::new(waited)) } else { None };
        Ok(Lease {
            id: LeaseId(self.lease_ids.next()),
            subscription: self.subscription.id,
            topic: self.state.catalog.topics[partition.topic].name.local.clone(),
            partition,
            home: self.sharing_priorities(partition),
            offsets,
            redriven: partition == self.subscription.dead,
            probe: false,
            alone_for: Duration::ZERO,
            counts_returns: queue.rules.delivery_limit.is_some(),
            dead_letter: queue.rules.dead_letter.clone().map(|route| (name.clone(), route)),
            pushed: consumer.pushed,
            awaited: consumer.pushed && self.appetite() > 0,
            returned,
            recovered_end: self.recovered_ends.get(&partition).copied().unwrap_or(0),
            policy,
            in_turn: handler.is_some(),
            overlaps: overlaps(handler),
            may_meet_held_keys: policy.order == Order::Key
                && !overlaps(handler)
                && waited.is_none()
                && self.track(partition)?.progress.waiting.has_keys(),
            waited,
        })
    }

    pub(super) fn record(
        &mut self,
        lease: &Lease,
        holder: &Consumer,
        deadline: Option<Timestamp>,
        since: Timestamp,
    ) {
        let lane = self.lane(lease.partition);
        lane.resting = None;
        lane.leases += 1;
        lane.unread_leases += u32::from(lease.waited.is_none());
        self.ledger.deadlines.extend(deadline.map(|deadline| (deadline, lease.id)));
        let open = lease.offsets.iter().cloned().collect();
        let grant = Grant { lease: lease.clone(), open, holder: holder.clone(), since, deadline };
        self.ledger.grants.insert(lease.id, grant);
    }

    /// Which of a lease's keys an earlier message is waiting on. It may name other keys too.
    pub fn held_keys<'k>(
        &self,
        lease: &Lease,
        keys: impl Iterator<Item = &'k [u8]>,
    ) -> Result<HashSet<KeyHash>> {
        let waitlist = &self.track(lease.partition)?.progress.waiting;
        let mut held = HashSet::new();
        let mut last = None;
        while held.len() < FEW_KEYS {
            last = waitlist.next_key(self.tables, last)?;
            let Some(key) = last else { return Ok(held) };
            held.insert(key);
        }
        for key in keys.map(KeyHash::of).unique() {
            if waitlist.chain(self.tables, key, 0..Offset::MAX).next().transpose()?.is_some() {
                held.insert(key);
            }
        }
        Ok(held)
    }

    /// Stops leasing exactly these partitions, so that they can move to other streams.
    /// Returns whether their last leases have ended.
    pub fn close_for_move(&mut self, moving: &BTreeSet<PartitionId>) -> bool {
        for id in self.partitions() {
            self.lane(id).closed = moving.contains(&id);
        }
        self.ledger.lanes.values().all(|lane| !lane.closed || lane.leases == 0)
    }

    pub(super) fn observe(&mut self, event: Event) {
        match event {
            Event::Settled(_, partition) => self.lane(partition).oldest_proposal_applied(),
            Event::EpochEnded(_, partition) => {
                let ledger = &mut *self.ledger;
                ledger.lanes.remove(&partition);
                ledger.grants.retain(|_, grant| grant.lease.partition != partition);
                ledger.deadlines.retain(|(_, id)| ledger.grants.contains_key(id));
                ledger.condemned.retain(|condemned| condemned.partition != partition);
            }
            Event::Redriven(_) => self.lane(self.subscription.dead).rescan_from(0),
            Event::CodeRetired(_, handler) => {
                // If its deletion was proposed, this handler had it refused.
                self.ledger.retiring = false;
                self.forget_health(handler);
            }
            _ => self.pardon_condemned(None),
        }
    }
}
