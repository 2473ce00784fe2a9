//! Encodes messages into a record batch.

use verdict_core::Batch;

use super::{ATTRIBUTES_AT, CRC_AT, HEADER_LEN, Header, LENGTH_END, MAGIC};
use crate::files;

/// A batch whose messages share one timestamp.
pub struct Builder {
    bytes: Vec<u8>,
    count: u32,
    timestamp_ms: i64,
    /// Some message in it has a TTL of its own.
    pub expiring: bool,
}

impl Builder {
    pub fn new(timestamp_ms: i64) -> Builder {
        Builder { bytes: vec![0; HEADER_LEN], count: 0, timestamp_ms, expiring: false }
    }

    pub fn encoded_len(&self) -> usize {
        self.bytes.len()
    }

    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header<'_>]) {
        let header_len = |h: &Header<'_>| bytes_len(Some(h.name.as_bytes())) + bytes_len(h.value);
        // The attributes and the timestamp delta are a zero byte each.
        let len = 2
            + varint_len(self.count.into())
            + bytes_len(key)
            + bytes_len(value)
            + varint_len(headers.len() as i64)
            + headers.iter().map(header_len).sum::<usize>();

        self.bytes.reserve(varint_len(len as i64) + len);
        self.put_varint(len as i64);
        self.bytes.extend([0, 0]);
        self.put_varint(self.count.into());
        self.put_bytes(key);
        self.put_bytes(value);
        self.put_varint(headers.len() as i64);
        for header in headers {
            self.put_bytes(Some(header.name.as_bytes()));
            self.put_bytes(header.value);
        }
        self.count += 1;
    }

    pub fn finish(mut self) -> Batch {
        assert!(self.count > 0, "a batch holds at least one message");
        let length = (self.bytes.len() - LENGTH_END) as u32;
        let fields: [&[u8]; 11] = [
            &[0; 8], // base offset, which the log sets
            &length.to_be_bytes(),
            &[0; 4], // leader epoch
            &[MAGIC],
            &[0; 4], // checksum
            &[0; 2], // attributes: uncompressed, with the producer's time
            &(self.count - 1).to_be_bytes(),
            &self.timestamp_ms.to_be_bytes(),
            &self.timestamp_ms.to_be_bytes(),
            &[0xff; 14], // no producer id, epoch or sequence
            &self.count.to_be_bytes(),
        ];
        self.bytes[..HEADER_LEN].copy_from_slice(&fields.concat());
        let crc = files::crc(&self.bytes[ATTRIBUTES_AT..]);
        self.bytes[CRC_AT..ATTRIBUTES_AT].copy_from_slice(&crc.to_be_bytes());
        Batch { count: self.count, expiring: self.expiring, bytes: self.bytes.into() }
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
