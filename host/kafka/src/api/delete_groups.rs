//! DeleteGroups and OffsetDelete.

use futures_util::future::join_all;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, OffsetDeleteRequest, OffsetDeleteResponse,
};
use verdict_node::rules::Command;

use crate::error::{Code, Failure, Outcome};
use crate::session::Session;

pub async fn delete_groups(
    session: &Session,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let results = request.groups_names.into_iter().map(|group| async {
        let command = Command::DeleteGroup { name: group.as_str().into(), if_expired: false };
        let deleted = session.broker().commit(command).await.map_err(Failure::of_group);
        DeletableGroupResult::default()
            .with_group_id(group)
            .with_error_code(deleted.code())
            .with_error_message(deleted.message())
    });
    DeleteGroupsResponse::default().with_results(join_all(results).await)
}

pub async fn offset_delete(
    session: &Session,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let (group, mut partitions, mut topics) = (request.group_id.as_str(), Vec::new(), Vec::new());
    for topic in request.topics {
        let in_use = session.look(|state| {
            state.group(group).is_ok_and(|group| {
                group.members.values().any(|m| m.topics.contains(topic.name.as_str()))
            })
        });
        let answers = topic.partitions.iter().map(|each| {
            let id = match in_use {
                true => Err(Failure::new(Code::GroupSubscribedToTopic, "")),
                false => session.partition(&topic.name, each.partition_index),
            };
            partitions.extend(id.as_ref().ok());
            OffsetDeleteResponsePartition::default()
                .with_partition_index(each.partition_index)
                .with_error_code(id.code())
        });
        topics.push(
            OffsetDeleteResponseTopic::default()
                .with_partitions(answers.collect())
                .with_name(topic.name),
        );
    }
    let forgotten =
        session.broker().commit(Command::ForgetOffsets { group: group.into(), partitions }).await;
    match forgotten.map_err(Failure::of_group) {
        Ok(_) => OffsetDeleteResponse::default().with_topics(topics),
        refused => OffsetDeleteResponse::default().with_error_code(refused.code()),
    }
}
