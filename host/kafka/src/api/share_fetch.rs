//! ShareFetch and ShareAcknowledge: a share consumer leases records, and gives its verdicts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use kafka_protocol::messages::share_acknowledge_response::{self, ShareAcknowledgeTopicResponse};
use kafka_protocol::messages::share_fetch_response::{
    AcquiredRecords, PartitionData, ShareFetchableTopicResponse,
};
use kafka_protocol::messages::{
    GroupId, ShareAcknowledgeRequest, ShareAcknowledgeResponse, ShareFetchRequest,
    ShareFetchResponse,
};
use kafka_protocol::protocol::StrBytes;
use tokio::sync::OwnedMutexGuard;
use uuid::Uuid;
use verdict_node::rules::{Lease, PartitionId};
use verdict_node::{Message, Pull, Pulled, Receipt, rebatch};

use crate::configs::GroupConfigs;
use crate::error::{Code, Failure, Outcome, Result};
use crate::session::Session;
use crate::share_session::{Acknowledgement, CLOSING, OPENING, ShareSession};
use crate::wire::millis;

const MAX_RECORDS: i32 = 10_000;
const MAX_BYTES: i32 = 8 << 20;

/// A partition as a request names it, and as the answer must.
type Named = (Uuid, i32);

/// A request's hold on its session.
struct Turn {
    share: OwnedMutexGuard<ShareSession>,
    member: Arc<str>,
    lock: Duration,
}

async fn enter(
    session: &Session,
    group: &Option<GroupId>,
    member: &Option<StrBytes>,
    epoch: i32,
) -> Result<Turn> {
    let (Some(group), Some(member)) = (group, member) else {
        return Err(Failure::invalid("the request names no group, or no member"));
    };
    let subscription = session.broker().catalog(|catalog| Ok(catalog.share_group(group)?.id));
    let subscription =
        subscription.map_err(|error| Failure::new(Code::ShareSessionNotFound, error))?;
    let key = (group.to_string(), member.to_string());
    let share = session.server.share_sessions.enter(key, epoch, session.peer, subscription).await?;
    Ok(Turn {
        share,
        member: member.as_str().into(),
        lock: GroupConfigs::of(session, group).lock_duration(),
    })
}

fn locate(session: &Session, (uuid, index): Named) -> Result<PartitionId> {
    session.look(|state| session.cluster.partition(&state.catalog, "", uuid, index))
}

/// What came of the verdicts on each partition.
async fn acknowledge(
    session: &Session,
    turn: &mut Turn,
    partitions: Vec<(Named, Vec<Acknowledgement<'_>>)>,
) -> BTreeMap<Named, Result<()>> {
    let (mut located, mut verdicts) = (Vec::new(), Vec::new());
    for (named, acknowledgements) in partitions {
        let id = locate(session, named);
        verdicts.extend(
            acknowledgements.into_iter().filter_map(|each| Some((*id.as_ref().ok()?, each))),
        );
        located.push((named, id));
    }
    let failures = turn.share.acknowledge(session.broker(), verdicts, turn.lock).await;
    let outcome = |id| failures.get(&id).cloned().map_or(Ok(()), Err);
    located.into_iter().map(|(named, id)| (named, id.and_then(outcome))).collect()
}

/// Both requests have the same fields for verdicts, in types of their own.
macro_rules! verdicts_in {
    ($request:expr) => {
        $request.topics.iter().flat_map(|topic| {
            topic.partitions.iter().map(|partition| {
                let batches =
                    partition.acknowledgement_batches.iter().map(|batch| Acknowledgement {
                        first: batch.first_offset,
                        last: batch.last_offset,
                        kinds: &batch.acknowledge_types,
                    });
                ((topic.topic_id, partition.partition_index), batches.collect_vec())
            })
        })
    };
}

pub async fn share_acknowledge(
    session: &Session,
    request: ShareAcknowledgeRequest,
) -> ShareAcknowledgeResponse {
    let entered = match request.share_session_epoch {
        OPENING => {
            Err(Failure::new(Code::InvalidShareSessionEpoch, "only a fetch opens a session"))
        }
        epoch => enter(session, &request.group_id, &request.member_id, epoch).await,
    };
    let answer = ShareAcknowledgeResponse::default()
        .with_error_code(entered.code())
        .with_error_message(entered.message());
    let Ok(mut turn) = entered else { return answer };
    let verdicts = verdicts_in!(request).collect();
    let outcomes = acknowledge(session, &mut turn, verdicts).await;
    if request.share_session_epoch == CLOSING {
        turn.share.close(session.broker());
    }
    let partitions = outcomes.into_iter().map(|((topic, index), outcome)| {
        let answer =
            share_acknowledge_response::PartitionData::default().with_partition_index(index);
        (topic, answer.with_error_code(outcome.code()).with_error_message(outcome.message()))
    });
    let topics = partitions.into_group_map().into_iter();
    let topics = topics.map(|(id, all)| {
        ShareAcknowledgeTopicResponse::default().with_topic_id(id).with_partitions(all)
    });
    answer
        .with_acquisition_lock_timeout_ms(turn.lock.as_millis() as i32)
        .with_responses(topics.collect())
}

pub async fn share_fetch(session: &Session, request: ShareFetchRequest) -> ShareFetchResponse {
    let answer = fetch(session, &request).await;
    let (code, message) = (answer.code(), answer.message());
    answer.unwrap_or_default().with_error_code(code).with_error_message(message)
}

async fn fetch(session: &Session, request: &ShareFetchRequest) -> Result<ShareFetchResponse> {
    let mut turn =
        enter(session, &request.group_id, &request.member_id, request.share_session_epoch).await?;
    let mut answers = follow(session, &mut turn.share, request);
    let verdicts = verdicts_in!(request).filter(|(_, verdicts)| !verdicts.is_empty()).collect();
    for (named, outcome) in acknowledge(session, &mut turn, verdicts).await {
        let answer = answers.entry(named).or_default();
        (answer.acknowledge_error_code, answer.acknowledge_error_message) =
            (outcome.code(), outcome.message());
    }
    if request.share_session_epoch == CLOSING {
        turn.share.close(session.broker());
    } else if request.max_records > 0 && !request.is_renew_ack {
        let pull = Pull {
            consumer: turn.member.clone(),
            max: request.max_records.min(MAX_RECORDS) as u64,
            max_bytes: request.max_bytes.clamp(0, MAX_BYTES) as u64,
            lease_for: turn.lock,
            wait: millis(request.max_wait_ms),
            only: Some(turn.share.partitions.clone()),
        };
        // The verdicts have been carried out, so their outcome is sent whatever becomes of this.
        let pulled = session.broker().pull(turn.share.subscription, pull).await.unwrap_or_default();
        for (id, records) in by_origin(session, &pulled) {
            let answer =
                answers.entry((session.cluster.uuid(id.topic), id.index as i32)).or_default();
            answer.acquired_records = acquired(&records);
            answer.records = Some(rebatch(records.iter().map(|(message, _)| *message)));
            let receipts = records
                .iter()
                .map(|(m, lease)| ((id, m.offset), Receipt { lease: lease.id, place: m.place }));
            turn.share.hold(receipts, turn.lock);
        }
    }
    let partitions = answers
        .into_iter()
        .map(|((topic, index), answer)| (topic, answer.with_partition_index(index)));
    let topics = partitions.into_group_map().into_iter();
    let topics = topics.map(|(id, all)| {
        ShareFetchableTopicResponse::default().with_topic_id(id).with_partitions(all)
    });
    Ok(ShareFetchResponse::default()
        .with_acquisition_lock_timeout_ms(turn.lock.as_millis() as i32)
        .with_responses(topics.collect()))
}

/// Adds the partitions that a request names to its session, and drops those that it forgets.
/// Returns the start of an answer for each that it names.
fn follow(
    session: &Session,
    share: &mut ShareSession,
    request: &ShareFetchRequest,
) -> BTreeMap<Named, PartitionData> {
    let (partitions, mut answers) = (Arc::make_mut(&mut share.partitions), BTreeMap::new());
    for named in request
        .topics
        .iter()
        .flat_map(|t| t.partitions.iter().map(|p| (t.topic_id, p.partition_index)))
    {
        let id = locate(session, named);
        partitions.extend(id.as_ref().ok());
        answers.insert(
            named,
            PartitionData::default().with_error_code(id.code()).with_error_message(id.message()),
        );
    }
    let forgotten = request
        .forgotten_topics_data
        .iter()
        .flat_map(|t| t.partitions.iter().map(|&p| (t.topic_id, p)));
    forgotten
        .filter_map(|named| locate(session, named).ok())
        .for_each(|id| _ = partitions.remove(&id));
    answers
}

/// Leased messages by partition, in the order of their offsets. One that was redriven is under the
/// partition and offset that it had at first.
fn by_origin<'a>(
    session: &Session,
    pulled: &'a [Pulled],
) -> BTreeMap<PartitionId, Vec<(Message<'a>, &'a Lease)>> {
    let mut partitions = BTreeMap::<_, Vec<_>>::new();
    for Pulled { lease, messages } in pulled {
        for message in messages.iter().flatten() {
            let origin = match lease.redriven {
                true => session.partition(message.topic, message.partition as i32).ok(),
                false => Some(lease.partition),
            };
            origin
                .into_iter()
                .for_each(|id| partitions.entry(id).or_default().push((message, lease)));
        }
    }
    for records in partitions.values_mut() {
        records.sort_by_key(|(message, _)| message.offset);
        records.dedup_by_key(|(message, _)| message.offset);
    }
    partitions
}

/// Runs of offsets that have been delivered equally often.
fn acquired(records: &[(Message<'_>, &Lease)]) -> Vec<AcquiredRecords> {
    let attempt = |(message, lease): &(Message<'_>, &Lease)| {
        lease.returns(message.place).saturating_add(1).try_into().unwrap_or(i16::MAX)
    };
    let runs = records
        .chunk_by(|a, b| a.0.offset + 1 == b.0.offset && attempt(a) == attempt(b))
        .map(|run| {
            let (first, last) = (run[0].0.offset as i64, run[run.len() - 1].0.offset as i64);
            AcquiredRecords::default()
                .with_first_offset(first)
                .with_last_offset(last)
                .with_delivery_count(attempt(&run[0]))
        });
    runs.collect()
}
