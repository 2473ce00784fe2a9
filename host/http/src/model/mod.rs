//! The API's bodies. Their comments are the OpenAPI document's descriptions, and those of the
//! option sets are the command line's help too.

mod group;
mod handler;
mod message;
mod policy;
mod queue;
mod state;
mod topic;
mod topology;
mod units;

pub use group::*;
pub use handler::*;
pub use message::*;
pub use policy::*;
pub use queue::*;
pub use state::*;
pub use topic::*;
pub use topology::*;
pub use units::*;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Names the vhost that a request is about, percent-encoded.
pub const VHOST_HEADER: &str = "verdict-vhost";

/// The body of every error.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct Failure {
    /// One of `invalid`, `forbidden`, `not_found`, `exists`, `conflict`, `stale`, `too_large`,
    /// `queue_full`, `disk_full`, `stopping`, `outcome_unknown`, `storage` and `runtime`.
    pub code: String,
    /// The cause, for a person to read.
    pub error: String,
    /// For a stream of lines, how many messages before the failure are durable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub published: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct BrokerView {
    pub version: String,
    pub max_message_bytes: u64,
    pub bundled_handlers: Vec<String>,
    pub assignors: Vec<String>,
}

/// How many messages a request affected, or left to run.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Count {
    pub messages: u64,
}
