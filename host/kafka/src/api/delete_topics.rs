//! DeleteTopics and DeleteRecords. Neither takes messages from under a handler or a queue.

use futures_util::future::join_all;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{
    DeleteRecordsRequest, DeleteRecordsResponse, DeleteTopicsRequest, DeleteTopicsResponse,
};
use verdict_node::rules::{Command, Offset};

use crate::error::{Code, Failure, Outcome, Result};
use crate::session::Session;
use crate::topics::name_of;

const THE_END: i64 = -1;

pub async fn delete_topics(
    session: &Session,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let named = request
        .topic_names
        .into_iter()
        .map(|name| DeleteTopicState::default().with_name(Some(name)));
    let deleted = named.chain(request.topics).map(|asked| delete(session, asked));
    DeleteTopicsResponse::default().with_responses(join_all(deleted).await)
}

async fn delete(
    session: &Session,
    DeleteTopicState { name, topic_id, .. }: DeleteTopicState,
) -> DeletableTopicResult {
    let given = name.clone().unwrap_or_default();
    let topic =
        session.look(|state| session.cluster.topic(&state.catalog, &given, topic_id).cloned());
    let (name, id) =
        topic.as_ref().map_or((name, topic_id), |t| (Some(name_of(t)), session.cluster.uuid(t.id)));
    let deleted: Result<_> =
        async { Ok(session.broker().commit(Command::DeleteTopic { name: topic?.name }).await?) }
            .await;
    let result = DeletableTopicResult::default().with_name(name).with_topic_id(id);
    result.with_error_code(deleted.code()).with_error_message(deleted.message())
}

pub async fn delete_records(
    session: &Session,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    let mut topics = Vec::new();
    for topic in request.topics {
        let trims = topic
            .partitions
            .iter()
            .map(|asked| trim(session, &topic.name, asked.partition_index, asked.offset));
        let partitions =
            topic.partitions.iter().zip(join_all(trims).await).map(|(asked, start)| {
                DeleteRecordsPartitionResult::default()
                    .with_partition_index(asked.partition_index)
                    .with_error_code(start.code())
                    .with_low_watermark(start.map_or(-1, |start| start as i64))
            });
        topics.push(
            DeleteRecordsTopicResult::default()
                .with_partitions(partitions.collect())
                .with_name(topic.name),
        );
    }
    DeleteRecordsResponse::default().with_topics(topics)
}

async fn trim(session: &Session, topic: &str, index: i32, before: i64) -> Result<Offset> {
    let (broker, partition) = (session.broker(), session.partition(topic, index)?);
    let end = broker.extent(partition)?.end;
    let before = if before == THE_END { end } else { before as u64 };
    if before > end {
        return Err(Failure::new(Code::OffsetOutOfRange, ""));
    }
    broker.delete_before(partition, before).await?;
    Ok(broker.extent(partition)?.start)
}
