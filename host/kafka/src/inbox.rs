//! Cuts what a socket brings into requests, each of which comes after its length.

use std::io;

use anyhow::{Result, ensure};
use bytes::{Buf, Bytes, BytesMut};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use verdict_node::Buffer;

/// Requests up to this size share a buffer, so that one read can bring many.
const SHARED_BYTES: usize = 64 << 10;

pub struct Inbox {
    limit: u64,
    shared: BytesMut,
    /// A request with a buffer of its own, and how much of it has come.
    large: Option<(Buffer, usize)>,
}

impl Inbox {
    pub fn new(limit: u64) -> Inbox {
        Inbox { limit, shared: BytesMut::new(), large: None }
    }

    pub fn is_empty(&self) -> bool {
        self.shared.is_empty() && self.large.is_none()
    }

    /// The next request, if all of it has come.
    pub fn next(&mut self) -> Result<Option<Bytes>> {
        let Some(&prefix) = self.shared.first_chunk() else {
            let whole = self.large.take_if(|(buffer, filled)| *filled == buffer.len());
            return Ok(whole.map(|(buffer, _)| buffer.freeze()));
        };
        let (len, limit) = (u32::from_be_bytes(prefix) as usize, self.limit);
        ensure!(
            len as u64 <= limit,
            "a request of {len} bytes is past the limit of {limit}; or is the client using TLS?"
        );
        let come = self.shared.len() - prefix.len();
        if come >= len {
            self.shared.advance(prefix.len());
            return Ok(Some(self.shared.split_to(len).freeze()));
        }
        if len > SHARED_BYTES {
            let mut buffer = Buffer::new(len);
            buffer[..come].copy_from_slice(&self.shared[prefix.len()..]);
            self.shared.clear();
            self.large = Some((buffer, come));
        }
        Ok(None)
    }

    /// Call this when there is no next request. Returns false at the end of the stream.
    /// Cancelling it loses nothing.
    pub async fn fill(&mut self, socket: &mut TcpStream) -> io::Result<bool> {
        if let Some((buffer, filled)) = &mut self.large {
            let read = socket.read(&mut buffer[*filled..]).await?;
            *filled += read;
            return Ok(read > 0);
        }
        if self.shared.capacity() - self.shared.len() < SHARED_BYTES / 8 {
            self.shared.reserve(SHARED_BYTES);
        }
        Ok(socket.read_buf(&mut self.shared).await? > 0)
    }
}
