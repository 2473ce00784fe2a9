//! One client's connection. Produce requests overlap, so that they can share a sync. Any other waits
//! for those before it, and holds up those after it, as in Kafka.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::{Buf, Bytes};
use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::api::{self, Producing};
use crate::inbox::Inbox;
use crate::session::Session;
use crate::topics::Cluster;
use crate::wire::{Call, Input, Outbox};
use crate::{Address, Server};

/// As in Kafka, unless the largest batch is larger.
const MAX_REQUEST_BYTES: u64 = 100 << 20;
/// Their bytes are bounded by the broker's admission.
const MAX_PRODUCING: usize = 1024;

struct Connection {
    socket: TcpStream,
    inbox: Inbox,
    outbox: Outbox,
    producing: VecDeque<(Call, Producing)>,
    session: Session,
}

pub async fn run(
    socket: TcpStream,
    peer: SocketAddr,
    server: Arc<Server>,
    mut stopping: watch::Receiver<bool>,
) {
    let Ok(mut connection) = Connection::open(socket, peer, server.clone()).await else { return };
    let ended = tokio::select! {
        ended = connection.serve() => ended,
        _ = stopping.changed() => return drop(connection.finish_producing().await),
    };
    if let Some(error) = ended.err().filter(|error| !error.is::<io::Error>()) {
        let (client, cause) = (&connection.session.client_id, format!("{error:#}"));
        tracing::warn!(%peer, ?client, ?cause, "closed a Kafka connection");
        let _ = connection.finish_producing().await;
    }
    drop(connection);
    server.share_sessions.lose(&server.broker, peer).await;
}

impl Connection {
    async fn open(socket: TcpStream, peer: SocketAddr, server: Arc<Server>) -> Result<Connection> {
        socket.set_nodelay(true)?;
        let local = socket.local_addr()?;
        let local = Address { host: local.ip().to_string(), port: local.port() };
        let largest_batch = server.broker.batch_limits().batch_bytes;
        let inbox = Inbox::new(MAX_REQUEST_BYTES.max(largest_batch + (1 << 20)));
        let session = Session {
            cluster: Cluster(server.broker.cluster_id().await?),
            address: server.advertised.clone().unwrap_or(local),
            server,
            peer,
            software: String::new(),
            turned_away: Default::default(),
            version: 0,
            client_id: String::new(),
        };
        let (outbox, producing) = Default::default();
        Ok(Connection { socket, inbox, outbox, producing, session })
    }

    async fn serve(&mut self) -> Result<()> {
        loop {
            while self.oldest_is_done() {
                self.answer_oldest().await?;
            }
            self.outbox.flush(&mut self.socket).await?;

            while self.producing.len() < MAX_PRODUCING
                && let Some(request) = self.inbox.next()?
            {
                self.handle(request).await?;
            }
            let has_room = self.producing.len() < MAX_PRODUCING;
            let oldest = OptionFuture::from(self.producing.front_mut().map(|(_, p)| p.finish()));
            tokio::select! {
                biased;
                Some(()) = oldest => {}
                open = self.inbox.fill(&mut self.socket), if has_room => if !open? {
                    return self.finish_producing().await;
                }
            }
        }
    }

    async fn handle(&mut self, request: Bytes) -> Result<()> {
        let mut start = &request[..];
        let (key, version) = start.try_get_i16().and_then(|key| Ok((key, start.try_get_i16()?)))?;
        let key = ApiKey::try_from(key).ok().with_context(|| format!("there is no API {key}"))?;
        let mut input = Input::new(request);
        let header: RequestHeader = input.decode(key.request_header_version(version))?;
        let call = Call { key, version, correlation_id: header.correlation_id };
        self.session.version = version;
        header.client_id.as_deref().unwrap_or_default().clone_into(&mut self.session.client_id);
        let failed = || format!("cannot answer {key:?} version {version}");

        if key == ApiKey::Produce {
            let producing = api::produce(&mut self.session, input).await.with_context(failed)?;
            self.producing.push_back((call, producing));
            return Ok(());
        }
        self.finish_producing().await?;
        // A long poll ends with its client, so that nothing is leased to one that has gone.
        let gone = async {
            match self.inbox.is_empty() && self.socket.peek(&mut [0]).await? == 0 {
                true => Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
                false => std::future::pending().await,
            }
        };
        let body = tokio::select! {
            biased;
            body = api::answer(&mut self.session, key, input) => body.with_context(failed)?,
            gone = gone => return Ok(gone?),
        };
        self.outbox.push(call, body)?;
        Ok(self.outbox.flush(&mut self.socket).await?)
    }

    fn oldest_is_done(&mut self) -> bool {
        self.producing.front_mut().and_then(|(_, oldest)| oldest.finish().now_or_never()).is_some()
    }

    async fn answer_oldest(&mut self) -> Result<()> {
        let Some((call, producing)) = self.producing.pop_front() else { return Ok(()) };
        producing
            .answer(&self.session, call.version)
            .await?
            .map_or(Ok(()), |body| self.outbox.push(call, body))
    }

    async fn finish_producing(&mut self) -> Result<()> {
        while let Some((_, oldest)) = self.producing.front_mut() {
            oldest.finish().await;
            self.answer_oldest().await?;
        }
        Ok(self.outbox.flush(&mut self.socket).await?)
    }
}
