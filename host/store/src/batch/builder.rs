//! Encodes messages into a record batch.

use verdict_core::amqp::ENVELOPE_HEADER;
use verdict_core::{Batch, Offset};

use super::{ENVELOPED, HEADER_LEN, Header, LENGTH_END, MAGIC, set_checksum};

/// An uncompressed batch.
pub struct Builder {
    bytes: Vec<u8>,
    count: u32,
    attributes: u16,
    base_timestamp_ms: i64,
    max_timestamp_ms: i64,
    /// The timestamp of the messages that are pushed next.
    pub timestamp_ms: i64,
    /// Some message in it has a TTL of its own.
    pub expiring: bool,
}

impl Builder {
    pub fn new(timestamp_ms: i64) -> Builder {
        Builder {
            bytes: vec![0; HEADER_LEN],
            count: 0,
            attributes: 0,
            base_timestamp_ms: timestamp_ms,
            max_timestamp_ms: i64::MIN,
            timestamp_ms,
            expiring: false,
        }
    }

    pub fn encoded_len(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header<'_>]) {
        let header_len = |h: &Header<'_>| bytes_len(Some(h.name.as_bytes())) + bytes_len(h.value);
        let timestamp_delta = self.timestamp_ms.wrapping_sub(self.base_timestamp_ms);
        // A record's attributes are one zero byte.
        let len = 1
            + varint_len(timestamp_delta)
            + varint_len(self.count.into())
            + bytes_len(key)
            + bytes_len(value)
            + varint_len(headers.len() as i64)
            + headers.iter().map(header_len).sum::<usize>();

        self.bytes.reserve(varint_len(len as i64) + len);
        self.put_varint(len as i64);
        self.bytes.push(0);
        self.put_varint(timestamp_delta);
        self.put_varint(self.count.into());
        self.put_bytes(key);
        self.put_bytes(value);
        self.put_varint(headers.len() as i64);
        for header in headers {
            self.put_bytes(Some(header.name.as_bytes()));
            self.put_bytes(header.value);
        }
        self.count += 1;
        self.max_timestamp_ms = self.max_timestamp_ms.max(self.timestamp_ms);
        if headers.first().is_some_and(|first| first.name == ENVELOPE_HEADER) {
            self.attributes |= ENVELOPED;
        }
    }

    /// For a log, which sets its offset.
    pub fn finish(self) -> Batch {
        Batch { count: self.count, expiring: self.expiring, bytes: self.finish_at(0).into() }
    }

    pub fn finish_at(mut self, offset: Offset) -> Vec<u8> {
        assert!(self.count > 0, "a batch holds at least one message");
        let length = (self.bytes.len() - LENGTH_END) as u32;
        let fields: [&[u8]; 11] = [
            &offset.to_be_bytes(),
            &length.to_be_bytes(),
            &[0; 4], // leader epoch
            &[MAGIC],
            &[0; 4], // checksum
            &self.attributes.to_be_bytes(),
            &(self.count - 1).to_be_bytes(),
            &self.base_timestamp_ms.to_be_bytes(),
            &self.max_timestamp_ms.to_be_bytes(),
            &[0xff; 14], // no producer id, epoch or sequence
            &self.count.to_be_bytes(),
        ];
        self.bytes[..HEADER_LEN].copy_from_slice(&fields.concat());
        set_checksum(&mut self.bytes);
        self.bytes
    }

    fn put_varint(&mut self, number: i64) {
        let mut rest = zigzag(number);
        while rest >= 0x80 {
            self.bytes.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.push(rest as u8);
    }

    fn put_bytes(&mut self, bytes: Option<&[u8]>) {
        self.put_varint(bytes.map_or(-1, |bytes| bytes.len() as i64));
        self.bytes.extend_from_slice(bytes.unwrap_or_default());
    }
}

fn zigzag(number: i64) -> u64 {
    ((number << 1) ^ (number >> 63)) as u64
}

fn varint_len(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

fn bytes_len(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint_len(bytes.len() as i64) + bytes.len())
}
