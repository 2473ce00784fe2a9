//! Verdict's rules, with no I/O, clock or Wasm: time is an argument, and storage is a trait.
//!
//! [`State`] is what the journal determines, and changes only by applying a [`Command`].
//! [`Engine`] adds what only the leader knows, the leases, and proposes commands from verdicts.

pub mod amqp;
mod apply;
mod catalog;
mod command;
mod delivery;
mod deployment;
mod effect;
mod error;
mod grants;
pub mod group;
mod handler_state;
mod ids;
mod name;
mod partitioner;
mod policy;
mod producers;
mod progress;
mod registry;
pub mod routing;
mod state;
mod table;
#[cfg(test)]
mod tests;

pub use catalog::{Catalog, Handler, Role, Subscription, Topic, TopicSettings};
pub use command::{Batch, Command, Fate, Outcome, Reply, Start, Yield};
pub use delivery::{
    Candidate, Consumer, Copier, Counts, Death, Dispatcher, Engine, Held, Holder, Lease, Offer,
    Outbox, PartitionStatus, Report, Roster, Round, SHORTEST_TTL, Seat, Suspension, Verdict,
    Whereabouts,
};
pub use deployment::{Deployment, Plugin, Source, TopicStreams};
pub use effect::{Effects, Event, LogChange};
pub use error::{Error, Kind, Result};
pub use grants::{Grants, Reach};
pub use handler_state::{HandlerState, StateEntry, StateKey, StateRows, StateWrite};
pub use ids::{HandlerId, LeaseId, Offset, PartitionId, SubscriptionId, Timestamp, TopicId};
pub use name::{DEFAULT_VHOST, Name};
pub use policy::{Attempts, OnDead, Order, Policy, Retry};
pub use producers::Sequence;
pub use progress::{KeyHash, Until, Waiting};
pub use state::{Partition, State};
pub use table::{Key, Rows, Tables};
