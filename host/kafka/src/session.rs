//! What the handlers know of a connection, and of the request that they are answering.

use std::net::SocketAddr;
use std::sync::Arc;

use kafka_protocol::messages::BrokerId;
use kafka_protocol::protocol::StrBytes;
use verdict_node::Broker;
use verdict_node::rules::group::{self, Answer, Client, Request};

use crate::api::Turned;
use crate::error::{Code, Failure, Result};
use crate::topics::Cluster;
use crate::{Address, Server};

pub const NODE_ID: BrokerId = BrokerId(1);
/// Leadership never changes hands.
pub const LEADER_EPOCH: i32 = 0;

pub struct Session {
    pub server: Arc<Server>,
    pub cluster: Cluster,
    pub peer: SocketAddr,
    pub address: Address,
    /// The library that the client says it uses.
    pub software: String,
    pub turned_away: Turned,
    /// Of the present request.
    pub version: i16,
    pub client_id: String,
}

pub fn text(text: impl ToString) -> StrBytes {
    text.to_string().into()
}

pub fn check_group_name(name: &str) -> Result<()> {
    group::check_name(name).map_err(|error| Failure::new(Code::InvalidGroupId, error))
}

impl Session {
    pub fn broker(&self) -> &Broker {
        &self.server.broker
    }

    pub fn host(&self) -> StrBytes {
        text(&self.address.host)
    }

    pub fn port(&self) -> i32 {
        self.address.port.into()
    }

    /// This client, as far as the connection tells.
    pub fn client(&self) -> Client {
        Client { id: self.client_id.clone(), host: self.peer.ip().to_string(), ..Client::default() }
    }

    pub async fn ask(&self, group: &str, request: Request) -> Result<Answer> {
        check_group_name(group)?;
        self.server.coordinator.ask(group, request).await.map_err(Failure::of_group)
    }
}
