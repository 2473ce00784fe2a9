//! What a user deploys as a handler: code, where its messages come from, and its options.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::{Grants, Order, Policy, Result};

const MAX_STREAMS: u32 = 1024;
const MAX_CONCURRENCY: u32 = 1024;
const HTTP_CONCURRENCY: u32 = 32;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    pub plugin: Plugin,
    pub source: Source,
    /// A handler on a queue brings only its retry rules; the rest belongs to the queue.
    pub policy: Policy,
    /// By default, one per core and at most one per partition.
    pub streams: Option<u32>,
    /// How many calls one stream may have waiting.
    pub concurrency: Option<u32>,
    /// Calls a second, over all its streams.
    pub rate: Option<f64>,
    pub assignor: String,
    pub timeout: Option<Duration>,
    pub memory_bytes: u64,
    pub grants: Grants,
    /// For each partition.
    pub state_bytes: u64,
    pub state_ttl: Option<Duration>,
    /// These may be secrets, which is why this type is not `Debug`.
    pub env: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plugin {
    /// The file or bundled name that it was deployed from.
    pub name: String,
    /// The SHA-256 of its bytes, in hex.
    pub hash: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Source {
    /// The handler has a subscription of its own, and an assignor shares out the partitions.
    Topics(Vec<TopicStreams>),
    /// The handler competes with the queue's other consumers.
    Queue(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TopicStreams {
    pub topic: String,
    /// Streams kept for this topic alone.
    pub streams: Option<u32>,
}

impl Deployment {
    /// A deployment with every option at its default.
    pub fn new(plugin: Plugin, source: Source) -> Deployment {
        Deployment {
            plugin,
            source,
            policy: Policy::new(Order::Partition),
            streams: None,
            concurrency: None,
            rate: None,
            assignor: "sticky".into(),
            timeout: Some(Duration::from_secs(30)),
            memory_bytes: 256 << 20,
            grants: Grants::default(),
            state_bytes: 1 << 30,
            state_ttl: None,
            env: BTreeMap::new(),
        }
    }

    /// The topics that it names; none if it runs on a queue.
    pub fn topics(&self) -> &[TopicStreams] {
        match &self.source {
            Source::Topics(topics) => topics,
            Source::Queue(_) => &[],
        }
    }

    pub fn may_call_http(&self) -> bool {
        !self.grants.http.is_empty()
    }

    pub fn concurrency(&self) -> u32 {
        self.concurrency.unwrap_or(if self.may_call_http() { HTTP_CONCURRENCY } else { 1 })
    }

    pub fn check(&self) -> Result<()> {
        self.policy.check()?;
        self.grants.check()?;
        require!(
            self.env.keys().all(|name| !name.is_empty() && !name.contains(['=', '\0'])),
            "a variable needs a name, with no = in it"
        );
        require!(
            (1..=MAX_CONCURRENCY).contains(&self.concurrency()),
            "concurrency must be from 1 to {MAX_CONCURRENCY}"
        );
        require!(
            self.rate.is_none_or(|rate| (1e-6..=1e9).contains(&rate)),
            "a rate must be from 0.000001 to a billion calls a second; \"none\" lifts it"
        );
        require!(
            self.state_ttl != Some(Duration::ZERO),
            "a state TTL must be more than zero; \"none\" lifts it"
        );
        require!(self.source != Source::Topics(Vec::new()), "a handler needs a topic or a queue");
        let twice = self.topics().iter().map(|t| &t.topic).duplicates().next();
        require!(twice.is_none(), "the topic {:?} is named twice", twice.map_or("", |t| t));
        let streams = || self.topics().iter().filter_map(|t| t.streams).chain(self.streams);
        require!(
            streams().all(|n| n > 0) && streams().fold(0, u32::saturating_add) <= MAX_STREAMS,
            "a handler can have 1 to {MAX_STREAMS} streams"
        );
        require!(
            self.timeout != Some(Duration::ZERO),
            "a timeout must be more than zero; \"none\" lifts it"
        );
        Ok(())
    }
}
