//! Every durable change, as it is written to the journal.
//!
//! These types are the stored format: variants are encoded by position, so new ones go at the end.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::group::{Change, Committed, Identity};
use crate::routing::{Binding, ExchangeSpec, NamedPolicy, QueueSpec};
use crate::{
    Deployment, HandlerId, Name, Offset, PartitionId, Policy, Sequence, StateWrite, SubscriptionId,
    Timestamp, TopicId, TopicSettings, Waiting,
};

#[derive(Clone, Serialize, Deserialize)]
pub enum Command {
    CreateTopic {
        name: Name,
        partitions: u32,
        settings: TopicSettings,
    },
    AlterTopic {
        name: Name,
        partitions: u32,
        settings: TopicSettings,
        /// Adds partitions even under a handler that has state.
        force: bool,
    },
    DeleteTopic {
        name: Name,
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
        name: Name,
        topics: Vec<String>,
        policy: Policy,
        start: Start,
    },
    AlterSubscription {
        name: Name,
        policy: Policy,
    },
    /// By id, so that a late one cannot hit a new queue of the same name.
    DeleteQueue {
        id: SubscriptionId,
    },
    /// Refused if the queue has had more messages than it had when it was seen to be empty.
    DeleteEmptyQueue {
        id: SubscriptionId,
        appended: u64,
    },
    /// `start` applies to the topics that the handler was not reading yet.
    Deploy {
        name: Name,
        deployment: Box<Deployment>,
        code: Bytes,
        start: Start,
    },
    Rollback {
        name: Name,
    },
    DeleteHandler {
        name: Name,
    },
    Pause {
        name: Name,
        paused: bool,
    },
    Replay {
        name: Name,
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
        yielded: Option<Yield>,
    },
    /// Makes the dead letters at these offsets of the dead-letter topic ready again.
    Redrive {
        name: Name,
        offsets: Range<Offset>,
    },
    PurgeDead {
        name: Name,
        offsets: Range<Offset>,
    },
    /// Given a default queue type, it changes that of a vhost that exists.
    CreateVhost {
        name: Arc<str>,
        default_queue_type: Option<String>,
    },
    DeleteVhost {
        name: Arc<str>,
    },
    /// Like the next, this does nothing if an equivalent one exists.
    DeclareQueue {
        name: Name,
        spec: QueueSpec,
    },
    DeclareExchange {
        name: Name,
        spec: ExchangeSpec,
    },
    DeleteExchange {
        name: Name,
        if_unused: bool,
    },
    Bind {
        vhost: Arc<str>,
        binding: Binding,
    },
    Unbind {
        vhost: Arc<str>,
        binding: Binding,
    },
    /// `None` deletes it.
    SetPolicy {
        name: Name,
        policy: Option<Box<NamedPolicy>>,
    },
    /// Removes the queues and exchanges that were not meant to outlast the broker.
    DropTransient,
    /// Appends a batch of an idempotent producer, unless it is there already.
    AppendOnce {
        partition: PartitionId,
        batch: Batch,
        sequence: Sequence,
    },
    /// Changes nothing. It is answered as `AppendOnce` would be if that batch is there already.
    FindBatch {
        partition: PartitionId,
        count: u32,
        sequence: Sequence,
    },
    /// Does nothing if the cluster has an id.
    NameCluster {
        id: u64,
    },
    ChangeGroup {
        name: Arc<str>,
        change: Box<Change>,
    },
    CommitOffsets {
        group: Arc<str>,
        by: Identity,
        offsets: Vec<(PartitionId, Committed)>,
    },
    ForgetOffsets {
        group: Arc<str>,
        partitions: Vec<PartitionId>,
    },
    /// Refused if it has members.
    DeleteGroup {
        name: Arc<str>,
        if_expired: bool,
    },
    ConfigureGroup {
        name: Arc<str>,
        configs: BTreeMap<String, String>,
    },
    /// Has a share group read these topics too. If the group is new, it gets `policy`.
    Share {
        group: Arc<str>,
        topics: Vec<String>,
        policy: Policy,
        start: Start,
    },
    /// Has a share group with no members start over in some partitions, and forget some topics.
    ResetShare {
        group: Arc<str>,
        offsets: BTreeMap<PartitionId, Offset>,
        forget: Vec<TopicId>,
    },
    /// Removes what was written before a time from one page of a handler's state.
    SweepState {
        handler: HandlerId,
        partition: PartitionId,
        from: u64,
        before: Timestamp,
    },
    /// Changes nothing. Once it is answered, all that was proposed before it has been applied.
    Barrier,
}

/// What the acked calls of a handler emitted and stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Yield {
    pub handler: HandlerId,
    pub emits: Vec<(PartitionId, Batch)>,
    /// Sorted by partition and key.
    pub writes: Arc<[StateWrite]>,
}

/// An encoded record batch. The rules never look inside.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Batch {
    pub count: u32,
    /// Some message in it has a TTL of its own.
    pub expiring: bool,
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
    /// Dead, with copies for wherever the dead-letter exchange routes them.
    Routed(Vec<(PartitionId, Batch)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Done,
    /// The offset given to a batch's first message.
    Appended(Offset),
    /// How many messages the command left to run, redrove or purged.
    Messages(u64),
    /// Where the next page of a sweep starts.
    GoOnFrom(u64),
}

impl Command {
    /// The batch that it appends.
    fn batch(&self) -> Option<&Batch> {
        match self {
            Command::Append { batch, .. } | Command::AppendOnce { batch, .. } => Some(batch),
            _ => None,
        }
    }

    /// That, or those that a handler emitted.
    pub fn batches(&self) -> impl Iterator<Item = &Batch> {
        let emits = match self {
            Command::Settle { yielded: Some(yielded), .. } => &yielded.emits[..],
            _ => &[],
        };
        self.batch().into_iter().chain(emits.iter().map(|(_, batch)| batch))
    }

    /// The bytes of messages, state or code that it carries, which are all that can make it large.
    pub fn payload_bytes(&self) -> u64 {
        match self {
            Command::Deploy { code, .. } => code.len() as u64,
            Command::Settle { outcomes, yielded, .. } => outcomes
                .iter()
                .map(Outcome::letter_bytes)
                .chain(yielded.iter().map(Yield::bytes))
                .sum(),
            other => other.batch().map_or(0, |batch| batch.bytes.len() as u64),
        }
    }
}

impl Yield {
    pub fn bytes(&self) -> u64 {
        let entries = self.writes.iter().flat_map(|write| &write.entry);
        let emits = self.emits.iter().map(|(_, batch)| batch.bytes.len() as u64);
        entries.map(|entry| entry.size()).chain(emits).sum()
    }
}

impl Outcome {
    pub(crate) fn letter_bytes(&self) -> u64 {
        match &self.fate {
            Fate::Dead(Some(letter)) => letter.bytes.len() as u64,
            Fate::Routed(copies) => copies.iter().map(|(_, copy)| copy.bytes.len() as u64).sum(),
            _ => 0,
        }
    }
}

impl Reply {
    pub fn messages(self) -> u64 {
        match self {
            Reply::Messages(count) => count,
            _ => 0,
        }
    }
}
