//! A guest's stdout and stderr, and why the broker refused it something. They collect here during
//! a call, up to a limit, and never block.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::AsyncWrite;
use wasmtime_wasi::cli::{IsTerminal, StdoutStream};
use wasmtime_wasi::p2::{OutputStream, Pollable, StreamResult};

use crate::logs::Origin;

/// For each of the two, in one call.
const MAX_BYTES: usize = 64 << 10;
/// A refusal may quote a name that the guest made up.
const MAX_REFUSAL_BYTES: usize = 1024;

#[derive(Clone, Default)]
pub struct Output(Arc<Buffers>);

#[derive(Default)]
struct Buffers {
    /// Spares the many calls that print nothing a lock.
    written: AtomicBool,
    printed: Mutex<Printed>,
}

#[derive(Default)]
struct Printed {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
    bytes_dropped: usize,
    /// Only the call's first.
    refusal: Option<String>,
}

#[derive(Clone)]
pub struct Pipe {
    output: Output,
    origin: Origin,
}

impl Output {
    pub fn pipe(&self, origin: Origin) -> Pipe {
        Pipe { output: self.clone(), origin }
    }

    pub fn is_empty(&self) -> bool {
        !self.0.written.load(Ordering::Relaxed)
    }

    /// Notes a refusal, which the guest might not pass on, and returns it as text.
    pub fn refuse(&self, why: impl ToString) -> String {
        let mut why = why.to_string();
        why.truncate(why.floor_char_boundary(MAX_REFUSAL_BYTES));
        self.0.printed.lock().refusal.get_or_insert_with(|| why.clone());
        self.0.written.store(true, Ordering::Relaxed);
        why
    }

    pub fn take(&self) -> Vec<(Origin, String)> {
        if self.is_empty() {
            return Vec::new();
        }
        self.0.written.store(false, Ordering::Relaxed);
        let Printed { stdout, stderr, bytes_dropped, refusal } =
            std::mem::take(&mut *self.0.printed.lock());
        let printed = [(Origin::Stdout, stdout), (Origin::Stderr, stderr)].into_iter();
        let printed = printed.filter(|(_, bytes)| !bytes.is_empty());
        let dropped = (bytes_dropped > 0)
            .then(|| format!("dropped {bytes_dropped} more bytes that this call printed"));
        let notes = dropped.into_iter().chain(refusal).map(|note| (Origin::Broker, note));
        printed
            .map(|(origin, bytes)| (origin, String::from_utf8_lossy(&bytes).into_owned()))
            .chain(notes)
            .collect()
    }
}

impl Pipe {
    fn push(&self, bytes: &[u8]) {
        let Printed { stdout, stderr, bytes_dropped, .. } = &mut *self.output.0.printed.lock();
        let buffer = if self.origin == Origin::Stdout { stdout } else { stderr };
        let kept = bytes.len().min(MAX_BYTES - buffer.len());
        buffer.extend(&bytes[..kept]);
        *bytes_dropped += bytes.len() - kept;
        self.output.0.written.store(true, Ordering::Relaxed);
    }
}

impl IsTerminal for Pipe {
    fn is_terminal(&self) -> bool {
        false
    }
}

impl StdoutStream for Pipe {
    fn p2_stream(&self) -> Box<dyn OutputStream> {
        Box::new(self.clone())
    }

    fn async_stream(&self) -> Box<dyn AsyncWrite + Send + Sync> {
        Box::new(self.clone())
    }
}

#[async_trait::async_trait]
impl Pollable for Pipe {
    async fn ready(&mut self) {}
}

impl OutputStream for Pipe {
    fn write(&mut self, bytes: Bytes) -> StreamResult<()> {
        self.push(&bytes);
        Ok(())
    }

    fn flush(&mut self) -> StreamResult<()> {
        Ok(())
    }

    fn check_write(&mut self) -> StreamResult<usize> {
        Ok(MAX_BYTES)
    }
}

impl AsyncWrite for Pipe {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.push(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
