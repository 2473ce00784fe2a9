//! Kafka's record batch, version 2, which is how messages are stored.
//!
//! A batch is a header of big-endian fields, then records whose integers are zigzag varints.

mod builder;
mod records;

pub use builder::Builder;
pub use records::{Header, Headers, Malformed, Record, Records};

use verdict_core::Offset;

use crate::files;

// Where the header's fields start.
const LENGTH_AT: usize = 8;
const MAGIC_AT: usize = 16;
const CRC_AT: usize = 17;
const ATTRIBUTES_AT: usize = 21;
const BASE_TIMESTAMP_AT: usize = 27;
const COUNT_AT: usize = 57;
const HEADER_LEN: usize = 61;

/// The length field counts what follows it.
const LENGTH_END: usize = LENGTH_AT + 4;
const MAGIC: u8 = 2;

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

/// A batch's bytes after its offset, which is set when it is written to a log.
pub(crate) fn after_offset(batch: &[u8]) -> &[u8] {
    &batch[LENGTH_AT..]
}
