//! OffsetCommit. It is answered once the offsets are synced.

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::{OffsetCommitRequest, OffsetCommitResponse};
use verdict_node::rules::group::Committed;
use verdict_node::rules::{Command, PartitionId};

use super::classic_group::identity;
use crate::error::{Code, Failure, Outcome, Result};
use crate::session::{Session, check_group_name};

const MAX_METADATA_BYTES: usize = 4096;

pub async fn offset_commit(
    session: &Session,
    request: OffsetCommitRequest,
) -> OffsetCommitResponse {
    let offsets: Vec<Result<_>> = session.look(|state| {
        let asked = request
            .topics
            .iter()
            .flat_map(|topic| topic.partitions.iter().map(move |each| (topic, each)));
        let offsets = asked.map(|(topic, each)| {
            let id = session.cluster.partition(
                &state.catalog,
                &topic.name,
                topic.topic_id,
                each.partition_index,
            )?;
            let metadata = each.committed_metadata.as_deref().unwrap_or_default();
            if metadata.len() > MAX_METADATA_BYTES {
                return Err(Failure::new(Code::OffsetMetadataTooLarge, ""));
            }
            let (offset, leader_epoch) = (each.committed_offset, each.committed_leader_epoch);
            Ok((id, Committed { offset, leader_epoch, metadata: metadata.into() }))
        });
        offsets.collect()
    });
    let committed = commit(session, &request, offsets.iter().flatten().cloned().collect()).await;

    let mut codes =
        offsets.iter().map(|offset| if offset.is_ok() { committed.code() } else { offset.code() });
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(each, code)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(each.partition_index)
                .with_error_code(code)
        });
        let answer = OffsetCommitResponseTopic::default().with_partitions(partitions.collect());
        answer.with_name(topic.name).with_topic_id(topic.topic_id)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

async fn commit(
    session: &Session,
    request: &OffsetCommitRequest,
    offsets: Vec<(PartitionId, Committed)>,
) -> Result<()> {
    check_group_name(&request.group_id)?;
    if !offsets.is_empty() {
        let by = identity(
            &request.member_id,
            &request.group_instance_id,
            request.generation_id_or_member_epoch,
        );
        let command =
            Command::CommitOffsets { group: request.group_id.as_str().into(), by, offsets };
        session.broker().commit(command).await.map_err(Failure::of_group)?;
    }
    Ok(())
}
