//! The HTTP client behind every handler's requests. It keeps connections open for the next call.

mod addresses;
mod body;
mod connector;

use std::error::Error as _;
use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::capture_connection;
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use itertools::Itertools;
use rustls::{ClientConfig, RootCertStore};
use tokio::time::{sleep, timeout};
use verdict_node::rules::Reach;
use wasmtime_wasi_http::{Error, RequestOptions};

use addresses::Unusable;
pub use body::RequestBody;
use connector::Connector;

const IDLE_TIME: Duration = Duration::from_secs(15);
/// For each connection. A response's headers must fit.
const BUFFER_BYTES: usize = 64 << 10;

type Pool = Client<HttpsConnector<Connector>, RequestBody>;

/// One pool for each reach, so that a connection made under one grant never serves the other.
/// They are made when first needed, since that reads the system's certificates.
#[derive(Default)]
pub struct Outbound(OnceLock<[Pool; 2]>);

/// What the guest is told, and what its log says.
pub struct Failure {
    pub code: Error,
    pub why: String,
}

impl Failure {
    pub fn new(code: Error, why: impl Into<String>) -> Failure {
        Failure { code, why: why.into() }
    }
}

fn pools() -> [Pool; 2] {
    let mut roots = RootCertStore::empty();
    if roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs).0 == 0 {
        tracing::warn!(
            "handlers cannot use HTTPS: found no certificates; SSL_CERT_FILE can name some"
        );
    }
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but is quick to build")]
    let tls = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().expect("ring has the usual versions");
    let tls = tls.with_root_certificates(roots).with_no_client_auth();
    [Reach::Public, Reach::Any].map(|reach| {
        let https = HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http();
        let mut client = Client::builder(TokioExecutor::new());
        client
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_TIME)
            .http1_max_buf_size(BUFFER_BYTES);
        client.build(https.enable_http1().wrap_connector(Connector(reach)))
    })
}

impl Outbound {
    /// Does the slow part of the first request now.
    pub fn prepare(&self) {
        self.0.get_or_init(pools);
    }

    pub async fn send(
        &self,
        mut request: Request<RequestBody>,
        reach: Reach,
        options: &RequestOptions,
    ) -> Result<Response<Incoming>, Failure> {
        let [public, any] = self.0.get_or_init(pools);
        let authority = request.uri().authority().cloned();
        let failed = |code, why: &str| {
            Failure::new(
                code,
                format!(
                    "a request to {} failed: {why}",
                    authority.as_ref().map_or("", |a| a.as_str())
                ),
            )
        };
        let limits = (options.connect_timeout, options.first_byte_timeout);
        let connection = (limits != (None, None)).then(|| capture_connection(&mut request));
        let too_late = async {
            let mut connection = connection?;
            let connected = async { _ = connection.wait_for_connection_metadata().await };
            if timeout(limits.0.unwrap_or(Duration::MAX), connected).await.is_err() {
                return Some(Error::ConnectionTimeout);
            }
            sleep(limits.1?).await;
            Some(Error::ConnectionReadTimeout)
        };
        tokio::select! {
            biased;
            response = if reach == Reach::Any { any } else { public }.request(request) => {
                response.map_err(|error| failed(code_of(&error), &causes(&error).last().map(ToString::to_string).unwrap_or_default()))
            }
            Some(code) = too_late => Err(failed(code, "it ran past the time-out that the handler set")),
        }
    }
}

/// An I/O error does not count what it wraps as its source.
fn causes(error: &legacy::Error) -> Vec<&(dyn std::error::Error + 'static)> {
    std::iter::successors(error.source().or(Some(error)), |&cause| {
        match cause.downcast_ref::<io::Error>() {
            Some(error) => Some(error.get_ref()?),
            None => cause.source(),
        }
    })
    .collect_vec()
}

fn code_of(error: &legacy::Error) -> Error {
    let known = causes(error).into_iter().rev().find_map(|cause| {
        let kind = cause.downcast_ref::<io::Error>().map(io::Error::kind);
        let garbled = cause.downcast_ref::<hyper::Error>().is_some_and(hyper::Error::is_parse);
        Some(match (cause.downcast_ref(), cause.downcast_ref(), kind) {
            (Some(Unusable::Private(_)), ..) => Error::DestinationIpProhibited,
            (Some(Unusable::Unknown(_)), ..) => Error::DestinationNotFound,
            (_, Some(rustls::Error::InvalidCertificate(_)), _) => Error::TlsCertificateError,
            (_, Some(_), _) => Error::TlsProtocolError,
            (.., Some(io::ErrorKind::ConnectionRefused)) => Error::ConnectionRefused,
            (.., Some(io::ErrorKind::TimedOut)) => Error::ConnectionTimeout,
            _ if garbled => Error::HttpProtocolError,
            _ => return None,
        })
    });
    known.unwrap_or(if error.is_connect() {
        Error::DestinationUnavailable
    } else {
        Error::ConnectionTerminated
    })
}
