//! Checks a batch that a Kafka producer made. Whatever passes, every reader can read.

use bytes::Bytes;
use verdict_core::{Batch, Sequence};

use super::{
    CODEC, HEADER_LEN, Header, LAST_DELTA_AT, MAGIC, MAGIC_AT, MAX_TIMESTAMP_AT, Malformed,
    PRODUCER_AT, PRODUCER_EPOCH_AT, Records, SEQUENCE_AT, TRANSACTIONAL, attributes, check, field,
    inflate, max_timestamp_ms, message_size, set_checksum,
};

#[derive(Clone, Copy)]
pub struct Limits {
    /// For a message's key, value and headers.
    pub message_bytes: u64,
    /// For a batch, whether compressed or inflated.
    pub batch_bytes: u64,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Unfit {
    /// It was damaged on its way, and may be whole if it is sent again.
    #[error("{0}")]
    Corrupt(&'static str),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    TooLarge(String),
}

pub struct Produced {
    pub batch: Batch,
    /// If its producer is idempotent.
    pub sequence: Option<Sequence>,
    /// The length of all its messages' values.
    pub value_bytes: u64,
}

fn invalid<T>(problem: impl Into<String>) -> Result<T, Unfit> {
    Err(Unfit::Invalid(problem.into()))
}

impl Produced {
    pub fn check(mut bytes: Bytes, limits: Limits) -> Result<Produced, Unfit> {
        let count = check_header(&bytes, limits)?;
        let inflated = inflate(&bytes, limits.batch_bytes)?;
        let mut records = Records::of(&bytes, inflated.as_deref(), 0);
        let (mut latest_ms, mut value_bytes) = (i64::MIN, 0);
        for offset in 0..count.into() {
            let record = records.seek(offset).or_else(|Malformed(at)| {
                invalid(format!("record {at} of the batch's {count} is missing or malformed"))
            })?;
            if message_size(record.key, record.value, record.headers.iter()) > limits.message_bytes
            {
                let limit = limits.message_bytes;
                return Err(Unfit::TooLarge(format!("a message has more than {limit} bytes")));
            }
            Header::check_all(record.headers.iter()).map_err(Unfit::Invalid)?;
            latest_ms = latest_ms.max(record.timestamp_ms);
            value_bytes += record.value.map_or(0, |value| value.len() as u64);
        }
        if !records.is_exhausted() {
            return invalid(format!(
                "the batch holds more than the {count} records that it counts"
            ));
        }
        // Searching by time relies on this field, which some clients leave unset.
        if latest_ms != max_timestamp_ms(&bytes) {
            let mut mended = bytes.to_vec();
            mended[MAX_TIMESTAMP_AT..][..8].copy_from_slice(&latest_ms.to_be_bytes());
            set_checksum(&mut mended);
            bytes = mended.into();
        }
        let sequence = sequence(&bytes)?;
        Ok(Produced { batch: Batch { count, expiring: false, bytes }, sequence, value_bytes })
    }
}

/// Returns how many records it says it has.
fn check_header(bytes: &[u8], limits: Limits) -> Result<u32, Unfit> {
    if bytes.len() as u64 > limits.batch_bytes {
        let limit = limits.batch_bytes;
        return Err(Unfit::TooLarge(format!("the batch has more than {limit} bytes")));
    }
    if bytes.get(MAGIC_AT) != Some(&MAGIC) || bytes.len() < HEADER_LEN {
        return invalid("the records are not a batch of version 2");
    }
    let extent = check(bytes).map_err(Unfit::Corrupt)?;
    let last_delta = i32::from_be_bytes(field(bytes, LAST_DELTA_AT));
    match attributes(bytes) & !CODEC {
        _ if extent.len < bytes.len() => invalid("a request can have one batch for a partition"),
        _ if extent.count == 0 || i64::from(last_delta) + 1 != i64::from(extent.count) => {
            invalid("the batch's record count is zero, or does not match its last offset")
        }
        0 => Ok(extent.count),
        flags if flags & TRANSACTIONAL != 0 => invalid("Verdict does not support transactions"),
        flags => invalid(format!("a producer cannot set the attributes {flags:#06x}")),
    }
}

fn sequence(batch: &[u8]) -> Result<Option<Sequence>, Unfit> {
    let Ok(producer) = i64::from_be_bytes(field(batch, PRODUCER_AT)).try_into() else {
        return Ok(None);
    };
    let epoch = i16::from_be_bytes(field(batch, PRODUCER_EPOCH_AT));
    match i32::from_be_bytes(field(batch, SEQUENCE_AT)).try_into() {
        Ok(first) => Ok(Some(Sequence { producer, epoch, first })),
        Err(_) => invalid("the batch has a producer id, but no sequence number"),
    }
}
