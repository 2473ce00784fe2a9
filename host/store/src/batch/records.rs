//! Reads the records of a batch, borrowing from it.

use verdict_core::Offset;
use verdict_core::amqp::ENVELOPE_HEADER;

use super::{BASE_TIMESTAMP_AT, COUNT_AT, HEADER_LEN, field};

const MAX_HEADERS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the record at offset {0} is malformed")]
pub struct Malformed(pub Offset);

#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub offset: Offset,
    pub timestamp_ms: i64,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header<'a> {
    pub name: &'a str,
    pub value: Option<&'a [u8]>,
}

/// A record's headers in order, duplicates included.
#[derive(Clone, Copy, Debug)]
pub struct Headers<'a> {
    input: Input<'a>,
    left: usize,
}

pub struct Records<'a> {
    input: Input<'a>,
    first: Offset,
    next: Offset,
    end: Offset,
    base_timestamp_ms: i64,
}

impl<'a> Header<'a> {
    /// Whether a client may give a message these headers.
    #[inline]
    pub fn check_all(headers: impl Iterator<Item = Header<'a>>) -> Result<(), String> {
        for (before, header) in headers.enumerate() {
            if before == MAX_HEADERS {
                return Err(format!("a message can have at most {MAX_HEADERS} headers"));
            }
            if header.name == ENVELOPE_HEADER {
                return Err(format!("the header name {ENVELOPE_HEADER} is reserved"));
            }
        }
        Ok(())
    }
}

/// What a message counts for against a byte limit.
#[inline]
pub fn message_size<'a>(
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: impl Iterator<Item = Header<'a>>,
) -> u64 {
    let len = |bytes: Option<&[u8]>| bytes.map_or(0, <[u8]>::len);
    (len(key) + len(value) + headers.map(|h| h.name.len() + len(h.value)).sum::<usize>()) as u64
}

impl<'a> Records<'a> {
    /// `batch` must have passed [`check`](super::check). If it is compressed, its records are
    /// read from `inflated`.
    pub(crate) fn of(batch: &'a [u8], inflated: Option<&'a [u8]>, first: Offset) -> Records<'a> {
        Records {
            input: Input(inflated.unwrap_or(&batch[HEADER_LEN..])),
            first,
            next: first,
            end: first + u64::from(u32::from_be_bytes(field(batch, COUNT_AT))),
            base_timestamp_ms: i64::from_be_bytes(field(batch, BASE_TIMESTAMP_AT)),
        }
    }

    /// Whether no bytes follow the last record that was read.
    pub(super) fn is_exhausted(&self) -> bool {
        self.input.0.is_empty()
    }

    /// The record at `offset`, which must be in the batch and after any that was read before.
    /// Those in between are stepped over without being decoded.
    #[inline(always)]
    pub fn seek(&mut self, offset: Offset) -> Result<Record<'a>, Malformed> {
        assert!((self.next..self.end).contains(&offset), "records are read in order");
        loop {
            let at = self.next;
            self.next += 1;
            let body = self.input.bytes().flatten().ok_or(Malformed(at))?;
            if at == offset {
                return self.decode(offset, Input(body)).ok_or(Malformed(at));
            }
        }
    }

    #[inline]
    fn decode(&self, offset: Offset, mut body: Input<'a>) -> Option<Record<'a>> {
        let _attributes = body.0.split_off_first()?;
        let timestamp_ms = self.base_timestamp_ms.wrapping_add(body.varint::<64>()?);
        let in_place = body.int()? as u64 == offset - self.first;
        let (key, value) = (body.bytes()?, body.bytes()?);
        let left = body.int()?.try_into().ok()?;
        let headers = Headers { input: body, left };
        for _ in 0..left {
            body.header()?;
        }
        let record = Record { offset, timestamp_ms, key, value, headers };
        (in_place && body.0.is_empty()).then_some(record)
    }
}

impl<'a> Headers<'a> {
    pub fn len(&self) -> usize {
        self.left
    }

    pub fn is_empty(&self) -> bool {
        self.left == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = Header<'a>> + use<'a> {
        let mut input = self.input;
        (0..self.left).map_while(move |_| input.header())
    }

    /// If the first has this name, removes it and returns its value.
    #[inline]
    pub fn take_leading(&mut self, name: &str) -> Option<&'a [u8]> {
        let mut input = Some(self.input).filter(|_| self.left > 0)?;
        let value = input
            .bytes()?
            .filter(|first| *first == name.as_bytes())
            .and_then(|_| input.bytes()?)?;
        *self = Headers { input, left: self.left - 1 };
        Some(value)
    }

    /// Only the first `count`.
    pub fn first(self, count: usize) -> Headers<'a> {
        Headers { left: self.left.min(count), ..self }
    }
}

/// Each read returns `None` if the bytes do not hold what it asks for.
#[derive(Clone, Copy, Debug)]
struct Input<'a>(&'a [u8]);

impl<'a> Input<'a> {
    /// Kafka's clients give up on one that has more bytes than its type needs, so this does too.
    #[inline]
    fn varint<const BITS: u32>(&mut self) -> Option<i64> {
        let mut zigzag = 0;
        for shift in (0..BITS.div_ceil(7)).map(|byte| byte * 7) {
            let byte = *self.0.split_off_first()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }

    #[inline]
    fn int(&mut self) -> Option<i64> {
        self.varint::<32>()
    }

    #[inline]
    fn header(&mut self) -> Option<Header<'a>> {
        Some(Header { name: str::from_utf8(self.bytes()??).ok()?, value: self.bytes()? })
    }

    /// Bytes after their length, where -1 is null.
    #[inline]
    fn bytes(&mut self) -> Option<Option<&'a [u8]>> {
        match self.int()? {
            -1 => Some(None),
            len => self.0.split_off(..usize::try_from(len).ok()?).map(Some),
        }
    }
}
