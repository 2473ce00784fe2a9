//! What exists, by name and id: topics, subscriptions, handlers and their code.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::progress::Totals;
use crate::table::Table;
use crate::{
    Deployment, Error, HandlerId, Kind, PartitionId, Policy, Result, SubscriptionId, Timestamp,
    TopicId, name,
};

#[derive(Default, Serialize, Deserialize)]
pub struct Catalog {
    pub topics: Registry<TopicId, Topic>,
    pub subscriptions: Registry<SubscriptionId, Subscription>,
    pub handlers: Registry<HandlerId, Handler>,
    /// Wasm code by content hash, kept while a handler runs it or could roll back to it.
    pub(crate) plugins: BTreeMap<String, Table<Bytes>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub partitions: u32,
    pub role: Role,
    pub settings: TopicSettings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    Ordinary,
    /// Made for the queue of the same name: it keeps nothing settled, and goes with the queue.
    /// It becomes ordinary when another subscription reads it.
    Queue,
    /// Written only by the broker, and kept until redriven or purged.
    DeadLetters,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicSettings {
    pub retention: Option<Duration>,
    /// Per partition.
    pub retention_bytes: Option<u64>,
    pub segment_bytes: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subscription {
    pub id: SubscriptionId,
    pub name: Arc<str>,
    pub topics: Vec<TopicId>,
    /// Where its dead letters go, and where it reads those that are redriven.
    pub dead: PartitionId,
    pub policy: Policy,
    /// The handler that it was made for, if it is not a queue.
    pub owner: Option<HandlerId>,
    pub paused: bool,
    /// What it settled on topics that it no longer reads.
    pub(crate) retired: Totals,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Handler {
    pub id: HandlerId,
    pub name: Arc<str>,
    pub subscription: SubscriptionId,
    /// Counts deploys and rollbacks, from 1.
    pub version: u32,
    pub deployed: Timestamp,
    pub deployment: Deployment,
    pub previous: Option<Deployment>,
    pub paused: bool,
}

impl Topic {
    pub fn partition_ids(&self) -> impl Iterator<Item = PartitionId> + use<> {
        let topic = self.id;
        (0..self.partitions).map(move |index| PartitionId { topic, index })
    }

    pub fn partition(&self, index: u32) -> Result<PartitionId> {
        let (name, last) = (&self.name, self.partitions - 1);
        require!(index <= last, "the topic {name:?} has no partition {index}: its last is {last}");
        Ok(PartitionId { topic: self.id, index })
    }

    pub fn check_writable(&self) -> Result<()> {
        let name = &self.name;
        require!(
            self.role != Role::DeadLetters,
            "{name:?} holds dead letters; only the broker changes it"
        );
        Ok(())
    }
}

impl Default for TopicSettings {
    fn default() -> TopicSettings {
        TopicSettings {
            retention: Some(Duration::from_secs(7 * 24 * 60 * 60)),
            retention_bytes: None,
            segment_bytes: 64 << 20,
        }
    }
}

impl Catalog {
    pub fn topic(&self, name: &str) -> Result<&Topic> {
        self.topics.named(name).ok_or_else(|| Error::NotFound(Kind::Topic, name.into()))
    }

    pub fn handler(&self, name: &str) -> Result<&Handler> {
        self.handlers.named(name).ok_or_else(|| Error::NotFound(Kind::Handler, name.into()))
    }

    /// The subscription of this name, or the one that the handler of this name reads.
    pub fn subscription(&self, name: &str) -> Result<&Subscription> {
        let of_handler = || self.handlers.named(name).map(|h| &self.subscriptions[h.subscription]);
        (self.subscriptions.named(name).or_else(of_handler))
            .ok_or_else(|| Error::NotFound(Kind::Subscription, name.into()))
    }

    /// A subscription that is open to any consumer.
    pub fn queue(&self, name: &str) -> Result<&Subscription> {
        if self.handlers.named(name).is_some() {
            return Err(Error::Conflict(format!("{name:?} is a handler, not a queue")));
        }
        self.subscriptions.named(name).ok_or_else(|| Error::NotFound(Kind::Queue, name.into()))
    }

    /// Where the dead letters of `name` are. They outlive their subscription.
    pub fn dead_letters(&self, name: &str) -> Result<PartitionId> {
        self.subscription(name).map(|subscription| subscription.dead).or_else(|missing| {
            let topic = self.topics.named(&name::dead_topic(name));
            topic.filter(|topic| topic.role == Role::DeadLetters).ok_or(missing)?.partition(0)
        })
    }

    /// The partitions of a subscription's topics, which leaves out its dead letters.
    pub fn partitions_of(&self, subscription: &Subscription) -> Vec<PartitionId> {
        subscription.topics.iter().flat_map(|&id| self.topics[id].partition_ids()).collect()
    }

    pub fn handlers_on(&self, id: SubscriptionId) -> impl Iterator<Item = &Handler> {
        self.handlers.iter().filter(move |handler| handler.subscription == id)
    }
}

/// Things of one kind, found by id or by name.
#[derive(Serialize, Deserialize)]
pub struct Registry<Id: Ord, T> {
    by_id: BTreeMap<Id, T>,
    ids: BTreeMap<Arc<str>, Id>,
}

impl<Id: Ord, T> Default for Registry<Id, T> {
    fn default() -> Self {
        Registry { by_id: BTreeMap::new(), ids: BTreeMap::new() }
    }
}

impl<Id: Ord + Copy, T> Registry<Id, T> {
    pub fn get(&self, id: Id) -> Option<&T> {
        self.by_id.get(&id)
    }

    pub fn named(&self, name: &str) -> Option<&T> {
        self.get(*self.ids.get(name)?)
    }

    /// In the order of their names.
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.ids.values().map(|id| &self.by_id[id])
    }

    pub(crate) fn insert(&mut self, id: Id, name: Arc<str>, item: T) {
        self.ids.insert(name, id);
        self.by_id.insert(id, item);
    }

    pub(crate) fn remove(&mut self, name: &str) -> Option<T> {
        self.by_id.remove(&self.ids.remove(name)?)
    }

    pub(crate) fn edit(&mut self, id: Id) -> &mut T {
        self.by_id.get_mut(&id).expect("the catalog refers only to what it holds")
    }
}

impl<Id: Ord + Copy, T> std::ops::Index<Id> for Registry<Id, T> {
    type Output = T;

    fn index(&self, id: Id) -> &T {
        &self.by_id[&id]
    }
}
