//! Outgoing `wasi:http` requests, to granted hosts only. Redirects are the guest's to follow, so
//! each step of one is checked like any other request.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use http::uri::{Scheme, Uri};
use http::{Method, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use verdict_node::rules::Reach;
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpHooks};

use super::Output;
use crate::outbound::{Failure, Outbound};
use crate::terms::Terms;

/// The requests and unread responses that one instance may have.
const MAX_OPEN: usize = 128;

type Done = Box<dyn Future<Output = Result<(), Error>> + Send>;

#[derive(Default)]
pub struct Caller {
    pub permit: Option<(Arc<Terms>, Arc<Outbound>)>,
    output: Output,
    /// Each open request holds a copy.
    open: Arc<()>,
}

impl Caller {
    pub fn new(output: Output) -> Caller {
        Caller { output, ..Caller::default() }
    }

    /// A language that collects its garbage late may be leaving responses open.
    pub fn nears_limit(&self) -> bool {
        Arc::strong_count(&self.open) > MAX_OPEN / 8
    }

    fn allow(&self, method: &Method, uri: &Uri) -> Result<(Arc<Outbound>, Reach), Failure> {
        let usual_port = if uri.scheme() == Some(&Scheme::HTTP) { 80 } else { 443 };
        let (host, port) = (uri.host().unwrap_or_default(), uri.port_u16().unwrap_or(usual_port));
        // What the grant is checked against must be all that says where the request goes.
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        if method == Method::CONNECT || ![host, &format!("{host}:{port}")].contains(&authority) {
            return Err(Failure::new(
                Error::HttpRequestDenied,
                "a request cannot be a CONNECT, or have more than a host and a port before its path",
            ));
        }
        if Arc::strong_count(&self.open) > MAX_OPEN {
            let why = format!("an instance can have at most {MAX_OPEN} requests open");
            return Err(Failure::new(Error::ConnectionLimitReached, why));
        }
        let allowed = self.permit.as_ref().and_then(|(terms, outbound)| {
            Some((outbound.clone(), terms.grants.reach(host, port)?))
        });
        allowed.ok_or_else(|| {
            let why =
                format!("this handler may not call {host}:{port}; deploy it with --allow-http");
            Failure::new(Error::HttpRequestDenied, why)
        })
    }
}

impl WasiHttpHooks for Caller {
    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Done,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, Done), Error>> + Send> {
        let allowed = self.allow(request.method(), request.uri());
        let (output, open, options) =
            (self.output.clone(), self.open.clone(), options.unwrap_or_default());
        Box::new(async move {
            let sent = async {
                let (outbound, reach) = allowed?;
                outbound.send(request, reach, &options).await
            };
            let response = sent.await.map_err(|Failure { code, why }| {
                output.refuse(why);
                code
            })?;
            let response =
                response.map(|body| for_guest(body, options.between_bytes_timeout, open));
            Ok((response, Box::new(async { Ok(()) }) as Done))
        })
    }
}

fn for_guest(body: Incoming, patience: Option<Duration>, open: Arc<()>) -> WasiBody {
    let frames = stream::try_unfold((body, open), move |(mut body, open)| async move {
        let frame = match patience {
            Some(time) => tokio::time::timeout(time, body.frame())
                .await
                .map_err(|_| Error::ConnectionReadTimeout)?,
            None => body.frame().await,
        };
        let frame = frame.transpose().map_err(|_| Error::HttpResponseIncomplete)?;
        Ok(frame.map(|frame| (frame, (body, open))))
    });
    StreamBody::new(futures_util::StreamExt::fuse(frames)).boxed_unsync()
}
