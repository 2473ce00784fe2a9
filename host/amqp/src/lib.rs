//! The AMQP 0-9-1 front end. Where the specification and RabbitMQ differ, it does as RabbitMQ does.
//!
//! Each connection has a task that reads and acts, and one that writes. Deliveries come from the
//! broker's pump for each queue, straight into the connection's [`outlet`].

mod channel;
mod connection;
mod error;
mod flow;
mod frame;
mod handshake;
mod leftovers;
mod method;
mod methods;
mod outlet;
mod reply;
mod reply_to;
mod session;
mod sink;
mod unacked;

use std::time::Duration;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use verdict_node::Broker;

/// The wait after a failed accept, which usually means that file handles have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves until `stopping` turns true and every connection has been closed.
pub async fn serve(listener: TcpListener, broker: Broker, mut stopping: watch::Receiver<bool>) {
    let (mut connections, addresses) = (JoinSet::new(), reply_to::Addresses::default());
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
            _ = stopping.changed() => break,
        };
        match accepted {
            Ok((socket, peer)) => {
                let (broker, addresses, stopping) =
                    (broker.clone(), addresses.clone(), stopping.clone());
                connections.spawn(connection::run(socket, peer, broker, addresses, stopping));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept an AMQP connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    connections.join_all().await;
}
