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
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi_http::p2::bindings::http::types::{self, HostOutgoingRequest};
use wasmtime_wasi_http::{
    Error, FieldMap, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks,
    WasiHttpView,
};

use super::{Guest, Output};
use crate::outbound::{Failure, Outbound, RequestBody};
use crate::terms::Terms;

/// The requests and unread responses that one instance may have.
const MAX_OPEN: usize = 128;

/// What a guest can make the host keep in one resource. With a path and an authority, of 64 KiB
/// each at most, that comes to `RESOURCE_BYTES`.
const MAX_METHOD_BYTES: usize = 64;
const MAX_HEADER_BYTES: usize = 64 << 10;
const BODY_CHUNK_BYTES: usize = 16 << 10;
/// With room for several, a small body is written with no wait for the connection.
const BODY_CHUNKS: usize = 3;
const RESOURCE_BYTES: u64 = 256 << 10;
/// Any more requests, headers and bodies than so many count against its memory.
const FREE_RESOURCES: usize = 64;
/// Of any kind, once a call is over.
const MAX_LEFT_OVER: usize = 256;

type Done = Box<dyn Future<Output = Result<(), Error>> + Send>;

#[derive(Default)]
pub struct Caller {
    pub permit: Option<(Arc<Terms>, Arc<Outbound>)>,
    output: Output,
    /// Each open request holds a copy.
    open: Arc<()>,
    is_crowded: bool,
}

impl Caller {
    pub fn new(output: Output) -> Caller {
        Caller { output, ..Caller::default() }
    }

    /// A language that collects its garbage late may be leaving requests and responses open.
    pub fn nears_limit(&self) -> bool {
        self.is_crowded || Arc::strong_count(&self.open) > MAX_OPEN / 8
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

pub fn context() -> WasiHttpCtx {
    let mut context = WasiHttpCtx::new();
    context.set_field_size_limit(MAX_HEADER_BYTES);
    context
}

impl WasiHttpView for Guest {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        let (mut all, mut heavy) = (0, 0_usize);
        for resource in self.resources.iter_mut() {
            all += 1;
            heavy += usize::from(
                resource.is::<FieldMap>()
                    || resource.is::<types::OutgoingRequest>()
                    || resource.is::<types::OutgoingBody>(),
            );
        }
        self.caller.is_crowded = all > MAX_LEFT_OVER || heavy > FREE_RESOURCES * 3 / 4;
        let charged = heavy.saturating_sub(FREE_RESOURCES) as u64;
        if self.memory.hold_in_host(charged * RESOURCE_BYTES).is_err() {
            // This cannot fail, but adding another resource can.
            self.resources.set_max_capacity(0);
        }
        WasiHttpCtxView { ctx: &mut self.http, table: &mut self.resources, hooks: &mut self.caller }
    }
}

/// Call this on a linker that allows shadowing.
pub fn add_to_linker(linker: &mut Linker<Guest>) -> wasmtime::Result<()> {
    wasmtime_wasi_http::p2::add_only_http_to_linker_sync(linker)?;
    // Wasmtime's own keeps a method of any length.
    linker.instance("wasi:http/types@0.2.12")?.func_wrap(
        "[method]outgoing-request.set-method",
        |mut store, (request, method): (Resource<types::OutgoingRequest>, types::Method)| {
            match &method {
                types::Method::Other(name) if name.len() > MAX_METHOD_BYTES => Ok((Err(()),)),
                _ => Ok((store.data_mut().http().set_method(request, method)?,)),
            }
        },
    )
}

impl WasiHttpHooks for Caller {
    fn p2_outgoing_body_buffer_chunks(&mut self) -> usize {
        BODY_CHUNKS
    }

    fn p2_outgoing_body_chunk_size(&mut self) -> usize {
        BODY_CHUNK_BYTES
    }

    fn send_request(
        &mut self,
        request: Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Done,
    ) -> Box<dyn Future<Output = Result<(Response<WasiBody>, Done), Error>> + Send> {
        let allowed = self.allow(request.method(), request.uri());
        let request = request.map(RequestBody::new);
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
