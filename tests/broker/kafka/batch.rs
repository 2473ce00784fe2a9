//! Record batches, written and read here so that tests share no code with the broker.

use std::io::Write;

use bytes::{Buf, BufMut, Bytes};

pub const CODECS: [&str; 6] = ["none", "gzip", "snappy", "framed snappy", "lz4", "zstd"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub timestamp: i64,
    pub key: Option<String>,
    pub value: Option<String>,
    pub headers: Vec<(String, Option<String>)>,
}

#[derive(Clone)]
pub struct Batch {
    pub attributes: u16,
    pub count: i32,
    pub last_delta: i32,
    pub timestamps: (i64, i64),
    /// Its id, epoch and first sequence number.
    pub producer: (i64, i16, i32),
    pub records: Vec<u8>,
}

pub fn record(value: &str) -> Record {
    Record { timestamp: 1000, value: Some(value.into()), ..Record::default() }
}

/// A record for each word.
pub fn words(words: &str) -> Batch {
    Batch::of(&words.split(' ').map(record).collect::<Vec<_>>())
}

pub fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut rest = ((number << 1) ^ (number >> 63)) as u64;
    while rest > 127 {
        out.push(rest as u8 | 128);
        rest /= 128;
    }
    out.push(rest as u8);
}

fn put_text(out: &mut Vec<u8>, text: Option<&str>) {
    put_varint(out, text.map_or(-1, |text| text.len() as i64));
    out.extend(text.unwrap_or_default().bytes());
}

fn varint(input: &mut &[u8]) -> i64 {
    let len = input.iter().position(|byte| *byte < 128).unwrap() + 1;
    let bytes = input.split_off(..len).unwrap();
    let zigzag = bytes.iter().rev().fold(0, |sum, byte| sum * 128 + u64::from(byte & 127));
    (zigzag / 2) as i64 ^ -((zigzag % 2) as i64)
}

fn take_text(input: &mut &[u8]) -> Option<String> {
    let len = usize::try_from(varint(input)).ok()?;
    Some(String::from_utf8_lossy(input.split_off(..len).unwrap()).into())
}

impl Batch {
    pub fn of(records: &[Record]) -> Batch {
        let (first, mut bytes) = (records[0].timestamp, Vec::new());
        for (delta, record) in (0..).zip(records) {
            let mut body = vec![0];
            put_varint(&mut body, record.timestamp.wrapping_sub(first));
            put_varint(&mut body, delta);
            put_text(&mut body, record.key.as_deref());
            put_text(&mut body, record.value.as_deref());
            put_varint(&mut body, record.headers.len() as i64);
            for (name, value) in &record.headers {
                put_text(&mut body, Some(name));
                put_text(&mut body, value.as_deref());
            }
            put_varint(&mut bytes, body.len() as i64);
            bytes.extend(body);
        }
        let (count, latest) =
            (records.len() as i32, records.iter().map(|r| r.timestamp).max().unwrap());
        Batch {
            attributes: 0,
            count,
            last_delta: count - 1,
            timestamps: (first, latest),
            producer: (-1, -1, -1),
            records: bytes,
        }
    }

    pub fn from(self, producer: i64, epoch: i16, sequence: i32) -> Batch {
        Batch { producer: (producer, epoch, sequence), ..self }
    }

    pub fn compressed(self, codec: &str) -> Batch {
        let (plain, mut packed) = (&self.records[..], Vec::new());
        let snappy = |block| snap::raw::Encoder::new().compress_vec(block).unwrap();
        let attributes = match codec {
            "none" => return self,
            "gzip" => {
                flate2::write::GzEncoder::new(&mut packed, flate2::Compression::fast())
                    .write_all(plain)
                    .unwrap();
                1
            }
            "snappy" => {
                packed = snappy(plain);
                2
            }
            "framed snappy" => {
                packed.extend(b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01");
                for block in plain.chunks(plain.len().div_ceil(3)).map(snappy) {
                    packed.put_u32(block.len() as u32);
                    packed.extend(block);
                }
                2
            }
            "lz4" => {
                lz4_flex::frame::FrameEncoder::new(&mut packed)
                    .auto_finish()
                    .write_all(plain)
                    .unwrap();
                3
            }
            _ => {
                packed = zstd::encode_all(plain, 1).unwrap();
                4
            }
        };
        Batch { attributes, records: packed, ..self }
    }

    pub fn bytes(&self) -> Bytes {
        let mut checked = Vec::new();
        checked.put_u16(self.attributes);
        checked.put_i32(self.last_delta);
        checked.put_i64(self.timestamps.0);
        checked.put_i64(self.timestamps.1);
        checked.put_i64(self.producer.0);
        checked.put_i16(self.producer.1);
        checked.put_i32(self.producer.2);
        checked.put_i32(self.count);
        checked.extend(&self.records);

        let mut batch = vec![0; 8];
        batch.put_u32(checked.len() as u32 + 9);
        batch.put_i32(-1);
        batch.put_u8(2);
        batch.put_u32(crc_fast::crc32_iscsi(&checked));
        [batch, checked].concat().into()
    }
}

/// The records of uncompressed batches, with their offsets.
pub fn read(mut batches: &[u8]) -> Vec<(i64, Record)> {
    let mut records = Vec::new();
    while !batches.is_empty() {
        let (first, len) = (batches.get_i64(), batches.get_u32());
        let mut batch = &batches.split_off(..len as usize).unwrap()[5..];
        assert_eq!(batch.get_u32(), crc_fast::crc32_iscsi(batch));
        assert_eq!(batch.get_u16(), 0, "the batch has attributes");
        let (last_delta, base_timestamp) = (batch.get_i32(), batch.get_i64());
        batch.advance(22);
        assert_eq!(batch.get_i32(), last_delta + 1);
        while !batch.is_empty() {
            let input = &mut batch;
            let (_len, _attributes) = (varint(input), input.get_u8());
            let (timestamp, offset) =
                (base_timestamp.wrapping_add(varint(input)), first + varint(input));
            let (key, value) = (take_text(input), take_text(input));
            let headers =
                (0..varint(input)).map(|_| (take_text(input).unwrap(), take_text(input))).collect();
            records.push((offset, Record { timestamp, key, value, headers }));
        }
    }
    records
}

/// Their values, with spaces between.
pub fn values(batches: &[u8]) -> String {
    read(batches)
        .into_iter()
        .map(|(_, record)| record.value.unwrap_or_default())
        .collect::<Vec<_>>()
        .join(" ")
}
