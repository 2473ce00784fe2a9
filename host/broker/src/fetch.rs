//! Reading by offset, which leases nothing: a topic's messages, and a subscription's dead letters.

use std::ops::Range;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};
use verdict_core::{Name, Offset};

use crate::message::{Budget, Source};
use crate::retention::retry_if_gone;
use crate::shared::Shared;
use crate::signal::Subject;
use crate::{Broker, Error, Messages, Result};

/// Even empty messages take room in an answer.
const MAX_MESSAGES: u64 = 100_000;

#[derive(Clone, Debug)]
pub struct Fetch {
    pub topic: Name,
    pub partition: u32,
    /// If retention has passed it, reading starts at the oldest message left.
    pub offset: Offset,
    pub max_bytes: u64,
    /// How long to wait if there is no message yet.
    pub wait: Duration,
}

pub struct Fetched {
    pub messages: Vec<Messages>,
    /// Where to go on from.
    pub next_offset: Offset,
    /// The offsets that the partition holds.
    pub stored: Range<Offset>,
}

impl Broker {
    /// Whole messages within the byte limit, and at least one if there is any.
    pub async fn fetch(&self, fetch: Fetch) -> Result<Fetched> {
        let deadline = Instant::now() + fetch.wait;
        let topic = self.catalog(|catalog| Ok(catalog.topic(&fetch.topic)?.id))?;
        let listener = self.shared.signals.listen(Subject::Topic(topic));
        loop {
            let changed = listener.next_change();
            let request = fetch.clone();
            let fetched =
                self.blocking(move |shared| retry_if_gone(|| shared.fetch(&request))).await?;
            if !fetched.messages.is_empty() || timeout_at(deadline, changed).await.is_err() {
                return Ok(fetched);
            }
        }
    }

    /// Up to `limit` dead letters from `offset` of the dead-letter topic on, oldest first.
    pub async fn dead_letters(
        &self,
        name: &Name,
        offset: Offset,
        limit: u64,
        max_bytes: u64,
    ) -> Result<Vec<Messages>> {
        let name = name.clone();
        self.blocking(move |shared| {
            retry_if_gone(|| {
                let (source, wanted) = shared.read(|state, tables| {
                    let partition = state.catalog.dead_letters(&name)?;
                    let topic = state.catalog.topics[partition.topic].name.local.clone();
                    let limit = limit.min(MAX_MESSAGES);
                    let wanted =
                        state.partitions[&partition].dead_letters(tables, offset, limit)?;
                    Ok((Source { topic, partition, as_originals: true }, wanted))
                })?;
                shared.read_within(&source, wanted, max_bytes)
            })
        })
        .await
    }
}

impl Shared {
    fn fetch(&self, fetch: &Fetch) -> Result<Fetched> {
        let (source, stored) = self.read(|state, _| {
            let topic = state.catalog.topic(&fetch.topic)?;
            let partition = topic.partition(fetch.partition)?;
            let log = &state.partitions[&partition];
            let source = Source { topic: topic.name.local.clone(), partition, as_originals: false };
            Ok((source, log.start..log.end))
        })?;
        if fetch.offset > stored.end {
            return Err(Error::invalid(format!(
                "offset {} is past the end of partition {}, which is {}",
                fetch.offset, fetch.partition, stored.end
            )));
        }
        let from = fetch.offset.max(stored.start);
        let wanted = from..stored.end.min(from + MAX_MESSAGES);
        let messages = self.read_within(&source, vec![wanted], fetch.max_bytes)?;
        let next_offset = messages.last().and_then(Messages::end).unwrap_or(from);
        Ok(Fetched { messages, next_offset, stored })
    }

    /// The first of `wanted` whose sizes come to no more than `max_bytes`, and at least one.
    fn read_within(
        &self,
        source: &Source,
        mut wanted: Vec<Range<Offset>>,
        max_bytes: u64,
    ) -> Result<Vec<Messages>> {
        let mut budget = Budget::new(max_bytes);
        let mut parts: Vec<Messages> = Vec::new();
        let mut from = 0;
        loop {
            crate::message::skip_to(&mut wanted, from);
            if wanted.is_empty() || budget.exhausted {
                return Ok(parts);
            }
            let mut part = match source.read(&self.logs, &wanted, budget.bytes) {
                // Hand over what was good. The next read starts at the trouble, and reports it.
                Err(_) if !parts.is_empty() => return Ok(parts),
                part => part?,
            };
            for message in part.iter() {
                let message = message?;
                if !budget.spend(&message) {
                    break;
                }
                from = message.place + 1;
            }
            part.truncate(from);
            parts.extend((part.count() > 0).then_some(part));
        }
    }
}
