//! What a user deploys as a handler: code, where its messages come from, and its options.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::{Order, Policy, Result};

const MAX_STREAMS: u32 = 1024;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    pub plugin: Plugin,
    pub source: Source,
    /// A handler on a queue brings only its retry rules; the rest belongs to the queue.
    pub policy: Policy,
    /// By default, one per core and at most one per partition.
    pub streams: Option<u32>,
    pub assignor: String,
    pub timeout: Option<Duration>,
    pub memory_bytes: u64,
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
            assignor: "sticky".into(),
            timeout: Some(Duration::from_secs(30)),
            memory_bytes: 256 << 20,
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

    pub fn check(&self) -> Result<()> {
        self.policy.check()?;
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
