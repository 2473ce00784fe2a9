//! Publishing: sorting messages into batches by partition, and keeping a few commits in flight.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use verdict_core::{Name, Offset, PartitionId, Reply, SubscriptionId, Topic};
use verdict_store::batch::{Header, message_size};

use crate::batches::{Batches, Record};
use crate::room::{Amount, Turn};
use crate::{Broker, Commit, Error, Result};

const MAX_BUFFERING: Duration = Duration::from_millis(20);
const MAX_IN_FLIGHT: usize = 4;

#[derive(Clone, Copy, Default)]
pub struct NewMessage<'a> {
    /// By default, its key's partition; keyless messages take turns.
    pub partition: Option<u32>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
}

/// Publishes a stream of messages to one topic, in order.
pub struct Publisher {
    broker: Broker,
    topic: Topic,
    /// The topic's queue, if that refuses what does not fit.
    strict_queue: Option<SubscriptionId>,
    spread: u32,
    batches: Batches,
    buffered: Amount,
    buffered_since: Option<Instant>,
    in_flight: VecDeque<(Commit, u64)>,
    confirmed: u64,
}

impl Broker {
    pub fn publisher(&self, topic: &Name) -> Result<Publisher> {
        let (topic, strict_queue) = self.catalog(|catalog| {
            let topic = catalog.topic(topic)?;
            Ok((topic.clone(), catalog.strict_queue(topic)))
        })?;
        topic.check_writable()?;
        Ok(Publisher {
            broker: self.clone(),
            spread: fastrand::u32(..topic.partitions),
            topic,
            strict_queue,
            batches: Batches::default(),
            buffered: Amount::default(),
            buffered_since: None,
            in_flight: VecDeque::new(),
            confirmed: 0,
        })
    }
}

impl Publisher {
    /// Buffers a message, and returns its partition.
    pub fn push(&mut self, message: NewMessage<'_>) -> Result<u32> {
        let NewMessage { partition, key, value, headers } = message;
        let limit = self.broker.config().max_message_bytes;
        if message_size(key, value, headers.iter().copied()) > limit {
            return Err(Error::TooLarge { limit });
        }
        Header::check_all(headers.iter().copied()).map_err(Error::invalid)?;
        self.spread = self.spread.wrapping_add(1);
        let index = match partition {
            Some(index) => self.topic.partition(index)?.index,
            None => self.topic.partition_for(key, 0, self.spread),
        };
        let record = Record { key, value, headers, expiring: false };
        self.batches.push(&self.broker.shared, PartitionId { topic: self.topic.id, index }, record);
        self.buffered_since.get_or_insert_with(Instant::now);
        self.buffered.messages += 1;
        self.buffered.bytes += value.map_or(0, |value| value.len() as u64);
        Ok(index)
    }

    pub fn is_empty(&self) -> bool {
        self.buffered.messages == 0
    }

    /// Whether it is time to [`flush`](Self::flush), by size or by age. With many partitions it
    /// takes more bytes, or each would get only a sliver.
    pub fn is_due(&self) -> bool {
        let enough = (u64::from(self.topic.partitions) << 12).clamp(512 << 10, 4 << 20);
        self.batches.bytes >= enough
            || self.buffered_since.is_some_and(|t| t.elapsed() >= MAX_BUFFERING)
    }

    async fn propose(&mut self) -> Result<Commit> {
        let (mut batches, amount) =
            (std::mem::take(&mut self.batches), std::mem::take(&mut self.buffered));
        self.buffered_since = None;
        if let Some(queue) = self.strict_queue {
            let mut turn = Turn::await_next(&self.broker).await;
            if !turn.take(queue, amount).await? {
                return Err(Error::QueueFull(self.topic.name.clone()));
            }
            batches.reservations.push(turn.end());
        }
        batches.propose(&self.broker.shared).await
    }

    /// Commits the one message that was pushed, and returns its offset once it is durable.
    pub async fn commit_one(mut self) -> Result<Offset> {
        match self.propose().await?.done().await? {
            Reply::Appended(offset) => Ok(offset),
            reply => unreachable!("an append was answered with {reply:?}"),
        }
    }

    /// Sends what is buffered to the journal. It waits only if the journal is behind.
    pub async fn flush(&mut self) -> Result<()> {
        let messages = self.buffered.messages;
        if messages > 0 {
            self.confirm(MAX_IN_FLIGHT - 1).await?;
            let commit = self.propose().await?;
            self.in_flight.push_back((commit, messages));
        }
        Ok(())
    }

    async fn confirm(&mut self, leave: usize) -> Result<()> {
        while self.in_flight.len() > leave
            && let Some((commit, messages)) = self.in_flight.pop_front()
        {
            commit.done().await?;
            self.confirmed += messages;
        }
        Ok(())
    }

    /// Waits for all that was pushed. Returns how many messages are durable, even on failure.
    pub async fn finish(mut self) -> (u64, Result<()>) {
        let flushed = self.flush().await;
        let confirmed = self.confirm(0).await;
        (self.confirmed, flushed.and(confirmed))
    }
}
