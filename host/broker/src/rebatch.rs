//! Encodes messages for a Kafka consumer, where the stored batches will not do.

use bytes::Bytes;
use itertools::Itertools;
use verdict_core::Offset;
use verdict_store::batch::Builder;

use crate::Message;

/// Record batches that have the messages at their own offsets, which must ascend.
pub fn rebatch<'a>(messages: impl IntoIterator<Item = Message<'a>>) -> Bytes {
    let mut messages = messages.into_iter().peekable();
    let mut batches = Vec::new();
    while let Some(&Message { offset: first, timestamp_ms, .. }) = messages.peek() {
        let (mut batch, mut next): (_, Offset) = (Builder::new(timestamp_ms), first);
        while let Some(message) = messages.next_if(|message| message.offset == next) {
            batch.timestamp_ms = message.timestamp_ms;
            batch.push(message.key, message.value, &message.headers.iter().collect_vec());
            next += 1;
        }
        match batches.is_empty() {
            true => batches = batch.finish_at(first),
            false => batches.extend(batch.finish_at(first)),
        }
    }
    batches.into()
}
