//! CreateTopics and CreatePartitions.

use futures_util::future::join_all;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::create_topics_request::CreatableTopic;
use kafka_protocol::messages::create_topics_response::{
    CreatableTopicConfigs, CreatableTopicResult,
};
use kafka_protocol::messages::{
    BrokerId, CreatePartitionsRequest, CreatePartitionsResponse, CreateTopicsRequest,
    CreateTopicsResponse,
};
use verdict_node::rules::{Command, Kind, Name, TopicSettings};

use crate::configs::{self, TOPIC_CONFIG};
use crate::error::{Code, Failure, Outcome, Result};
use crate::session::{NODE_ID, Session, text};
use crate::wire::MAX_PARTITIONS;

const DEFAULT: i32 = -1;

pub async fn create_topics(
    session: &Session,
    request: CreateTopicsRequest,
) -> CreateTopicsResponse {
    let partitions: usize =
        request.topics.iter().map(|topic| topic.num_partitions.max(0) as usize).sum();
    // All at once, so that they share a sync.
    let created = request.topics.iter().map(|topic| async {
        if partitions > MAX_PARTITIONS && request.topics.len() > 1 {
            let problem = format!("one request can create at most {MAX_PARTITIONS} partitions");
            return Err(Failure::new(Code::PolicyViolation, problem));
        }
        create(session, topic, request.validate_only).await
    });
    let results = request.topics.iter().zip(join_all(created).await).map(|(topic, created)| {
        let (code, message) = (created.code(), created.message());
        let result = created.unwrap_or_default().with_name(topic.name.clone());
        result.with_error_code(code).with_error_message(message)
    });
    CreateTopicsResponse::default().with_topics(results.collect())
}

async fn create(
    session: &Session,
    topic: &CreatableTopic,
    validate_only: bool,
) -> Result<CreatableTopicResult> {
    let name = Name::from(topic.name.as_str());
    name.check_plain(Kind::Topic)
        .map_err(|error| Failure::new(Code::InvalidTopicException, error))?;
    if ![1, DEFAULT].contains(&topic.replication_factor.into()) {
        let problem = "there is one broker, so the replication factor can only be 1";
        return Err(Failure::new(Code::InvalidReplicationFactor, problem));
    }
    check_replicas(topic.assignments.iter().map(|each| &each.broker_ids))?;
    let partitions = match topic.num_partitions {
        DEFAULT => topic.assignments.len().max(1) as u32,
        count => count as u32,
    };
    TopicSettings::default()
        .check(partitions)
        .map_err(|error| Failure::new(Code::InvalidPartitions, error))?;
    let given = topic
        .configs
        .iter()
        .filter_map(|c| Some((c.name.to_string(), c.value.as_ref()?.to_string())));
    let settings = configs::topic_settings(given.collect())?;
    session.broker().catalog(|catalog| catalog.check_new_topic(&name, partitions, &settings))?;

    let configs = configs::of_topic(session, &settings).into_iter().map(|config| {
        let entry =
            CreatableTopicConfigs::default().with_config_source(config.source(TOPIC_CONFIG));
        entry.with_name(text(config.name)).with_value(Some(text(config.value)))
    });
    let result = CreatableTopicResult::default().with_configs(Some(configs.collect()));
    let mut result = result.with_num_partitions(partitions as i32).with_replication_factor(1);
    if !validate_only {
        session.broker().commit(Command::CreateTopic { name, partitions, settings }).await?;
        result.topic_id = session.cluster.uuid(session.topic(&topic.name)?.id);
    }
    Ok(result)
}

fn check_replicas<'a>(mut replicas: impl Iterator<Item = &'a Vec<BrokerId>>) -> Result<()> {
    let problem = || {
        Failure::new(Code::InvalidReplicaAssignment, format!("the only broker is {}", NODE_ID.0))
    };
    replicas.all(|brokers| *brokers == [NODE_ID]).then_some(()).ok_or_else(problem)
}

pub async fn create_partitions(
    session: &Session,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let mut results = Vec::new();
    for topic in request.topics {
        let grown = grow(session, &topic, request.validate_only).await;
        let result = CreatePartitionsTopicResult::default().with_name(topic.name);
        results.push(result.with_error_code(grown.code()).with_error_message(grown.message()));
    }
    CreatePartitionsResponse::default().with_results(results)
}

async fn grow(
    session: &Session,
    wanted: &CreatePartitionsTopic,
    validate_only: bool,
) -> Result<()> {
    check_replicas(wanted.assignments.iter().flatten().map(|each| &each.broker_ids))?;
    let _changing = session.broker().changing().await;
    let (topic, partitions) = (session.topic(&wanted.name)?, wanted.count as u32);
    if partitions == topic.partitions {
        let problem = format!("{:?} already has {partitions} partitions", topic.name);
        return Err(Failure::new(Code::InvalidPartitions, problem));
    }
    topic
        .check_change(partitions, &topic.settings)
        .map_err(|error| Failure::new(Code::InvalidPartitions, error))?;
    if !validate_only {
        let command = Command::AlterTopic {
            name: topic.name,
            partitions,
            settings: topic.settings,
            force: false,
        };
        session.broker().commit(command).await?;
    }
    Ok(())
}
