//! The Kafka front end. Where the protocol leaves something open, it does as Apache Kafka 4 does.
//!
//! Each connection is one task, which answers requests in order. [`api`] has a file for each.

mod api;
mod configs;
mod connection;
mod error;
mod inbox;
mod session;
mod share_session;
mod topics;
mod wire;

use std::str::FromStr;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};
use verdict_node::{Broker, Coordinator};
use verdict_runtime::Runtime;

use share_session::ShareSessions;

/// Where clients are told to connect.
#[derive(Clone, Debug)]
pub struct Address {
    host: String,
    port: u16,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Address, Self::Err> {
        let parsed = text.rsplit_once(':').and_then(|(host, port)| {
            let host = host.trim_start_matches('[').trim_end_matches(']');
            let plain = |c: char| c.is_ascii_alphanumeric() || ".-_:".contains(c);
            let port = port.parse().ok().filter(|&port| port > 0)?;
            ((1..=255).contains(&host.len()) && host.chars().all(plain))
                .then(|| Address { host: host.into(), port })
        });
        parsed.ok_or("expected a host and a port, such as localhost:9092")
    }
}

/// What all connections share.
pub struct Server {
    broker: Broker,
    coordinator: Arc<Coordinator>,
    advertised: Option<Address>,
    share_sessions: ShareSessions,
    /// One permit for each core, so that only so many inflated batches are in memory at once.
    inflating: Semaphore,
}

impl Server {
    /// With no advertised address, each client is told the one that it connected to.
    pub fn start(broker: Broker, runtime: Runtime, advertised: Option<Address>) -> Arc<Server> {
        let coordinator = Coordinator::start(broker.clone(), runtime);
        let inflating = Semaphore::new(tokio::runtime::Handle::current().metrics().num_workers());
        let share_sessions = ShareSessions::default();
        Arc::new(Server { broker, coordinator, advertised, share_sessions, inflating })
    }

    /// Serves until `stopping` turns true and every connection has been closed.
    pub async fn serve(self: Arc<Self>, listener: TcpListener, stopping: watch::Receiver<bool>) {
        let run = |socket, peer| connection::run(socket, peer, self.clone(), stopping.clone());
        verdict_node::accept_until(listener, stopping.clone(), run).await;
    }
}
