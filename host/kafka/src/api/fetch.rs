//! Fetch: batches by offset, as they are stored. There are no fetch sessions, so each
//! request names all its partitions.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::fetch_request::FetchTopic;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse};
use kafka_protocol::protocol::Encodable;
use verdict_node::rules::PartitionId;
use verdict_node::{BatchFetch, Slice, Wanted};

use crate::error::{Code, Failure, Outcome, Result};
use crate::session::Session;
use crate::topics::partition_of;
use crate::wire::{Body, millis};

/// An answer of this size is still in the processor's cache when it is sent.
const MAX_BYTES: i32 = 2 << 20;
const FIRST_FLEXIBLE_VERSION: i16 = 12;

pub async fn fetch(session: &Session, request: FetchRequest) -> anyhow::Result<Body> {
    if request.session_id != 0 && request.session_epoch > 0 {
        let unknown = FetchResponse::default().with_error_code(Code::FetchSessionIdNotFound.code());
        return Body::of(&unknown, session.version);
    }
    let asked = || request.topics.iter().flat_map(|topic| &topic.partitions);
    let found: Vec<Result<PartitionId>> = session.look(|state| {
        let partitions = request.topics.iter().flat_map(|asked| {
            let topic = session.cluster.topic(&state.catalog, &asked.topic, asked.topic_id);
            asked.partitions.iter().map(move |each| partition_of(topic.clone()?, each.partition))
        });
        partitions.collect()
    });
    let wanted = asked().zip(&found).filter_map(|(asked, partition)| {
        let (offset, max_bytes) =
            (asked.fetch_offset as u64, asked.partition_max_bytes.max(0) as u64);
        Some(Wanted { partition: *partition.as_ref().ok()?, offset, max_bytes })
    });
    let fetch = BatchFetch {
        partitions: wanted.collect(),
        min_bytes: request.min_bytes.clamp(0, MAX_BYTES) as u64,
        max_bytes: request.max_bytes.clamp(0, MAX_BYTES) as u64,
        wait: if found.iter().all(Result::is_ok) {
            millis(request.max_wait_ms)
        } else {
            Duration::ZERO
        },
    };
    let mut slices = session.broker().fetch_batches(fetch).await?.into_iter();
    let answers = asked().zip(found).map(|(asked, partition)| {
        let slice = partition.map(|_| slices.next().expect("each partition has a slice"));
        let (answer, batches) = describe(slice, asked.fetch_offset as u64);
        (answer.with_partition_index(asked.partition), batches)
    });
    encode(&request.topics, answers, session.version)
}

fn describe(slice: Result<Slice>, offset: u64) -> (PartitionData, Bytes) {
    let stored = slice.as_ref().ok().and_then(|slice| slice.stored.clone());
    let batches = slice.and_then(|slice| match slice.stored {
        None => Err(Failure::new(Code::UnknownTopicOrPartition, "")),
        Some(stored) if !(stored.start..=stored.end).contains(&offset) => {
            Err(Failure::new(Code::OffsetOutOfRange, ""))
        }
        Some(_) => Ok(slice
            .batches
            .inspect_err(|error| tracing::error!(%error, "cannot serve a fetch"))?),
    });
    let (start, end) = stored.map_or((-1, -1), |stored| (stored.start as i64, stored.end as i64));
    let answer =
        PartitionData::default().with_error_code(batches.code()).with_log_start_offset(start);
    (answer.with_high_watermark(end).with_last_stable_offset(end), batches.unwrap_or_default())
}

/// The library would copy the batches. So it encodes each level with an empty last field, which is
/// then cut off and written here.
fn encode(
    topics: &[FetchTopic],
    mut answers: impl Iterator<Item = (PartitionData, Bytes)>,
    version: i16,
) -> anyhow::Result<Body> {
    let flexible = version >= FIRST_FLEXIBLE_VERSION;
    let no_tags: &[u8] = if flexible { &[0] } else { &[] };
    let mut body = Body::default();
    open(&mut body, &FetchResponse::default(), topics.len(), version)?;
    for topic in topics {
        let answer = FetchableTopicResponse::default().with_topic(topic.topic.clone());
        open(&mut body, &answer.with_topic_id(topic.topic_id), topic.partitions.len(), version)?;
        for (answer, batches) in answers.by_ref().take(topic.partitions.len()) {
            open(&mut body, &answer, batches.len(), version)?;
            body.lend(batches);
            body.tail.put_slice(no_tags);
        }
        body.tail.put_slice(no_tags);
    }
    body.tail.put_slice(no_tags);
    Ok(body)
}

/// Writes all but the last field of `part`, and `len` as that field's length.
fn open(body: &mut Body, part: &impl Encodable, len: usize, version: i16) -> anyhow::Result<()> {
    let flexible = version >= FIRST_FLEXIBLE_VERSION;
    part.encode(&mut body.tail, version)?;
    // An empty field has four bytes, or one and another for the tags.
    body.tail.truncate(body.tail.len() - if flexible { 2 } else { 4 });
    body.put_len(len, flexible);
    Ok(())
}
