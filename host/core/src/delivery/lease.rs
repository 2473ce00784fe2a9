//! Who asks for messages, and what they are given.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::progress::count_offsets;
use crate::routing::DeadLetterRoute;
use crate::{
    Attempts, HandlerId, LeaseId, Name, Offset, Order, PartitionId, Policy, SubscriptionId,
    Timestamp,
};

#[derive(Clone, Debug)]
pub struct Consumer {
    pub name: Arc<str>,
    pub subscription: SubscriptionId,
    /// For a stream, its handler and the version of the code that it runs.
    pub handler: Option<(HandlerId, u32)>,
    /// It gets AMQP's terms in place of the subscription's retry options.
    pub pushed: bool,
    /// If it holds other messages, for how long it has settled none of them.
    pub busy_for: Option<Duration>,
    /// It takes messages from no other partitions.
    pub only: Option<Arc<BTreeSet<PartitionId>>>,
}

impl Consumer {
    /// A pull consumer. The broker's own leases have an empty name.
    pub fn named(name: &str, subscription: SubscriptionId) -> Consumer {
        Consumer {
            name: name.into(),
            subscription,
            handler: None,
            pushed: false,
            busy_for: None,
            only: None,
        }
    }
}

/// Messages of one partition that one consumer may give verdicts on, and the terms for them.
#[derive(Clone, Debug)]
pub struct Lease {
    pub id: LeaseId,
    pub subscription: SubscriptionId,
    pub topic: Arc<str>,
    pub partition: PartitionId,
    /// The partition whose state its messages have, unless they are redriven.
    pub home: PartitionId,
    /// In ascending order.
    pub offsets: Vec<Range<Offset>>,
    /// They are dead letters that were redriven, and are read from the dead-letter topic.
    pub redriven: bool,
    /// It tests a suspended handler, so a fault costs no attempt.
    pub probe: bool,
    /// For this long, its holder must be given nothing else unless it has settled this.
    pub alone_for: Duration,
    /// Returning one of its messages counts against a delivery limit.
    pub counts_returns: bool,
    /// The queue's name, and its dead-letter exchange.
    pub dead_letter: Option<(Name, Arc<DeadLetterRoute>)>,
    pub(super) pushed: bool,
    /// A consumer had room for these when they arrived, so their TTL has not begun to count.
    pub(super) awaited: bool,
    /// How often each has been put back since the broker started.
    pub(super) returned: rangemap::RangeMap<Offset, u32>,
    /// Those before this may have been delivered before the broker started.
    pub(super) recovered_end: Offset,
    pub(super) policy: Policy,
    /// The holder takes them one after another, so it can be trusted with a run of ordered ones.
    pub(super) in_turn: bool,
    /// The holder works on several leases, or on all messages of one, at once.
    pub(super) overlaps: bool,
    /// Their attempts so far, if they come from the waitlist. Otherwise they are all unread.
    pub(super) waited: Option<Arc<BTreeMap<Offset, Attempts>>>,
    pub(super) may_meet_held_keys: bool,
}

impl Lease {
    /// The same lease, as far as it concerns these offsets.
    pub fn narrowed(&self, offsets: Vec<Range<Offset>>) -> Lease {
        Lease { offsets, ..self.clone() }
    }

    pub fn count(&self) -> u64 {
        count_offsets(&self.offsets)
    }

    /// Whether its round needs [`Dispatcher::held_keys`](crate::Dispatcher::held_keys).
    pub fn may_meet_held_keys(&self) -> bool {
        self.may_meet_held_keys
    }

    /// A consumer that works on many messages at once may have only one of each key. So its unread
    /// messages are first lined up by key, and then it is leased the head of each line.
    pub fn lines_up(&self) -> bool {
        self.policy.order == Order::Key && self.overlaps && self.waited.is_none()
    }

    /// Which delivery of this message this is, from 1.
    pub fn attempt(&self, offset: Offset) -> u32 {
        self.attempts(offset).count.saturating_add(1)
    }

    pub(crate) fn attempts(&self, offset: Offset) -> Attempts {
        self.waited.as_ref().and_then(|waited| waited.get(&offset).copied()).unwrap_or_default()
    }
}

/// The dispatcher's record of a lease.
pub(super) struct Grant {
    /// Its `offsets` are as first given; `open` are those still without a verdict.
    pub lease: Lease,
    pub open: rangemap::RangeSet<Offset>,
    pub holder: Consumer,
    pub since: Timestamp,
    pub deadline: Option<Timestamp>,
}

impl Grant {
    pub fn remaining(&self) -> Lease {
        self.lease.narrowed(self.open.iter().cloned().collect())
    }

    /// Takes offsets out of the lease, and returns those of them that were in it.
    pub fn take(&mut self, offsets: &Range<Offset>) -> Vec<Range<Offset>> {
        if offsets.is_empty() {
            return Vec::new();
        }
        let clip = |open: &Range<Offset>| open.start.max(offsets.start)..open.end.min(offsets.end);
        let taken = self.open.overlapping(offsets).map(clip).collect();
        self.open.remove(offsets.clone());
        taken
    }
}
