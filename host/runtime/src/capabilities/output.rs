//! A guest's stdout and stderr. They collect here during a call, up to a limit, and never block.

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

#[derive(Clone, Default)]
pub struct Output(Arc<Buffers>);

#[derive(Default)]
struct Buffers {
    /// Spares the many calls that print nothing a lock.
    written: AtomicBool,
    printed: Mutex<Printed>,
}

#[derive(Default)]
pub struct Printed {
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub bytes_dropped: usize,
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

    pub fn take(&self) -> Printed {
        self.0.written.store(false, Ordering::Relaxed);
        std::mem::take(&mut *self.0.printed.lock())
    }
}

impl Pipe {
    fn push(&self, bytes: &[u8]) {
        let Printed { stdout, stderr, bytes_dropped } = &mut *self.output.0.printed.lock();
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
