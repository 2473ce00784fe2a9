//! Opening connections for handlers, which together get at most half of the process's file handles.

use std::io;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use http::Uri;
use hyper_util::client::legacy::connect::dns::Name;
use hyper_util::client::legacy::connect::{Connected, Connection, HttpConnector};
use hyper_util::rt::TokioIo;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, SemaphorePermit};
use tower::{BoxError, Service, ServiceExt, service_fn};
use verdict_node::rules::Reach;

use super::addresses;

static HANDLES: LazyLock<Semaphore> = LazyLock::new(|| {
    let handles = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    Semaphore::new((handles / 2).min(1 << 16) as usize)
});

#[derive(Clone, Copy)]
pub struct Connector(pub Reach);

pub struct Socket {
    stream: TcpStream,
    _handle: SemaphorePermit<'static>,
}

impl Service<Uri> for Connector {
    type Response = TokioIo<Socket>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let Connector(reach) = *self;
        Box::pin(async move {
            // An address in the URL is dialled with no look-up.
            if let Ok(address) = uri.host().unwrap_or_default().trim_matches(['[', ']']).parse() {
                addresses::check(address, reach)?;
            }
            let _handle = HANDLES.acquire().await?;
            let resolve = move |name: Name| async move {
                addresses::resolve(name.as_str(), reach).await.map(Vec::into_iter)
            };
            let mut dialler = HttpConnector::new_with_resolver(service_fn(resolve));
            dialler.enforce_http(false);
            dialler.set_nodelay(true);
            Ok(TokioIo::new(Socket { stream: dialler.oneshot(uri).await?.into_inner(), _handle }))
        })
    }
}

impl Connection for Socket {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

type Io<T> = Poll<io::Result<T>>;

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Io<()> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Io<usize> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Io<()> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Io<()> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
