//! ListOffsets and OffsetForLeaderEpoch: where a partition starts and ends, and offsets by time.

use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{
    ListOffsetsRequest, ListOffsetsResponse, OffsetForLeaderEpochRequest,
    OffsetForLeaderEpochResponse,
};
use verdict_node::rules::Offset;

use crate::error::{Outcome, Result};
use crate::session::{LEADER_EPOCH, Session};

// The times that have a meaning of their own. Those below these ask about tiered storage.
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;

pub async fn list_offsets(session: &Session, request: ListOffsetsRequest) -> ListOffsetsResponse {
    let mut topics = Vec::new();
    for topic in request.topics {
        let mut partitions = Vec::new();
        for asked in topic.partitions {
            let found = find(session, &topic.name, asked.partition_index, asked.timestamp).await;
            let mut answer = ListOffsetsPartitionResponse::default().with_error_code(found.code());
            if let Ok(Some((offset, timestamp))) = found {
                (answer.offset, answer.timestamp) = (offset as i64, timestamp);
                answer.leader_epoch = if session.version >= 4 { LEADER_EPOCH } else { -1 };
            }
            partitions.push(answer.with_partition_index(asked.partition_index));
        }
        topics.push(
            ListOffsetsTopicResponse::default().with_name(topic.name).with_partitions(partitions),
        );
    }
    ListOffsetsResponse::default().with_topics(topics)
}

async fn find(
    session: &Session,
    topic: &str,
    index: i32,
    time: i64,
) -> Result<Option<(Offset, i64)>> {
    let (broker, partition) = (session.broker(), session.partition(topic, index)?);
    Ok(match time {
        LATEST => Some((broker.extent(partition)?.end, -1)),
        EARLIEST | EARLIEST_LOCAL => Some((broker.extent(partition)?.start, -1)),
        MAX_TIMESTAMP => broker.find_by_timestamp(partition, None).await?,
        0.. => broker.find_by_timestamp(partition, Some(time)).await?,
        _ => None,
    })
}

/// There is one epoch, which runs to the end of the log.
pub async fn offset_for_leader_epoch(
    session: &Session,
    request: OffsetForLeaderEpochRequest,
) -> OffsetForLeaderEpochResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|asked| {
            let extent = session
                .partition(&topic.topic, asked.partition)
                .and_then(|id| Ok(session.broker().extent(id)?));
            let answer = EpochEndOffset::default()
                .with_partition(asked.partition)
                .with_error_code(extent.code());
            match extent {
                Ok(extent) => {
                    answer.with_leader_epoch(LEADER_EPOCH).with_end_offset(extent.end as i64)
                }
                Err(_) => answer,
            }
        });
        OffsetForLeaderTopicResult::default()
            .with_partitions(partitions.collect())
            .with_topic(topic.topic)
    });
    OffsetForLeaderEpochResponse::default().with_topics(topics.collect())
}
