//! How Kafka names things: the cluster, topics by name or by UUID, and partitions by number.

use std::collections::BTreeMap;

use itertools::Itertools;
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;
use verdict_node::rules::{self, Catalog, DEFAULT_VHOST, Kind, PartitionId, State, Topic, TopicId};

use crate::error::{Code, Failure, Result};
use crate::session::{Session, text};

/// The cluster's id. A topic's UUID is this and the topic's own id.
#[derive(Clone, Copy)]
pub struct Cluster(pub u64);

impl Cluster {
    pub fn name(self) -> StrBytes {
        text(format_args!("verdict-{:016x}", self.0))
    }

    pub fn uuid(self, topic: TopicId) -> Uuid {
        Uuid::from_u64_pair(self.0, topic.0)
    }

    /// By its UUID, or by its name in the versions that have none.
    pub fn topic<'a>(self, catalog: &'a Catalog, name: &str, uuid: Uuid) -> Result<&'a Topic> {
        if uuid.is_nil() {
            let missing = || rules::Error::NotFound(Kind::Topic, name.into()).into();
            return catalog.topics.find(DEFAULT_VHOST, name).ok_or_else(missing);
        }
        let (cluster, id) = uuid.as_u64_pair();
        let topic = catalog.topics.get(TopicId(id));
        let topic = topic.filter(|topic| cluster == self.0 && &*topic.name.vhost == DEFAULT_VHOST);
        topic.ok_or_else(|| {
            Failure::new(Code::UnknownTopicId, format!("no topic has the id {uuid}"))
        })
    }

    pub fn partition(
        self,
        catalog: &Catalog,
        name: &str,
        uuid: Uuid,
        index: i32,
    ) -> Result<PartitionId> {
        partition_of(self.topic(catalog, name, uuid)?, index)
    }
}

pub fn partition_of(topic: &Topic, index: i32) -> Result<PartitionId> {
    let partition = topic.partition(index as u32);
    partition.map_err(|error| Failure::new(Code::UnknownTopicOrPartition, error))
}

pub fn name_of(topic: &Topic) -> TopicName {
    text(&topic.name).into()
}

/// The topics that a client is shown when it asks for all.
pub fn listed(state: &State) -> impl Iterator<Item = &Topic> {
    let catalog = &state.catalog;
    catalog.topics.within(DEFAULT_VHOST).filter(move |topic| {
        let fleeting =
            topic.queue.is_some_and(|id| catalog.subscriptions[id].queue.spec.is_transient());
        !fleeting && topic.name.check_plain(Kind::Topic).is_ok() && state.is_in_use(topic)
    })
}

pub fn check_writable(topic: &Topic) -> Result<()> {
    topic.check_writable().map_err(|error| Failure::new(Code::InvalidTopicException, error))
}

/// Ascending partitions, as the numbers in each topic.
pub fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
) -> BTreeMap<TopicId, Vec<i32>> {
    let topics = partitions.into_iter().chunk_by(|id| id.topic);
    topics
        .into_iter()
        .map(|(topic, ids)| (topic, ids.map(|id| id.index as i32).collect()))
        .collect()
}

impl Session {
    /// Works out an answer from the state, under the engine's lock.
    pub fn look<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        self.broker().look(look)
    }

    pub fn partition(&self, name: &str, index: i32) -> Result<PartitionId> {
        self.look(|state| self.cluster.partition(&state.catalog, name, Uuid::nil(), index))
    }

    pub fn topic(&self, name: &str) -> Result<Topic> {
        self.look(|state| self.cluster.topic(&state.catalog, name, Uuid::nil()).cloned())
    }
}
