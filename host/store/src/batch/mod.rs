//! Kafka's record batch, version 2, which is how messages are stored.
//!
//! A batch is a header of big-endian fields, then records whose integers are zigzag varints.

mod builder;
mod codec;
mod produced;
mod records;

pub use builder::Builder;
pub(crate) use codec::inflate;
pub use produced::{Limits, Produced, Unfit};
pub use records::{Header, Headers, Malformed, Record, Records, message_size};

use verdict_core::Offset;

use crate::files;

// Where the header's fields start.
const LENGTH_AT: usize = 8;
const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
const ATTRIBUTES_AT: usize = 21;
const LAST_DELTA_AT: usize = 23;
const BASE_TIMESTAMP_AT: usize = 27;
const MAX_TIMESTAMP_AT: usize = 35;
const PRODUCER_AT: usize = 43;
const PRODUCER_EPOCH_AT: usize = 51;
const SEQUENCE_AT: usize = 53;
const COUNT_AT: usize = 57;
const HEADER_LEN: usize = 61;

// The bits of its attributes.
const CODEC: u16 = 0b111;
const TRANSACTIONAL: u16 = 1 << 4;
/// Our own, in a bit that Kafka does not use: some record has an AMQP envelope.
const ENVELOPED: u16 = 1 << 15;

/// The length field counts what follows it.
const LENGTH_END: usize = LENGTH_AT + 4;
const MAGIC: u8 = 2;
/// What the log replaces at the start of a batch.
pub(crate) const PLACE_LEN: usize = MAGIC_AT;

/// The part of a batch's header that places it in a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Extent {
    pub offset: Offset,
    pub count: u32,
    pub len: usize,
}

fn field<const N: usize>(header: &[u8], at: usize) -> [u8; N] {
    header[at..at + N].try_into().expect("the slice has N bytes")
}

/// Checks the batch that `bytes` starts with. Its checksum does not cover its offset.
pub(crate) fn check(bytes: &[u8]) -> Result<Extent, &'static str> {
    let header = bytes.get(..HEADER_LEN).ok_or("a batch is cut short")?;
    let len = LENGTH_END + u32::from_be_bytes(field(header, LENGTH_AT)) as usize;
    if header[MAGIC_AT] != MAGIC || !(HEADER_LEN..=bytes.len()).contains(&len) {
        return Err("a batch has an impossible header");
    }
    if files::crc(&bytes[ATTRIBUTES_AT..len]) != u32::from_be_bytes(field(header, CRC_AT)) {
        return Err("a batch fails its checksum");
    }
    let count = u32::from_be_bytes(field(header, COUNT_AT));
    Ok(Extent { offset: u64::from_be_bytes(field(header, 0)), count, len })
}

fn attributes(batch: &[u8]) -> u16 {
    u16::from_be_bytes(field(batch, ATTRIBUTES_AT))
}

pub(crate) fn is_enveloped(batch: &[u8]) -> bool {
    attributes(batch) & ENVELOPED != 0
}

/// Whether checking it may take much longer than its size suggests.
pub fn is_compressed(batch: &[u8]) -> bool {
    batch.len() >= HEADER_LEN && attributes(batch) & CODEC != 0
}

/// The latest of its records' timestamps.
pub(crate) fn max_timestamp_ms(batch: &[u8]) -> i64 {
    i64::from_be_bytes(field(batch, MAX_TIMESTAMP_AT))
}

fn set_checksum(batch: &mut [u8]) {
    let crc = files::crc(&batch[ATTRIBUTES_AT..]);
    batch[CRC_AT..ATTRIBUTES_AT].copy_from_slice(&crc.to_be_bytes());
}

/// A batch as a log has it, in two pieces: the fields that the broker sets, and the rest.
/// Those are its offset, and a leader epoch of zero.
pub(crate) fn placed(batch: &[u8], offset: Offset) -> ([u8; PLACE_LEN], &[u8]) {
    let mut start = [0; PLACE_LEN];
    start[..LENGTH_AT].copy_from_slice(&offset.to_be_bytes());
    start[LENGTH_AT..LENGTH_END].copy_from_slice(&batch[LENGTH_AT..LENGTH_END]);
    (start, &batch[PLACE_LEN..])
}
