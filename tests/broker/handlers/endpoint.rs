//! An HTTP server on loopback, for handlers to call.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;

use rustls::pki_types::PrivateKeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

#[derive(Clone, Debug)]
pub struct Request {
    pub path: String,
    pub headers: HashMap<String, String>,
    pub body: String,
    /// Counts from zero.
    pub connection: usize,
}

pub struct Endpoint {
    pub port: u16,
    requests: Arc<Mutex<Vec<Request>>>,
}

pub fn response(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\n{headers}content-length: {}\r\n\r\n{body}", body.len())
}

fn read_request(input: &mut impl BufRead, connection: usize) -> Option<Request> {
    let mut lines =
        input.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let path = lines.next()?.split(' ').nth(1)?.to_owned();
    let header =
        |line: String| line.split_once(": ").map(|(name, value)| (name.into(), value.into()));
    let headers: HashMap<String, String> = lines.filter_map(header).collect();
    let mut body = String::new();
    input
        .take(headers.get("content-length").map_or(0, |len| len.parse().unwrap()))
        .read_to_string(&mut body)
        .ok()?;
    Some(Request { path, headers, body, connection })
}

trait Socket: Read + Write {}
impl<T: Read + Write> Socket for T {}

impl Endpoint {
    /// `answer` returns the bytes to send, and runs on a thread for each connection.
    pub fn start(answer: impl Fn(&Request) -> String + Send + Sync + 'static) -> Endpoint {
        Endpoint::serve(None, answer)
    }

    /// The same over TLS, as `localhost`. Also returns its certificate.
    pub fn start_tls(
        answer: impl Fn(&Request) -> String + Send + Sync + 'static,
    ) -> (Endpoint, String) {
        let made = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into());
        #[expect(deprecated, reason = "it is the provider that the broker has")]
        let config =
            ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let config = config.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let config = config.with_single_cert(vec![made.cert.der().clone()], key).unwrap();
        (Endpoint::serve(Some(config.into()), answer), made.cert.pem())
    }

    fn serve(
        tls: Option<Arc<ServerConfig>>,
        answer: impl Fn(&Request) -> String + Send + Sync + 'static,
    ) -> Endpoint {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint =
            Endpoint { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let shared = Arc::new((endpoint.requests.clone(), answer, tls));
        thread::spawn(move || {
            for (connection, socket) in listener.incoming().flatten().enumerate() {
                let shared = shared.clone();
                thread::spawn(move || {
                    let (requests, answer, tls) = &*shared;
                    let mut socket = BufReader::<Box<dyn Socket>>::new(match tls.clone() {
                        Some(tls) => {
                            Box::new(StreamOwned::new(ServerConnection::new(tls).unwrap(), socket))
                        }
                        None => Box::new(socket),
                    });
                    while let Some(request) = read_request(&mut socket, connection) {
                        requests.lock().unwrap().push(request.clone());
                        let _ = socket.get_mut().write_all(answer(&request).as_bytes());
                    }
                });
            }
        });
        endpoint
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}
