//! Decoding a request in bounded memory, and queueing answers without copying what they carry.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, ResponseHeader};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, Encodable};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

/// The most entries that one list of a request may have, and the most fields in all.
const MAX_ENTRIES: usize = 30_000;
const MAX_FIELDS: usize = 1_000_000;
/// The most that one request may write to, or create.
pub const MAX_PARTITIONS: usize = 100_000;
/// Anything smaller is quicker to copy than to write as a piece of its own.
const LEND_BYTES: usize = 4 << 10;
const PIECES_PER_WRITE: usize = 256;

/// A request's bytes. An entry of two bytes can decode to a hundred, and the decoder believes any
/// count up to the bytes that remain, so this owns up to only so many.
pub struct Input {
    bytes: Bytes,
    fields_left: usize,
}

impl Input {
    pub fn new(bytes: Bytes) -> Input {
        Input { bytes, fields_left: MAX_FIELDS }
    }

    pub fn decode<T: Decodable>(&mut self, version: i16) -> Result<T> {
        T::decode(self, version)
    }

    pub fn rest(&self) -> &Bytes {
        &self.bytes
    }
}

impl Buf for Input {
    fn remaining(&self) -> usize {
        if self.fields_left == 0 { 0 } else { self.bytes.len().min(MAX_ENTRIES) }
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.bytes.advance(count);
    }
}

impl ByteBuf for Input {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.slice(range)
    }

    fn get_bytes(&mut self, len: usize) -> Bytes {
        self.bytes.split_to(len)
    }

    fn try_get_bytes(&mut self, len: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.bytes.try_get_bytes(len)
    }
}

/// Negative is zero.
pub fn millis(ms: i32) -> Duration {
    Duration::from_millis(ms.max(0) as u64)
}

/// What an answer has to repeat of its request.
#[derive(Clone, Copy)]
pub struct Call {
    pub key: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
}

/// An answer's body, in pieces.
#[derive(Default)]
pub struct Body {
    pieces: Vec<Bytes>,
    pub tail: BytesMut,
}

impl Body {
    pub fn of(answer: &impl Encodable, version: i16) -> Result<Body> {
        let mut body = Body::default();
        answer.encode(&mut body.tail, version).map(|()| body)
    }

    pub fn lend(&mut self, bytes: Bytes) {
        match bytes.len() < LEND_BYTES {
            true => self.tail.extend_from_slice(&bytes),
            false => self.pieces.extend([self.tail.split().freeze(), bytes]),
        }
    }

    /// The length of a list, or of bytes. Flexible versions have it plus one, as a varint.
    pub fn put_len(&mut self, len: usize, flexible: bool) {
        if !flexible {
            return self.tail.put_u32(len as u32);
        }
        let mut rest = len + 1;
        while rest >= 0x80 {
            self.tail.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.tail.put_u8(rest as u8);
    }
}

/// Answers that are yet to be written.
#[derive(Default)]
pub struct Outbox(VecDeque<Bytes>);

impl Outbox {
    pub fn push(&mut self, call: Call, Body { mut pieces, tail }: Body) -> Result<()> {
        pieces.push(tail.freeze());
        let header = ResponseHeader::default().with_correlation_id(call.correlation_id);
        let version = call.key.response_header_version(call.version);
        let len = header.compute_size(version)? + pieces.iter().map(Bytes::len).sum::<usize>();
        let mut start = i32::try_from(len)?.to_be_bytes().to_vec();
        header.encode(&mut start, version)?;
        self.0.push_back(start.into());
        self.0.extend(pieces.into_iter().filter(|piece| !piece.is_empty()));
        Ok(())
    }

    pub async fn flush(&mut self, socket: &mut TcpStream) -> io::Result<()> {
        while !self.0.is_empty() {
            let pieces: Vec<_> =
                self.0.iter().take(PIECES_PER_WRITE).map(|p| IoSlice::new(p)).collect();
            let mut written = socket.write_vectored(&pieces).await?;
            while let Some(piece) = self.0.pop_front_if(|piece| piece.len() <= written) {
                written -= piece.len();
            }
            self.0.front_mut().into_iter().for_each(|piece| piece.advance(written));
        }
        Ok(())
    }
}
