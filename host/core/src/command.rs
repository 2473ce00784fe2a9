//! Every durable change, as it is written to the journal.
//!
//! These types are the stored format: variants are encoded by position, so new ones go at the end.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Deployment, Offset, PartitionId, Policy, SubscriptionId, TopicSettings, Waiting};

#[derive(Clone, Serialize, Deserialize)]
pub enum Command {
    CreateTopic {
        name: String,
        partitions: u32,
        settings: TopicSettings,
    },
    AlterTopic {
        name: String,
        partitions: u32,
        settings: TopicSettings,
    },
    DeleteTopic {
        name: String,
    },
    Append {
        partition: PartitionId,
        batch: Batch,
    },
    /// Drops the messages before `start`, or as many of them as nothing holds back.
    Trim {
        partition: PartitionId,
        start: Offset,
    },
    /// With no topics, the queue gets one of its own.
    CreateQueue {
        name: String,
        topics: Vec<String>,
        policy: Policy,
        start: Start,
    },
    AlterSubscription {
        name: String,
        policy: Policy,
    },
    DeleteQueue {
        name: String,
    },
    /// `start` applies to the topics that the handler was not reading yet.
    Deploy {
        name: String,
        deployment: Box<Deployment>,
        code: Bytes,
        start: Start,
    },
    Rollback {
        name: String,
    },
    DeleteHandler {
        name: String,
    },
    Pause {
        name: String,
        paused: bool,
    },
    Replay {
        name: String,
        start: Start,
    },
    /// Gives partitions to new owners, each in a new epoch.
    Assign {
        subscription: SubscriptionId,
        owners: Vec<(PartitionId, String)>,
    },
    /// Takes effect only in its own epoch, and only as the next of that epoch's sequence.
    Settle {
        subscription: SubscriptionId,
        partition: PartitionId,
        epoch: u64,
        sequence: u64,
        outcomes: Vec<Outcome>,
    },
    /// Makes the dead letters at these offsets of the dead-letter topic ready again.
    Redrive {
        name: String,
        offsets: Range<Offset>,
    },
    PurgeDead {
        name: String,
        offsets: Range<Offset>,
    },
}

/// An encoded record batch. The rules need only its count.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub count: u32,
    pub bytes: Bytes,
}

/// Where a subscription starts reading.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Start {
    Earliest,
    Latest,
    /// Partitions that are not named start at their earliest.
    At(BTreeMap<PartitionId, Offset>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Outcome {
    /// One offset, unless the fate is `Acked` or `Dropped`.
    pub offsets: Range<Offset>,
    pub fate: Fate,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Fate {
    Acked,
    /// By a TTL, a length limit or a purge.
    Dropped,
    /// With the copy for the dead-letter topic, unless it is discarded.
    Dead(Option<Batch>),
    Wait(Waiting),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Done,
    /// The offset given to a batch's first message.
    Appended(Offset),
    /// How many messages the command left to run, redrove or purged.
    Messages(u64),
}

impl Command {
    /// The bytes of messages or code that it carries, which are all that can make it large.
    pub fn payload_bytes(&self) -> u64 {
        match self {
            Command::Append { batch, .. } => batch.bytes.len() as u64,
            Command::Deploy { code, .. } => code.len() as u64,
            Command::Settle { outcomes, .. } => outcomes.iter().map(Outcome::letter_bytes).sum(),
            _ => 0,
        }
    }
}

impl Outcome {
    pub(crate) fn letter_bytes(&self) -> u64 {
        if let Fate::Dead(Some(letter)) = &self.fate { letter.bytes.len() as u64 } else { 0 }
    }
}

impl Reply {
    pub fn messages(self) -> u64 {
        match self {
            Reply::Messages(count) => count,
            Reply::Done | Reply::Appended(_) => 0,
        }
    }
}
