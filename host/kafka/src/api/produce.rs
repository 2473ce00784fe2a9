//! Produce: each partition's batch is checked, and then stored as it is.

use std::collections::HashMap;

use anyhow::{bail, ensure};
use bytes::{BufMut, Bytes};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use verdict_node::rules::{self, Offset, PartitionId, Sequence, State};
use verdict_node::{Appending, Error, Produced, is_compressed};

use super::PRODUCE_VERSIONS;
use crate::configs::max_message_bytes;
use crate::error::{Code, Failure, NO_TRANSACTIONS, Outcome, Result};
use crate::session::Session;
use crate::topics::{check_writable, partition_of};
use crate::wire::{Body, Input, MAX_PARTITIONS};

/// The first that carries record batches.
const OLDEST_VERSION: i16 = 3;
/// More than this is checked away from the network threads, as is anything compressed.
const INLINE_BYTES: usize = 2 << 20;
const MAX_TURNED_AWAY: usize = 100_000;

/// A request whose batches are on their way through the journal.
pub struct Producing {
    /// Without its batches.
    request: ProduceRequest,
    /// For each batch in turn, its partition, or why it was not proposed.
    proposed: Vec<Result<PartitionId>>,
    appending: Result<Appending>,
}

/// For each producer, its epoch and sequence number in the batch that a full disk turned away.
///
/// A partition takes any number from a producer that it does not know. So if the disk has room again
/// a moment later, only the connection can tell that the next batch must not go first.
#[derive(Default)]
pub struct Turned(HashMap<(PartitionId, u64), (i16, u32)>);

impl Turned {
    fn note(&mut self, batches: Vec<(PartitionId, Sequence)>) {
        if self.0.len() < MAX_TURNED_AWAY {
            self.0
                .extend(batches.into_iter().map(|(id, s)| ((id, s.producer), (s.epoch, s.first))));
        }
    }

    fn check(&mut self, partition: PartitionId, produced: &Produced) -> Result<()> {
        let Some(sequence) = produced.sequence.filter(|_| !self.0.is_empty()) else {
            return Ok(());
        };
        let key = (partition, sequence.producer);
        match self.0.get(&key) {
            Some(&(epoch, expected)) if epoch == sequence.epoch && sequence.first > expected => {
                Err(rules::Error::OutOfSequence { expected, got: sequence.first }.into())
            }
            _ => Ok(_ = self.0.remove(&key)),
        }
    }
}

pub async fn produce(session: &mut Session, mut input: Input) -> anyhow::Result<Producing> {
    let version = session.version;
    ensure!(PRODUCE_VERSIONS.contains(&version), "it is not served");
    if version < OLDEST_VERSION {
        // It differs only in having no transactional id, and is decoded only to be refused.
        input = Input::new([&[0xff; 2], &input.rest()[..]].concat().into());
    }
    let mut request: ProduceRequest = input.decode(version.max(OLDEST_VERSION))?;
    let named: usize = request.topic_data.iter().map(|topic| topic.partition_data.len()).sum();
    ensure!(named <= MAX_PARTITIONS, "it names more than {MAX_PARTITIONS} partitions");
    let batches = session.look(|state| take_batches(session, state, &mut request));
    let checked = check_all(session, batches).await?;

    let (mut proposed, mut accepted) = (Vec::with_capacity(checked.len()), Vec::new());
    for batch in checked {
        proposed.push(batch.and_then(|(partition, produced)| {
            session.turned_away.check(partition, &produced)?;
            accepted.push((partition, produced));
            Ok(partition)
        }));
    }
    let sequences: Vec<_> =
        accepted.iter().filter_map(|(id, each)| Some((*id, each.sequence?))).collect();
    let appending = session.broker().append(accepted).await;
    if let Err(Error::DiskFull { .. }) = appending {
        session.turned_away.note(sequences);
    }
    Ok(Producing { request, proposed, appending: appending.map_err(Failure::from) })
}

fn take_batches(
    session: &Session,
    state: &State,
    request: &mut ProduceRequest,
) -> Vec<Result<(PartitionId, Bytes)>> {
    let allowed = match request.acks {
        _ if session.version < OLDEST_VERSION => Err(Failure::new(Code::UnsupportedVersion, "")),
        _ if request.transactional_id.is_some() => {
            Err(Failure::new(Code::InvalidRecord, NO_TRANSACTIONS))
        }
        -1..=1 => Ok(()),
        _ => Err(Failure::new(Code::InvalidRequiredAcks, "acks must be 0, 1 or all")),
    };
    let mut batches = Vec::new();
    for data in &mut request.topic_data {
        let topic = allowed.clone().and_then(|()| {
            let topic = session.cluster.topic(&state.catalog, &data.name, data.topic_id)?;
            check_writable(topic).map(|()| (topic, max_message_bytes(&topic.settings)))
        });
        batches.extend(data.partition_data.iter_mut().map(|data| {
            let (batch, (topic, limit)) = (data.records.take().unwrap_or_default(), topic.clone()?);
            if let Some(limit) = limit.filter(|&limit| batch.len() as u64 > limit) {
                let problem =
                    format!("the batch is larger than the topic's max.message.bytes of {limit}");
                return Err(Failure::new(Code::MessageTooLarge, problem));
            }
            Ok((partition_of(topic, data.index)?, batch))
        }));
    }
    batches
}

async fn check_all(
    session: &Session,
    batches: Vec<Result<(PartitionId, Bytes)>>,
) -> anyhow::Result<Vec<Result<(PartitionId, Produced)>>> {
    let sent = || batches.iter().flatten().map(|(_, batch)| batch);
    let quick =
        sent().map(Bytes::len).sum::<usize>() <= INLINE_BYTES && !sent().any(|b| is_compressed(b));
    let limits = session.broker().batch_limits();
    let check = move |(partition, batch)| Ok((partition, Produced::check(batch, limits)?));
    let check_all = move || batches.into_iter().map(|batch| batch.and_then(check)).collect();
    if quick {
        return Ok(check_all());
    }
    let _permit = session.server.inflating.acquire().await?;
    Ok(tokio::task::spawn_blocking(check_all).await?)
}

impl Producing {
    /// Waits until the outcome is known. Cancelling this loses nothing.
    pub async fn finish(&mut self) {
        if let Ok(appending) = &mut self.appending {
            appending.finish().await;
        }
    }

    /// With `acks=0` there is no answer, and the only way to tell of a failure is to hang up.
    pub async fn answer(self, session: &Session, version: i16) -> anyhow::Result<Option<Body>> {
        let offsets = async { Ok::<_, Failure>(self.appending?.offsets().await?.into_iter()) };
        let mut offsets = offsets.await;
        let mut outcomes =
            self.proposed.into_iter().map(|partition| -> Result<(PartitionId, Offset)> {
                let partition = partition?;
                let offsets = offsets.as_mut().map_err(|failure| failure.clone())?;
                Ok((partition, offsets.next().expect("each proposed batch has an outcome")?))
            });
        if self.request.acks == 0 {
            return match outcomes.find_map(Result::err) {
                Some(failure) => bail!("a batch sent with acks=0 was refused: {}", failure.message),
                None => Ok(None),
            };
        }
        let responses = session.look(|state| {
            let topics = self.request.topic_data.into_iter().map(|topic| {
                let partitions =
                    topic.partition_data.iter().zip(&mut outcomes).map(|(data, outcome)| {
                        let stored = outcome.as_ref().ok();
                        let log = stored.and_then(|(id, _)| state.partitions.get(id));
                        PartitionProduceResponse::default()
                            .with_index(data.index)
                            .with_error_code(outcome.code())
                            .with_error_message(outcome.message())
                            .with_base_offset(stored.map_or(-1, |(_, offset)| *offset as i64))
                            .with_log_start_offset(log.map_or(-1, |log| log.start as i64))
                    });
                let answer =
                    TopicProduceResponse::default().with_partition_responses(partitions.collect());
                answer.with_name(topic.name).with_topic_id(topic.topic_id)
            });
            topics.collect::<Vec<_>>()
        });
        match version {
            ..OLDEST_VERSION => Ok(Some(in_old_version(&responses, version))),
            _ => Body::of(&ProduceResponse::default().with_responses(responses), version).map(Some),
        }
    }
}

/// A refusal in one of the versions that the protocol library has dropped.
fn in_old_version(topics: &[TopicProduceResponse], version: i16) -> Body {
    let mut body = Body::default();
    body.put_len(topics.len(), false);
    for topic in topics {
        body.tail.put_u16(topic.name.len() as u16);
        body.tail.put_slice(topic.name.as_bytes());
        body.put_len(topic.partition_responses.len(), false);
        for partition in &topic.partition_responses {
            body.tail.put_i32(partition.index);
            body.tail.put_i16(partition.error_code);
            // No offset, and from version 2 no append time.
            body.tail.put_bytes(0xff, if version < 2 { 8 } else { 16 });
        }
    }
    // No throttling, from version 1.
    body.tail.put_bytes(0, if version < 1 { 0 } else { 4 });
    body
}
