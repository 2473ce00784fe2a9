//! Reads the records of a batch, borrowing from it.

use verdict_core::Offset;

use super::{BASE_TIMESTAMP_AT, COUNT_AT, HEADER_LEN, field};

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
    next: Offset,
    end: Offset,
    base_timestamp_ms: i64,
}

impl<'a> Records<'a> {
    /// `batch` must have passed [`check`](super::check).
    pub(crate) fn of(batch: &'a [u8]) -> Records<'a> {
        let next = u64::from_be_bytes(field(batch, 0));
        Records {
            input: Input(&batch[HEADER_LEN..]),
            next,
            end: next + u64::from(u32::from_be_bytes(field(batch, COUNT_AT))),
            base_timestamp_ms: i64::from_be_bytes(field(batch, BASE_TIMESTAMP_AT)),
        }
    }

    /// The record at `offset`, which must be in the batch and after any that was read before.
    /// Those in between are stepped over without being decoded.
    #[inline]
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
        let timestamp_ms = self.base_timestamp_ms.wrapping_add(body.varint()?);
        let _offset_delta = body.varint()?;
        let (key, value) = (body.bytes()?, body.bytes()?);
        let left = body.varint()?.try_into().ok()?;
        let headers = Headers { input: body, left };
        (headers.iter().count() == left).then_some(Record {
            offset,
            timestamp_ms,
            key,
            value,
            headers,
        })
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
        (0..self.left).map_while(move |_| {
            let name = str::from_utf8(input.bytes()??).ok()?;
            Some(Header { name, value: input.bytes()? })
        })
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
    #[inline]
    fn varint(&mut self) -> Option<i64> {
        let mut zigzag = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        None
    }

    /// Bytes after their length, where -1 is null.
    #[inline]
    fn bytes(&mut self) -> Option<Option<&'a [u8]>> {
        match self.varint()? {
            -1 => Some(None),
            len => self.0.split_off(..usize::try_from(len).ok()?).map(Some),
        }
    }
}
