//! Publishing: sorting messages into batches by partition, and keeping a few commits in flight.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use verdict_core::{Command, Offset, PartitionId, Reply, Topic, partition_for_key};
use verdict_store::batch::{Builder, Header};

use crate::{Broker, Commit, Error, Result, message};

/// A reader checks a whole batch to get one message, so batches stay small.
const BATCH_BYTES: usize = 32 << 10;
const MAX_BUFFERING: Duration = Duration::from_millis(20);
const MAX_IN_FLIGHT: usize = 4;
const MAX_HEADERS: usize = 10_000;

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
    next_keyless: u32,
    /// Each partition's batch in the making. Grown as partitions are used.
    open: Vec<Option<Builder>>,
    closed: Vec<Command>,
    buffered: Tally,
    in_flight: VecDeque<(Commit, u64)>,
    confirmed: u64,
}

#[derive(Default)]
struct Tally {
    messages: u64,
    bytes: u64,
    since: Option<Instant>,
}

impl Broker {
    pub fn publisher(&self, topic: &str) -> Result<Publisher> {
        let topic = self.catalog(|catalog| catalog.topic(topic).cloned())?;
        topic.check_writable()?;
        Ok(Publisher {
            broker: self.clone(),
            next_keyless: fastrand::u32(..topic.partitions),
            topic,
            open: Vec::new(),
            closed: Vec::new(),
            buffered: Tally::default(),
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
        if message::size(key, value, headers.iter().copied()) > limit {
            return Err(Error::TooLarge { limit });
        }
        if headers.len() > MAX_HEADERS {
            return Err(Error::invalid(format!(
                "a message can have at most {MAX_HEADERS} headers"
            )));
        }
        let index = match (partition, key) {
            (Some(index), _) => self.topic.partition(index)?.index,
            (None, Some(key)) => partition_for_key(key, self.topic.partitions),
            (None, None) => {
                self.next_keyless = (self.next_keyless + 1) % self.topic.partitions;
                self.next_keyless
            }
        };
        if self.open.len() <= index as usize {
            self.open.resize_with(index as usize + 1, || None);
        }
        let now = || Builder::new(self.broker.now().0 as i64);
        let batch = self.open[index as usize].get_or_insert_with(now);
        let before = batch.encoded_len();
        batch.push(key, value, headers);
        self.buffered.since.get_or_insert_with(Instant::now);
        self.buffered.messages += 1;
        self.buffered.bytes += (batch.encoded_len() - before) as u64;
        // Stop short of the size, so that a batch of small messages never outgrows its buffer.
        if batch.encoded_len() >= BATCH_BYTES - BATCH_BYTES / 32 {
            self.close(index);
        }
        Ok(index)
    }

    fn close(&mut self, index: u32) {
        if let Some(batch) = self.open[index as usize].take() {
            let partition = PartitionId { topic: self.topic.id, index };
            self.closed.push(Command::Append { partition, batch: batch.finish() });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.buffered.messages == 0
    }

    /// Whether it is time to [`flush`](Self::flush), by size or by age. With many partitions it
    /// takes more bytes, or each would get only a sliver.
    pub fn is_due(&self) -> bool {
        let enough = (u64::from(self.topic.partitions) << 12).clamp(512 << 10, 4 << 20);
        self.buffered.bytes >= enough
            || self.buffered.since.is_some_and(|t| t.elapsed() >= MAX_BUFFERING)
    }

    async fn propose(&mut self) -> Result<Commit> {
        (0..self.open.len() as u32).for_each(|index| self.close(index));
        self.buffered = Tally::default();
        self.broker.shared.admit(std::mem::take(&mut self.closed)).await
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
