//! The leader's side of delivery: who holds which message now, and what their verdicts come to.
//!
//! None of this is journaled. A consumer takes a [`Lease`] from its subscription's [`Dispatcher`],
//! works through it in a [`Round`], and hands back a [`Report`]. The dispatcher checks the report
//! against the lease and proposes a `Settle` command. Until that is applied, its messages stay
//! taken; after a restart they are simply ready again.

mod dispatcher;
mod health;
mod lane;
mod lease;
mod limits;
mod operator;
mod overlay;
mod push;
mod roster;
mod round;
mod settling;
mod status;

use std::collections::{BTreeSet, HashMap};

pub use dispatcher::{Dispatcher, Offer};
pub use health::Suspension;
pub use lease::{Consumer, Lease};
pub use overlay::Whereabouts;
pub use roster::{Roster, Seat};
pub use round::{Candidate, Copier, Death, Report, Round, SHORTEST_TTL, Verdict};
pub use status::{Counts, Held, Holder, PartitionStatus};

use crate::amqp::Cause;
use crate::ids::Counter;
use crate::{
    Command, Effects, Error, Offset, PartitionId, Reply, Result, State, SubscriptionId, Tables,
    Timestamp,
};
use dispatcher::Ledger;

pub struct Engine<T> {
    state: State,
    tables: T,
    ledgers: HashMap<SubscriptionId, Ledger>,
    lease_ids: Counter,
    outbox: Outbox,
    /// Where each partition ended when the broker started.
    recovered_ends: HashMap<PartitionId, Offset>,
    /// Subscriptions whose limits have not been looked at since their last event.
    changed: BTreeSet<SubscriptionId>,
}

/// What the engine needs the broker to do.
#[derive(Default)]
pub struct Outbox {
    /// To be journaled, in this order.
    pub proposals: Vec<Command>,
    /// Leases whose messages are to be read, and [evicted](Round::evict).
    pub evictions: Vec<(Lease, Cause)>,
    /// Subscriptions that have changed, and have limits that depend on time or on sizes.
    pub to_review: BTreeSet<SubscriptionId>,
}

impl<T: Tables> Engine<T> {
    pub fn new(state: State, tables: T, now: Timestamp) -> Engine<T> {
        Engine {
            recovered_ends: state.partitions.iter().map(|(&id, log)| (id, log.end)).collect(),
            state,
            tables,
            ledgers: HashMap::new(),
            // Clients keep lease ids across restarts, so each run starts above all earlier ones.
            lease_ids: Counter(now.0 << 16),
            outbox: Outbox::default(),
            changed: BTreeSet::new(),
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn tables(&self) -> &T {
        &self.tables
    }

    /// What a checkpoint needs: the state to record, and the tables to flush.
    pub fn durable_parts(&mut self) -> (&State, &mut T) {
        (&self.state, &mut self.tables)
    }

    pub fn dispatcher(&mut self, id: SubscriptionId) -> Result<Dispatcher<'_>> {
        let subscription = self.state.catalog.subscriptions.get(id);
        let subscription = subscription.ok_or(Error::Stale("the subscription was deleted"))?;
        Ok(Dispatcher {
            subscription,
            state: &self.state,
            tables: &self.tables,
            ledger: self.ledgers.entry(id).or_default(),
            lease_ids: &mut self.lease_ids,
            outbox: &mut self.outbox,
            recovered_ends: &self.recovered_ends,
        })
    }

    pub fn take_outbox(&mut self) -> Outbox {
        std::mem::take(&mut self.outbox)
    }

    /// Applies a journaled command to the state, and brings the leases in line with it.
    pub fn apply(
        &mut self,
        index: u64,
        now: Timestamp,
        command: Command,
        effects: &mut Effects,
    ) -> Result<Reply> {
        let seen = effects.events.len();
        let reply = self.state.apply(&mut self.tables, index, now, command, effects);
        for &event in &effects.events[seen..] {
            let Some(id) = event.subscription() else { continue };
            let Ok(mut dispatcher) = self.dispatcher(id) else {
                self.ledgers.remove(&id);
                continue;
            };
            dispatcher.observe(event);
            self.changed.insert(id);
        }
        reply
    }

    /// Proposes to drop whatever the commands applied so far pushed past a length limit, and asks
    /// for a review where there are other limits.
    pub fn enforce_limits(&mut self) -> Result<()> {
        for id in std::mem::take(&mut self.changed) {
            if let Ok(mut dispatcher) = self.dispatcher(id) {
                dispatcher.enforce_limits()?;
            }
        }
        Ok(())
    }
}
