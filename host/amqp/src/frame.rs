//! Frames: a type, a channel, a sized payload and an end mark.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use tokio::io::AsyncReadExt;
use tokio::net::tcp::OwnedReadHalf;
use verdict_node::rules::amqp::Output;

use crate::error::{Code, Result};

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;
pub const BASIC_CLASS: u16 = 60;

const END: u8 = 0xce;
const PREFIX_LEN: usize = 7;
pub const OVERHEAD: usize = PREFIX_LEN + 1;
const MIN_READ_BYTES: usize = 4 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

pub struct Frame {
    pub kind: u8,
    pub channel: u16,
    pub payload: Bytes,
}

pub struct Reader {
    socket: OwnedReadHalf,
    pub buffer: BytesMut,
    pub frame_max: usize,
    /// Follows how much arrives at once, so that a quiet connection holds little.
    read_bytes: usize,
}

impl Reader {
    pub fn new(socket: OwnedReadHalf, frame_max: usize) -> Reader {
        Reader { socket, buffer: BytesMut::new(), frame_max, read_bytes: MIN_READ_BYTES }
    }

    /// Waits for more bytes. Returns false if the socket is closed. Cancelling this loses nothing.
    pub async fn fill(&mut self) -> bool {
        self.buffer.reserve(self.read_bytes);
        let read = self.socket.read_buf(&mut self.buffer).await.unwrap_or(0);
        self.read_bytes = (read * 2).clamp(MIN_READ_BYTES, MAX_READ_BYTES);
        read > 0
    }

    /// The next frame, if all of it has arrived.
    pub fn buffered(&mut self) -> Result<Option<Frame>> {
        let Some(mut prefix) = self.buffer.get(..PREFIX_LEN) else { return Ok(None) };
        let (kind, channel, len) = (prefix.get_u8(), prefix.get_u16(), prefix.get_u32() as usize);
        if !matches!(kind, METHOD | HEADER | BODY | HEARTBEAT) {
            return Err(Code::FrameError.because(format!("{kind} is not a type of frame")));
        }
        // Some clients count only the payload against the maximum, and RabbitMQ lets them.
        if len > self.frame_max {
            let max = self.frame_max;
            return Err(
                Code::FrameError.because(format!("a frame of {len} bytes is larger than {max}"))
            );
        }
        match self.buffer.get(PREFIX_LEN + len) {
            None => Ok(None),
            Some(&END) => {
                self.buffer.advance(PREFIX_LEN);
                let payload = self.buffer.split_to(len).freeze();
                self.buffer.advance(1);
                Ok(Some(Frame { kind, channel, payload }))
            }
            Some(_) => Err(Code::FrameError.because("a frame does not end where it says")),
        }
    }

    /// Waits for the next frame. `None` means that the socket is closed.
    pub async fn next(&mut self) -> Result<Option<Frame>> {
        loop {
            let frame = self.buffered()?;
            if frame.is_some() || !self.fill().await {
                return Ok(frame);
            }
        }
    }
}

pub fn write(out: &mut Vec<u8>, kind: u8, channel: u16, payload: impl FnOnce(&mut Vec<u8>)) {
    out.push(kind);
    out.put_u16(channel);
    out.put_sized(payload);
    out.push(END);
}

/// A content header, and the body in as many frames as it takes.
pub fn write_content(
    out: &mut Vec<u8>,
    channel: u16,
    frame_max: usize,
    properties: impl FnOnce(&mut Vec<u8>),
    body: &[u8],
) {
    write(out, HEADER, channel, |out| {
        out.put_u16(BASIC_CLASS);
        out.put_u16(0);
        out.put_u64(body.len() as u64);
        properties(out);
    });
    for part in body.chunks(frame_max - OVERHEAD) {
        write(out, BODY, channel, |out| out.extend_from_slice(part));
    }
}
