//! A request's body, which goes on taking what the guest writes after the request has failed. The
//! guest then learns the cause from the response; JavaScript's engine traps on a write that fails.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, SizeHint};
use tokio::runtime::Handle;
use wasmtime_wasi::runtime::poll_noop;
use wasmtime_wasi_http::{Error, WasiBody};

/// `None` once it has ended.
pub struct RequestBody(Option<WasiBody>);

impl RequestBody {
    pub fn new(body: WasiBody) -> RequestBody {
        RequestBody(Some(body).filter(|body| !body.is_end_stream()))
    }
}

impl Body for RequestBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        let Some(body) = &mut self.0 else { return Poll::Ready(None) };
        let frame = ready!(Pin::new(body).poll_frame(cx));
        self.0.take_if(|_| !matches!(frame, Some(Ok(_))));
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), Body::size_hint)
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        let Some(mut body) = self.0.take() else { return };
        let mut drain = Box::pin(async move { while let Some(Ok(_)) = body.frame().await {} });
        if let (None, Ok(runtime)) = (poll_noop(drain.as_mut()), Handle::try_current()) {
            runtime.spawn(drain);
        }
    }
}
