//! Metadata: the one broker, and topics. Asking for a topic that is missing may create it.

use itertools::Itertools;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use verdict_node::rules::{Command, Kind, Name, Topic, TopicSettings};

use crate::error::Code;
use crate::session::{LEADER_EPOCH, NODE_ID, Session};
use crate::topics::{listed, name_of};

/// One request makes no more topics than this. A client asks again for those that are missing.
const MAX_CREATED: usize = 1000;

pub async fn metadata(session: &Session, request: MetadataRequest) -> MetadataResponse {
    // The first version has no null, and asks for all topics by naming none.
    let asked = request.topics.filter(|topics| session.version > 0 || !topics.is_empty());
    let same = |topic: &MetadataRequestTopic| {
        (topic.name.clone().filter(|_| topic.topic_id.is_nil()), topic.topic_id)
    };
    let asked = asked.map(|topics| topics.into_iter().unique_by(same).collect_vec());
    if request.allow_auto_topic_creation {
        create_missing(session, asked.as_deref().unwrap_or_default()).await;
    }
    let topics = match asked {
        None => {
            let topics = session.look(|state| listed(state).cloned().collect_vec());
            topics.iter().map(|topic| describe(session, topic)).collect()
        }
        Some(asked) => asked.into_iter().map(|asked| find(session, asked)).collect(),
    };
    let broker = MetadataResponseBroker::default().with_node_id(NODE_ID);
    MetadataResponse::default()
        .with_brokers(vec![broker.with_host(session.host()).with_port(session.port())])
        .with_cluster_id(Some(session.cluster.name()))
        .with_controller_id(NODE_ID)
        .with_topics(topics)
}

async fn create_missing(session: &Session, asked: &[MetadataRequestTopic]) {
    let names = asked.iter().filter(|t| t.topic_id.is_nil()).filter_map(|t| t.name.as_ref());
    let (names, settings) = (names.map(|name| Name::from(name.as_str())), TopicSettings::default());
    let creations = session.look(|state| {
        let new = names.filter(|name| state.catalog.check_new_topic(name, 1, &settings).is_ok());
        let create =
            |name| Command::CreateTopic { name, partitions: 1, settings: settings.clone() };
        new.take(MAX_CREATED).map(create).collect()
    });
    // Whatever went wrong, the answer is that the topic is not there yet.
    let _ = session.broker().commit_all(creations).await;
}

fn find(session: &Session, asked: MetadataRequestTopic) -> MetadataResponseTopic {
    let (name, id) = (asked.name.as_ref().map_or("", |name| name.as_str()), asked.topic_id);
    let code = match session.look(|state| session.cluster.topic(&state.catalog, name, id).cloned())
    {
        Ok(topic) => return describe(session, &topic),
        Err(_) if id.is_nil() && Name::from(name).check_plain(Kind::Topic).is_err() => {
            Code::InvalidTopicException
        }
        Err(failure) => failure.code,
    };
    let name = asked.name.or_else(|| (session.version < 12).then(Default::default));
    MetadataResponseTopic::default().with_error_code(code.code()).with_name(name).with_topic_id(id)
}

fn describe(session: &Session, topic: &Topic) -> MetadataResponseTopic {
    let partitions = (0..topic.partitions as i32).map(|index| {
        MetadataResponsePartition::default()
            .with_partition_index(index)
            .with_leader_id(NODE_ID)
            .with_leader_epoch(LEADER_EPOCH)
            .with_replica_nodes(vec![NODE_ID])
            .with_isr_nodes(vec![NODE_ID])
    });
    MetadataResponseTopic::default()
        .with_name(Some(name_of(topic)))
        .with_topic_id(session.cluster.uuid(topic.id))
        .with_is_internal(topic.is_internal())
        .with_partitions(partitions.collect())
}
