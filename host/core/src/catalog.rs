//! What exists, by name and id: topics, subscriptions, handlers and their code.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::partitioner::partition_for_key;
use crate::progress::Totals;
use crate::registry::Registry;
use crate::routing::{Overflow, Queue, QueueSpec, Vhost};
use crate::table::Table;
use crate::{
    DEFAULT_VHOST, Deployment, Error, HandlerId, Kind, Name, PartitionId, Policy, Result,
    SubscriptionId, Timestamp, TopicId,
};

const MAX_PARTITIONS: u32 = 10_000;

#[derive(Serialize, Deserialize)]
pub struct Catalog {
    /// Random, and given when a client first needs it.
    pub cluster_id: Option<u64>,
    pub vhosts: BTreeMap<Arc<str>, Vhost>,
    pub topics: Registry<TopicId, Topic>,
    pub subscriptions: Registry<SubscriptionId, Subscription>,
    pub handlers: Registry<HandlerId, Handler>,
    /// Wasm code by content hash, kept while a handler runs it or could roll back to it.
    pub(crate) plugins: BTreeMap<String, Table<Bytes>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Name,
    pub partitions: u32,
    pub role: Role,
    /// The queue that it was made for, while that exists.
    pub queue: Option<SubscriptionId>,
    /// Its partitions are that queue's priorities, lowest first.
    pub by_priority: bool,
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

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicSettings {
    pub retention: Option<Duration>,
    /// Per partition.
    pub retention_bytes: Option<u64>,
    pub segment_bytes: u64,
    /// The configs that Kafka clients gave it. The rules do not read them.
    pub kafka_configs: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Subscription {
    pub id: SubscriptionId,
    pub name: Name,
    pub topics: Vec<TopicId>,
    /// Where its dead letters go, and where it reads those that are redriven.
    pub dead: PartitionId,
    pub policy: Policy,
    /// The handler that it was made for, if it is not a queue.
    pub owner: Option<HandlerId>,
    /// It was made for the Kafka share group of its name, and is no queue either.
    pub share_group: bool,
    pub paused: bool,
    /// How AMQP sees it. This stays at its default for a handler's own subscription.
    pub queue: Queue,
    /// What it settled on topics that it no longer reads.
    pub(crate) retired: Totals,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Handler {
    pub id: HandlerId,
    pub name: Name,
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

    /// `spread` picks the partition for a message with no key.
    pub fn partition_for(&self, key: Option<&[u8]>, priority: u8, spread: u32) -> u32 {
        match key {
            _ if self.by_priority => u32::from(priority).min(self.partitions - 1),
            Some(key) if self.partitions > 1 => partition_for_key(key, self.partitions),
            _ => spread % self.partitions,
        }
    }

    /// Whether it belongs to a queue or a handler, or has a name that Kafka does not allow.
    /// Subscribing to a pattern leaves it out.
    pub fn is_internal(&self) -> bool {
        self.role != Role::Ordinary || self.name.check_plain(Kind::Topic).is_err()
    }

    pub fn check_writable(&self) -> Result<()> {
        let name = &self.name;
        require!(
            self.role != Role::DeadLetters,
            "{name:?} holds dead letters; only the broker changes it"
        );
        Ok(())
    }

    /// Whether it may be altered to have these.
    pub fn check_change(&self, partitions: u32, settings: &TopicSettings) -> Result<()> {
        let (name, had) = (&self.name, self.partitions);
        self.check_writable()?;
        settings.check(partitions)?;
        require!(
            partitions == had || !self.by_priority,
            "the partitions of {name:?} are its priorities"
        );
        require!(partitions >= had, "{name:?} has {had} partitions, and cannot have fewer");
        Ok(())
    }
}

impl TopicSettings {
    pub fn check(&self, partitions: u32) -> Result<()> {
        require!(
            (1..=MAX_PARTITIONS).contains(&partitions),
            "a topic can have 1 to {MAX_PARTITIONS} partitions"
        );
        require!(
            (1 << 10..=1 << 30).contains(&self.segment_bytes),
            "a segment can be 1 KiB to 1 GiB"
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
            kafka_configs: BTreeMap::new(),
        }
    }
}

impl Subscription {
    pub fn is_queue(&self) -> bool {
        self.owner.is_none() && !self.share_group
    }

    /// Its policy, within the limits that its arguments or a named policy set.
    pub fn limits(&self) -> Policy {
        let (own, rules) = (self.policy, &self.queue.rules);
        let ttl = own.ttl.into_iter().chain(rules.message_ttl).min();
        Policy { ttl, max_length: own.max_length.into_iter().chain(rules.max_length).min(), ..own }
    }

    /// Whether it turns publishers away when it is full.
    pub fn refuses_overflow(&self) -> bool {
        let limited = self.limits().max_length.is_some() || self.queue.rules.max_bytes.is_some();
        limited && self.queue.rules.overflow != Overflow::DropHead
    }

    /// Fails if it is exclusive to a connection other than this one.
    pub fn check_open_to(&self, connection: Option<u64>) -> Result<()> {
        let locked = self.queue.spec.exclusive.is_some_and(|owner| Some(owner) != connection);
        if locked { Err(Error::Locked(self.name.clone())) } else { Ok(()) }
    }

    /// Whether declaring it again in this way changes nothing.
    pub fn check_equivalent(&self, spec: &QueueSpec) -> Result<()> {
        if self.queue.spec.exclusive != spec.exclusive {
            return Err(Error::Locked(self.name.clone()));
        }
        let conflict =
            |what| Err(Error::Conflict(format!("{what}, for the queue {:?}", self.name)));
        spec.difference(&self.queue.spec).map_or(Ok(()), conflict)
    }
}

impl Default for Catalog {
    fn default() -> Catalog {
        let vhosts = [(DEFAULT_VHOST.into(), Vhost::with_standard_exchanges())].into();
        let (topics, subscriptions, handlers, plugins) = Default::default();
        Catalog { cluster_id: None, vhosts, topics, subscriptions, handlers, plugins }
    }
}

impl Catalog {
    pub fn topic(&self, name: &Name) -> Result<&Topic> {
        self.topics.named(name).ok_or_else(|| Error::NotFound(Kind::Topic, name.clone()))
    }

    pub fn check_new_topic(
        &self,
        name: &Name,
        partitions: u32,
        settings: &TopicSettings,
    ) -> Result<()> {
        self.vhost(&name.vhost)?;
        name.check_plain(Kind::Topic)?;
        settings.check(partitions)?;
        self.topics.named(name).map_or(Ok(()), |_| Err(Error::Exists(Kind::Topic, name.clone())))
    }

    pub fn handler(&self, name: &Name) -> Result<&Handler> {
        self.handlers.named(name).ok_or_else(|| Error::NotFound(Kind::Handler, name.clone()))
    }

    /// The subscription of this name, or the one that the handler of this name reads.
    pub fn subscription(&self, name: &Name) -> Result<&Subscription> {
        let of_handler = || self.handlers.named(name).map(|h| &self.subscriptions[h.subscription]);
        (self.subscriptions.named(name).or_else(of_handler))
            .ok_or_else(|| Error::NotFound(Kind::Subscription, name.clone()))
    }

    /// A subscription that is open to any consumer.
    pub fn queue(&self, name: &Name) -> Result<&Subscription> {
        if self.handlers.named(name).is_some() {
            return Err(Error::Conflict(format!("{name:?} is a handler, not a queue")));
        }
        match self.subscriptions.named(name) {
            Some(Subscription { share_group: true, .. }) => {
                Err(Error::Conflict(format!("{name:?} is a Kafka share group, not a queue")))
            }
            queue => queue.ok_or_else(|| Error::NotFound(Kind::Queue, name.clone())),
        }
    }

    pub fn share_group(&self, name: &str) -> Result<&Subscription> {
        let found = self.subscriptions.find(DEFAULT_VHOST, name).filter(|found| found.share_group);
        found.ok_or_else(|| Error::NotFound(Kind::Group, name.into()))
    }

    /// The topic that was made for this queue, unless it reads others.
    pub fn own_topic(&self, queue: &Subscription) -> Option<&Topic> {
        Some(&self.topics[*queue.topics.first()?]).filter(|topic| topic.queue == Some(queue.id))
    }

    /// The queue that a topic was made for, if that refuses what does not fit.
    pub fn strict_queue(&self, topic: &Topic) -> Option<SubscriptionId> {
        topic.queue.filter(|&id| self.subscriptions[id].refuses_overflow())
    }

    /// Where the dead letters of `name` are. They outlive their subscription.
    pub fn dead_letters(&self, name: &Name) -> Result<PartitionId> {
        self.subscription(name).map(|subscription| subscription.dead).or_else(|missing| {
            self.topics.named(&self.dead_topic_name(name)).ok_or(missing)?.partition(0)
        })
    }

    /// The name that the dead-letter topic of a subscription has, or would get.
    pub(crate) fn dead_topic_name(&self, subscription: &Name) -> Name {
        let taken =
            |name: &Name| self.topics.named(name).is_some_and(|t| t.role != Role::DeadLetters);
        subscription.dead_topics().find(|name| !taken(name)).expect("the names do not end")
    }

    /// The partitions of a subscription's topics, which leaves out its dead letters.
    pub fn partitions_of(&self, subscription: &Subscription) -> Vec<PartitionId> {
        subscription.topics.iter().flat_map(|&id| self.topics[id].partition_ids()).collect()
    }

    pub fn handlers_on(&self, id: SubscriptionId) -> impl Iterator<Item = &Handler> {
        self.handlers.iter().filter(move |handler| handler.subscription == id)
    }

    /// A queue that is not exclusive to any connection but this one.
    pub fn queue_open_to(&self, name: &Name, connection: Option<u64>) -> Result<&Subscription> {
        let queue = self.queue(name)?;
        queue.check_open_to(connection).map(|()| queue)
    }
}
