//! Which topics a share group reads and from where, and the requests that show and change that.

use std::collections::BTreeMap;

use itertools::Itertools;
use kafka_protocol::messages::alter_share_group_offsets_response::{
    AlterShareGroupOffsetsResponsePartition, AlterShareGroupOffsetsResponseTopic,
};
use kafka_protocol::messages::delete_share_group_offsets_response::DeleteShareGroupOffsetsResponseTopic;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::describe_share_group_offsets_response::{
    DescribeShareGroupOffsetsResponseGroup, DescribeShareGroupOffsetsResponsePartition,
    DescribeShareGroupOffsetsResponseTopic,
};
use kafka_protocol::messages::{
    AlterShareGroupOffsetsRequest, AlterShareGroupOffsetsResponse, DeleteShareGroupOffsetsRequest,
    DeleteShareGroupOffsetsResponse, DescribeShareGroupOffsetsRequest,
    DescribeShareGroupOffsetsResponse,
};
use uuid::Uuid;
use verdict_node::rules::{Command, DEFAULT_VHOST};

use crate::configs::GroupConfigs;
use crate::error::{Failure, Outcome, Result};
use crate::session::{LEADER_EPOCH, Session, text};

/// Makes sure that the share group exists, and reads those of these topics that do.
pub async fn share_topics(
    session: &Session,
    group: &str,
    topics: impl Iterator<Item = &str>,
) -> Result<()> {
    let broker = session.broker();
    let (exists, new) = session.look(|state| {
        let read = state.catalog.share_group(group).map(|subscription| &subscription.topics);
        let topics = topics.filter_map(|name| state.catalog.topics.find(DEFAULT_VHOST, name));
        let new = topics.filter(|topic| !read.as_ref().is_ok_and(|read| read.contains(&topic.id)));
        (read.is_ok(), new.map(|topic| topic.name.clone()).collect_vec())
    });
    if exists && new.is_empty() {
        return Ok(());
    }
    let (configs, topics) =
        (GroupConfigs::of(session, group), new.iter().map(ToString::to_string).collect());
    let start =
        broker.resolve(configs.start(broker.now()), new).await.map_err(Failure::of_group)?;
    let command = Command::Share { group: group.into(), topics, policy: configs.policy(), start };
    broker.commit(command).await.map(drop).map_err(Failure::of_group)
}

fn uuid_of(session: &Session, topic: &str) -> Uuid {
    session.topic(topic).map(|topic| session.cluster.uuid(topic.id)).unwrap_or_default()
}

pub async fn describe_share_group_offsets(
    session: &Session,
    request: DescribeShareGroupOffsetsRequest,
) -> DescribeShareGroupOffsetsResponse {
    let mut groups = Vec::new();
    for asked in request.groups.into_iter().unique_by(|asked| asked.group_id.clone()) {
        groups.push(describe(session, asked).await);
    }
    DescribeShareGroupOffsetsResponse::default().with_groups(groups)
}

/// A group that does not exist has no offsets.
async fn describe(
    session: &Session,
    asked: DescribeShareGroupOffsetsRequestGroup,
) -> DescribeShareGroupOffsetsResponseGroup {
    let known =
        session.broker().describe_group(&asked.group_id).await.map(|group| group.partitions);
    let known: BTreeMap<_, _> = known
        .into_iter()
        .flatten()
        .map(|p| ((p.topic.to_string(), p.id.index as i32), p))
        .collect();
    let wanted: Vec<(String, Vec<i32>)> = match asked.topics {
        Some(topics) => topics
            .into_iter()
            .map(|topic| (topic.topic_name.to_string(), topic.partitions))
            .collect(),
        None => known.keys().cloned().into_group_map().into_iter().sorted().collect(),
    };
    let topics = wanted.into_iter().map(|(name, indexes)| {
        let partitions = indexes.into_iter().map(|index| {
            let place =
                known.get(&(name.clone(), index)).and_then(|p| Some((p.offset?, p.lag as i64)));
            let (start, lag) = place.unwrap_or((-1, -1));
            let answer =
                DescribeShareGroupOffsetsResponsePartition::default().with_partition_index(index);
            answer.with_start_offset(start).with_leader_epoch(LEADER_EPOCH).with_lag(lag)
        });
        let answer =
            DescribeShareGroupOffsetsResponseTopic::default().with_partitions(partitions.collect());
        answer.with_topic_id(uuid_of(session, &name)).with_topic_name(text(name).into())
    });
    DescribeShareGroupOffsetsResponseGroup::default()
        .with_group_id(asked.group_id)
        .with_topics(topics.collect())
}

pub async fn alter_share_group_offsets(
    session: &Session,
    request: AlterShareGroupOffsetsRequest,
) -> AlterShareGroupOffsetsResponse {
    let (group, mut offsets) = (request.group_id.as_str(), BTreeMap::new());
    let topics = request.topics.iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|each| {
            let id = session.partition(&topic.topic_name, each.partition_index);
            offsets.extend(id.as_ref().ok().map(|&id| (id, each.start_offset.max(0) as u64)));
            let answer = AlterShareGroupOffsetsResponsePartition::default()
                .with_partition_index(each.partition_index);
            answer.with_error_code(id.code()).with_error_message(id.message())
        });
        let answer =
            AlterShareGroupOffsetsResponseTopic::default().with_partitions(partitions.collect());
        answer
            .with_topic_id(uuid_of(session, &topic.topic_name))
            .with_topic_name(topic.topic_name.clone())
    });
    let topics = topics.collect();
    let altered: Result<_> = async {
        share_topics(session, group, std::iter::empty()).await?;
        let command = Command::ResetShare { group: group.into(), offsets, forget: Vec::new() };
        session.broker().commit(command).await.map_err(Failure::of_group)
    }
    .await;
    let answer = AlterShareGroupOffsetsResponse::default()
        .with_error_code(altered.code())
        .with_error_message(altered.message());
    if altered.is_ok() { answer.with_responses(topics) } else { answer }
}

pub async fn delete_share_group_offsets(
    session: &Session,
    request: DeleteShareGroupOffsetsRequest,
) -> DeleteShareGroupOffsetsResponse {
    let mut forget = Vec::new();
    let topics = request.topics.into_iter().map(|asked| {
        let topic = session.topic(&asked.topic_name);
        forget.extend(topic.iter().map(|topic| topic.id));
        let answer = DeleteShareGroupOffsetsResponseTopic::default()
            .with_error_code(topic.code())
            .with_error_message(topic.message());
        answer.with_topic_id(uuid_of(session, &asked.topic_name)).with_topic_name(asked.topic_name)
    });
    let topics = topics.collect();
    let command = Command::ResetShare {
        group: request.group_id.as_str().into(),
        offsets: BTreeMap::new(),
        forget,
    };
    let deleted = session.broker().commit(command).await.map_err(Failure::of_group);
    let answer = DeleteShareGroupOffsetsResponse::default()
        .with_error_code(deleted.code())
        .with_error_message(deleted.message());
    if deleted.is_ok() { answer.with_responses(topics) } else { answer }
}
