//! OffsetFetch: what a group has committed. Later versions ask about several groups at once.

use itertools::Itertools;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopics;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use verdict_node::rules::State;
use verdict_node::rules::group::Group;

use crate::error::{Code, Outcome};
use crate::session::{Session, text};
use crate::topics::{by_topic, name_of};

const FIRST_BATCHED_VERSION: i16 = 8;

pub async fn offset_fetch(session: &Session, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let find = |group: &str, asked| {
        session.look(|state| committed(session, state, state.groups.get(group), asked))
    };
    if session.version >= FIRST_BATCHED_VERSION {
        let groups =
            request.groups.into_iter().unique_by(|asked| asked.group_id.clone()).map(|asked| {
                OffsetFetchResponseGroup::default()
                    .with_topics(find(&asked.group_id, asked.topics))
                    .with_group_id(asked.group_id)
            });
        return OffsetFetchResponse::default().with_groups(groups.collect());
    }
    let asked = request.topics.map(|topics| {
        let each = topics.into_iter().map(|topic| {
            OffsetFetchRequestTopics::default()
                .with_name(topic.name)
                .with_partition_indexes(topic.partition_indexes)
        });
        each.collect()
    });
    let topics = find(&request.group_id, asked).into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|each| {
            OffsetFetchResponsePartition::default()
                .with_partition_index(each.partition_index)
                .with_committed_offset(each.committed_offset)
                .with_committed_leader_epoch(each.committed_leader_epoch)
                .with_metadata(each.metadata)
        });
        OffsetFetchResponseTopic::default()
            .with_name(topic.name)
            .with_partitions(partitions.collect())
    });
    OffsetFetchResponse::default().with_topics(topics.collect())
}

/// With no topics named, all that have an offset.
fn committed(
    session: &Session,
    state: &State,
    group: Option<&Group>,
    asked: Option<Vec<OffsetFetchRequestTopics>>,
) -> Vec<OffsetFetchResponseTopics> {
    let asked = asked.unwrap_or_else(|| {
        let topics = by_topic(group.iter().flat_map(|group| group.offsets.keys())).into_iter().map(
            |(id, indexes)| {
                let topic = OffsetFetchRequestTopics::default()
                    .with_name(name_of(&state.catalog.topics[id]));
                topic.with_topic_id(session.cluster.uuid(id)).with_partition_indexes(indexes)
            },
        );
        topics.collect()
    });
    let topics = asked.into_iter().map(|topic| {
        let partitions = topic.partition_indexes.iter().map(|&index| {
            let id = session.cluster.partition(&state.catalog, &topic.name, topic.topic_id, index);
            let answer = OffsetFetchResponsePartitions::default().with_partition_index(index);
            match id.as_ref().ok().and_then(|id| group?.offsets.get(id)) {
                Some(committed) => answer
                    .with_committed_offset(committed.offset)
                    .with_committed_leader_epoch(committed.leader_epoch)
                    .with_metadata(Some(text(&committed.metadata))),
                None if id.code() == Code::UnknownTopicId.code() => {
                    answer.with_committed_offset(-1).with_error_code(id.code())
                }
                None => answer.with_committed_offset(-1),
            }
        });
        let answer = OffsetFetchResponseTopics::default().with_partitions(partitions.collect());
        answer.with_name(topic.name).with_topic_id(topic.topic_id)
    });
    topics.collect()
}
