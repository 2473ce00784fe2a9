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
mod round;
mod status;

use std::collections::{BTreeSet, HashMap};

pub use dispatcher::{Dispatcher, Offer};
pub use health::Suspension;
pub use lease::{Consumer, Lease};
pub use round::{Candidate, Death, Report, Round, Verdict};
pub use status::{Counts, Held, Holder, PartitionStatus};

use crate::ids::Counter;
use crate::{Command, Effects, Error, Reply, Result, State, SubscriptionId, Tables, Timestamp};
use dispatcher::Ledger;

pub struct Engine<T> {
    state: State,
    tables: T,
    ledgers: HashMap<SubscriptionId, Ledger>,
    lease_ids: Counter,
    proposals: Vec<Command>,
    /// Subscriptions whose backlog may have passed its length limit.
    grown: BTreeSet<SubscriptionId>,
}

impl<T: Tables> Engine<T> {
    pub fn new(state: State, tables: T, now: Timestamp) -> Engine<T> {
        Engine {
            state,
            tables,
            ledgers: HashMap::new(),
            // Clients keep lease ids across restarts, so each run starts above all earlier ones.
            lease_ids: Counter(now.0 << 16),
            proposals: Vec::new(),
            grown: BTreeSet::new(),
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
            proposals: &mut self.proposals,
        })
    }

    /// The commands that dispatchers have proposed. They must be journaled in this order.
    pub fn take_proposals(&mut self) -> Vec<Command> {
        std::mem::take(&mut self.proposals)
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
            if dispatcher.subscription.policy.max_length.is_some() {
                self.grown.insert(id);
            }
        }
        reply
    }

    /// Proposes to drop whatever the commands applied so far pushed past a length limit.
    pub fn enforce_length_limits(&mut self) -> Result<()> {
        for id in std::mem::take(&mut self.grown) {
            if let Ok(mut dispatcher) = self.dispatcher(id) {
                dispatcher.drop_overflow()?;
            }
        }
        Ok(())
    }
}
