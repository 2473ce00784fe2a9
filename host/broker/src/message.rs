//! Messages as readers see them, borrowed from the mapped log, and their dead-letter form.
//!
//! A dead letter is the whole message with five more headers at the end. They are found by
//! position, so a message's own headers are safe whatever they are called.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use verdict_core::amqp::{ENVELOPE_HEADER, Envelope, Properties, Value};
use verdict_core::{Batch, Candidate, Death, Offset, PartitionId, Timestamp};
use verdict_store::batch::{Builder, Header, Headers, Malformed, Records, message_size};
use verdict_store::{Logs, StoredBatch};

use crate::route::{KEY_HEADER, TOMBSTONE_HEADER};
use crate::{Error, Result, Routed};

/// Even an empty header takes room in an answer.
const HEADER_COST: u64 = 16;
/// AMQP's headers have to fit one frame, with room left for the properties and for `x-death`.
pub(crate) const AMQP_HEADER_BYTES: usize = 112 << 10;
const OMITTED_HEADER: &str = "x-omitted-headers";
const DEATH_HEADERS: [&str; 5] =
    ["verdict.topic", "verdict.partition", "verdict.offset", "verdict.attempts", "verdict.reason"];

pub(crate) fn amqp_header_cost(name: &str, value: Option<&[u8]>) -> usize {
    name.len() + value.map_or(0, <[u8]>::len) + 6
}

#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// For a dead letter, these three name the original.
    pub topic: &'a str,
    pub partition: u32,
    pub offset: Offset,
    /// Its offset in the partition that it was read from.
    pub place: Offset,
    pub appended: Timestamp,
    pub timestamp_ms: i64,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    pub death: Option<Death<'a>>,
    /// If it came in over AMQP. This is not among its `headers`.
    envelope: Option<&'a [u8]>,
}

impl<'a> Message<'a> {
    /// As a consumer sees it: a redriven message is no longer dead.
    pub fn revived(self) -> Message<'a> {
        Message { death: None, ..self }
    }

    pub fn size(&self) -> u64 {
        message_size(self.key, self.value, self.headers.iter())
    }

    pub fn envelope(&self) -> Option<Envelope<'a>> {
        Envelope::decode(self.envelope?).ok()
    }

    #[inline]
    pub fn candidate(&self) -> Candidate<'a> {
        let expiration = self.envelope().and_then(|envelope| envelope.expiration);
        Candidate { offset: self.place, key: self.key, appended: self.appended, expiration }
    }

    /// As AMQP sees it. One that came in another way is as if it had been published through the
    /// default exchange, with headers for its key and for a null value.
    pub fn routed(&self) -> Routed<'a> {
        let body = self.value.unwrap_or_default();
        let stored =
            self.envelope().and_then(|e| Some((e, Properties::decode(e.properties).ok()?)));
        if let Some((Envelope { exchange, routing_key, died, .. }, properties)) = stored {
            return Routed { exchange, routing_key, properties, body, died };
        }
        let key = self.key.map(|key| (KEY_HEADER, Some(key)));
        let tombstone = self.value.is_none().then_some((TOMBSTONE_HEADER, Some(&b"true"[..])));
        let (mut room, mut omitted) = (AMQP_HEADER_BYTES, 0);
        let headers =
            self.headers.iter().map(|h| (h.name, h.value)).chain(key).filter(|(name, value)| {
                let left = room.checked_sub(amqp_header_cost(name, *value));
                (room, omitted) = (left.unwrap_or(room), omitted + u32::from(left.is_none()));
                left.is_some()
            });
        let mut properties = Properties::from_text_headers(headers.chain(tombstone));
        if omitted > 0 {
            let count = Value::Text(omitted.to_string().into());
            properties.headers.get_or_insert_default().0.push((OMITTED_HEADER.into(), count));
        }
        Routed { exchange: "", routing_key: self.topic, properties, body, died: false }
    }

    pub fn dead_letter(&self, death: Death<'_>) -> Batch {
        let numbers = [self.partition.into(), self.offset, death.attempts.into()];
        let [partition, offset, attempts] = numbers.map(|number| number.to_string());
        let facts = [self.topic, &partition, &offset, &attempts, death.reason];
        let facts = DEATH_HEADERS.iter().zip(facts);
        let facts = facts.map(|(name, fact)| Header { name, value: Some(fact.as_bytes()) });

        let mut letter = Builder::new(self.timestamp_ms);
        let envelope =
            self.envelope.map(|value| Header { name: ENVELOPE_HEADER, value: Some(value) });
        let headers = envelope.into_iter().chain(self.headers.iter()).chain(facts);
        letter.push(self.key, self.value, &headers.collect_vec());
        letter.finish()
    }

    /// The message that this dead letter is a copy of.
    fn original(self) -> Option<Message<'a>> {
        let own = self.headers.len().checked_sub(DEATH_HEADERS.len())?;
        let facts = self.headers.iter().skip(own).filter_map(|h| str::from_utf8(h.value?).ok());
        let [topic, partition, offset, attempts, reason] = facts.collect_array()?;
        Some(Message {
            topic,
            partition: partition.parse().ok()?,
            offset: offset.parse().ok()?,
            headers: self.headers.first(own),
            death: Some(Death { attempts: attempts.parse().ok()?, reason }),
            ..self
        })
    }
}

/// Messages of one partition, in order.
pub struct Messages {
    topic: Arc<str>,
    partition: u32,
    /// Ascending, and all within the batches.
    offsets: Vec<Range<Offset>>,
    batches: Vec<StoredBatch>,
    /// They are dead letters, to be seen as the messages that they were.
    as_originals: bool,
}

/// Where to read messages from.
pub(crate) struct Source {
    pub topic: Arc<str>,
    pub partition: PartitionId,
    pub as_originals: bool,
}

impl Source {
    /// The first of `wanted` that fit in about `max_bytes`, and at least one.
    pub fn read(&self, logs: &Logs, wanted: &[Range<Offset>], max_bytes: u64) -> Result<Messages> {
        let batches = logs.read(self.partition, wanted, max_bytes)?;
        let end = batches.last().map_or(0, |last| last.offsets.end);
        let Source { topic, partition, as_originals } = self;
        let mut messages = Messages {
            topic: topic.clone(),
            partition: partition.index,
            offsets: wanted.to_vec(),
            batches,
            as_originals: *as_originals,
        };
        messages.truncate(end);
        Ok(messages)
    }

    /// Shows `each` the messages one by one, for as long as it returns true.
    pub fn visit(
        &self,
        logs: &Logs,
        mut wanted: Vec<Range<Offset>>,
        mut each: impl FnMut(&Message<'_>) -> bool,
    ) -> Result<()> {
        // Most visits end at the first message, so reading starts small.
        let (mut from, mut max_bytes) = (0, 1);
        loop {
            skip_to(&mut wanted, from);
            if wanted.is_empty() {
                return Ok(());
            }
            let messages = self.read(logs, &wanted, max_bytes)?;
            for message in messages.iter() {
                if !each(&message?) {
                    return Ok(());
                }
            }
            (from, max_bytes) =
                (messages.end().unwrap_or(Offset::MAX), (max_bytes * 64).min(1 << 20));
        }
    }
}

impl Messages {
    /// All of a batch that is not compressed, with no topic's name.
    pub(crate) fn of(partition: PartitionId, batch: StoredBatch) -> Messages {
        let (offsets, batches) = (vec![batch.offsets.clone()], vec![batch]);
        Messages {
            topic: "".into(),
            partition: partition.index,
            offsets,
            batches,
            as_originals: false,
        }
    }

    pub fn iter(&self) -> Iter<'_> {
        let (ranges, batches) = (self.offsets.iter(), self.batches.iter());
        Iter { messages: self, ranges, range: 0..0, batches, batch: None }
    }

    pub fn count(&self) -> u64 {
        self.offsets.iter().map(|range| range.end - range.start).sum()
    }

    /// The memory that its batches take, however few of their messages it has.
    pub(crate) fn inflated_bytes(&self) -> usize {
        self.batches.iter().map(StoredBatch::inflated_len).sum()
    }

    /// The offset after the last message.
    pub(crate) fn end(&self) -> Option<Offset> {
        self.offsets.last().map(|last| last.end)
    }

    /// Drops the messages from `end` on.
    pub(crate) fn truncate(&mut self, end: Offset) {
        self.offsets.retain_mut(|range| {
            range.end = range.end.min(end);
            !range.is_empty()
        });
    }

    pub(crate) fn keep_only(&mut self, offsets: Vec<Range<Offset>>) {
        self.offsets = offsets;
    }
}

pub struct Iter<'a> {
    messages: &'a Messages,
    ranges: std::slice::Iter<'a, Range<Offset>>,
    range: Range<Offset>,
    batches: std::slice::Iter<'a, StoredBatch>,
    batch: Option<(&'a StoredBatch, Records<'a>)>,
}

impl<'a> Iterator for Iter<'a> {
    type Item = Result<Message<'a>>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        if self.range.is_empty() {
            self.range = self.ranges.next()?.clone();
        }
        let offset = self.range.next()?;
        let (batch, records) = loop {
            match &mut self.batch {
                Some((batch, records)) if offset < batch.offsets.end => break (batch, records),
                _ => self.batch = Some(self.batches.next().map(|batch| (batch, batch.records()))?),
            }
        };
        let Messages { topic, partition, as_originals, .. } = self.messages;
        let message = records.seek(offset).and_then(|mut record| {
            let message = Message {
                envelope: record.headers.take_leading(ENVELOPE_HEADER),
                topic,
                partition: *partition,
                offset,
                place: offset,
                appended: batch.appended,
                timestamp_ms: record.timestamp_ms,
                key: record.key,
                value: record.value,
                headers: record.headers,
                death: None,
            };
            if *as_originals { message.original().ok_or(Malformed(offset)) } else { Ok(message) }
        });
        Some(message.map_err(|malformed| Error::Malformed(topic.clone(), *partition, malformed)))
    }
}

/// What is left of a byte limit. The first message always fits, so a large one wedges nobody.
pub(crate) struct Budget {
    pub bytes: u64,
    spent_any: bool,
    pub exhausted: bool,
}

impl Budget {
    pub fn new(bytes: u64) -> Budget {
        Budget { bytes, spent_any: false, exhausted: false }
    }

    pub fn spend(&mut self, message: &Message<'_>) -> bool {
        let size = message.size() + HEADER_COST * message.headers.len() as u64;
        self.exhausted |= self.spent_any && size > self.bytes;
        self.spent_any = true;
        self.bytes = self.bytes.saturating_sub(size);
        !self.exhausted
    }
}

/// Drops the offsets before `from` out of ascending ranges.
pub(crate) fn skip_to(ranges: &mut Vec<Range<Offset>>, from: Offset) {
    ranges.retain_mut(|range| {
        range.start = range.start.max(from);
        !range.is_empty()
    });
}
