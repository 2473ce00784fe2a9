//! Accepting connections, for any front end.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;

/// The wait after a failed accept, which usually means that file handles have run out.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Runs each connection as a task until `stopping` turns true, and then waits for them to end.
pub async fn accept_until<F: Future<Output = ()> + Send + 'static>(
    listener: TcpListener,
    mut stopping: watch::Receiver<bool>,
    run: impl Fn(TcpStream, SocketAddr) -> F,
) {
    let mut connections = JoinSet::new();
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            Some(_) = connections.join_next() => continue,
            _ = stopping.changed() => break,
        };
        match accepted {
            Ok((socket, peer)) => _ = connections.spawn(run(socket, peer)),
            Err(error) => {
                tracing::warn!(%error, address = ?listener.local_addr(), "cannot accept a connection");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    connections.join_all().await;
}
