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

use tokio::net::TcpListener;
use tokio::sync::watch;
use verdict_node::Broker;

/// Serves until `stopping` turns true and every connection has been closed.
pub async fn serve(listener: TcpListener, broker: Broker, stopping: watch::Receiver<bool>) {
    let addresses = reply_to::Addresses::default();
    let (open, max_unread) = (addresses.clone(), session::max_unread_bytes(&broker));
    broker.send_replies_with(move |vhost, reply| _ = open.deliver(vhost, reply, max_unread));
    let run = |socket, peer| {
        connection::run(socket, peer, broker.clone(), addresses.clone(), stopping.clone())
    };
    verdict_node::accept_until(listener, stopping.clone(), run).await;
}
