//! What applying commands asks of the world outside the state.

use std::sync::Arc;

use crate::{Batch, HandlerId, Offset, PartitionId, SubscriptionId, Timestamp, TopicId};

#[derive(Debug, Default)]
pub struct Effects {
    /// To be carried out in order.
    pub logs: Vec<LogChange>,
    pub events: Vec<Event>,
}

#[derive(Debug)]
pub enum LogChange {
    Append {
        partition: PartitionId,
        topic: Arc<str>,
        segment_bytes: u64,
        offset: Offset,
        time: Timestamp,
        batch: Batch,
    },
    Trim {
        partition: PartitionId,
        start: Offset,
    },
    Delete(TopicId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    /// A topic, subscription or handler was made, changed or deleted.
    CatalogChanged,
    Appended(TopicId),
    /// The subscription may have something new to deliver.
    Ready(SubscriptionId),
    /// The oldest proposed `Settle` of this partition was applied.
    Settled(SubscriptionId, PartitionId),
    /// The partition's epoch ended, and its leases with it.
    EpochEnded(SubscriptionId, PartitionId),
    Redriven(SubscriptionId),
    /// The handler was redeployed, rolled back or deleted.
    CodeRetired(SubscriptionId, HandlerId),
    Unsubscribed(SubscriptionId),
}

impl LogChange {
    /// The partition that it appends to.
    pub fn target(&self) -> Option<PartitionId> {
        match self {
            LogChange::Append { partition, .. } => Some(*partition),
            LogChange::Trim { .. } | LogChange::Delete(_) => None,
        }
    }

    pub fn bytes(&self) -> u64 {
        match self {
            LogChange::Append { batch, .. } => batch.bytes.len() as u64,
            LogChange::Trim { .. } | LogChange::Delete(_) => 0,
        }
    }
}

impl Event {
    pub fn subscription(self) -> Option<SubscriptionId> {
        match self {
            Event::CatalogChanged | Event::Appended(_) => None,
            Event::Ready(id)
            | Event::Settled(id, _)
            | Event::EpochEnded(id, _)
            | Event::Redriven(id)
            | Event::CodeRetired(id, _)
            | Event::Unsubscribed(id) => Some(id),
        }
    }
}
