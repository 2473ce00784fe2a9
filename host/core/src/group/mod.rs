//! Kafka's groups: who is in one, who has which partition, and how far it has read.
//!
//! A [`Group`] is what the journal determines. While it has members, the leader runs a [`Live`]
//! copy, and journals each [`Change`] before any member hears of it. So a restart disturbs no one.

mod assigned;
mod classic;
mod live;
mod pattern;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use assigned::{Beat, Heartbeat, PlanWanted, TopicShape, Topics};
pub use classic::{Join, Joined, Share, Sync, Synced};
pub use live::{Answer, Live, Request};
pub use pattern::Pattern;

use crate::error::require;
use crate::{PartitionId, Timestamp};

/// A group that has had no member and no commit for this long is deleted, with its offsets.
pub const KEPT_FOR: Duration = Duration::from_secs(7 * 24 * 60 * 60);

const MAX_NAME_BYTES: usize = 1024;

pub type MemberId = Arc<str>;

pub fn check_name(name: &str) -> crate::Result<()> {
    let fits = (1..=MAX_NAME_BYTES).contains(&name.len());
    require!(fits, "a group's name must have 1 to {MAX_NAME_BYTES} bytes");
    Ok(())
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Group {
    pub head: Head,
    pub members: BTreeMap<MemberId, Member>,
    pub offsets: BTreeMap<PartitionId, Committed>,
    pub last_used: Timestamp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    /// One of the members makes the plan.
    #[default]
    Classic,
    /// KIP-848: one of the broker's assignors does.
    Consumer,
    /// KIP-932: all read every partition, through the subscription of the group's name.
    Share,
}

/// These have the names that Kafka gives them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Empty,
    PreparingRebalance,
    CompletingRebalance,
    Assigning,
    Reconciling,
    Stable,
}

/// What holds for a group as a whole.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub protocol: Protocol,
    /// What its members do, such as `consumer` or `connect`.
    pub purpose: String,
    pub assignor: String,
    /// What the broker's assignor did wrong at the last rebalance.
    pub assignor_fault: Option<String>,
    /// Counts its rebalances. The classic protocol calls it the generation.
    pub epoch: i32,
    /// The epoch that the members' targets were planned for.
    pub plan_epoch: i32,
    /// A hash of what the broker's plan depends on.
    fingerprint: u64,
    /// In the classic protocol.
    phase: Phase,
    leader: MemberId,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub client: Client,
    pub topics: BTreeSet<Arc<str>>,
    pub assigned: BTreeSet<PartitionId>,
    pub classic: ClassicTerms,
    pub planned: PlannedTerms,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Client {
    pub id: String,
    pub host: String,
    pub rack: Option<String>,
    /// Makes it a static member, whose place is kept while it restarts.
    pub instance: Option<Arc<str>>,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
}

/// In the classic protocol, what members tell each other through the broker.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ClassicTerms {
    /// The assignors that it knows, best first, each with what the leader is to be told.
    pub offers: Vec<(String, Bytes)>,
    pub assignment: Bytes,
}

/// A member's part in the broker's plan.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PlannedTerms {
    pub named_topics: BTreeSet<Arc<str>>,
    pub pattern: Option<String>,
    pub assignor: Option<String>,
    pub epoch: i32,
    previous_epoch: i32,
    pub target: BTreeSet<PartitionId>,
    /// It has been told to give these up, and has not yet said that it has.
    revoking: BTreeSet<PartitionId>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Committed {
    /// The next message to read. A client may commit any number.
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: String,
}

/// Who a request says that it is from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub member: MemberId,
    pub instance: Option<Arc<str>>,
    /// Negative for a client that is no member, such as an operator's tool.
    pub epoch: i32,
}

/// A group's new head, and the members that changed. `None` has left.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    pub(crate) head: Head,
    pub(crate) members: Vec<(MemberId, Option<Member>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the group has no such member")]
    UnknownMember,
    #[error("join again under the member id {0}")]
    JoinAs(MemberId),
    #[error("another consumer has joined under this instance id")]
    InstanceTakenOver,
    #[error("another consumer is still using this instance id")]
    InstanceInUse,
    #[error("the group has moved on to another generation")]
    OldGeneration,
    /// It may try again after its next heartbeat.
    #[error("the member's epoch is not its latest")]
    StaleEpoch,
    /// It has to give up its partitions and join again.
    #[error("the member's epoch is not one that it can have")]
    Fenced,
    #[error("the group is rebalancing")]
    Rebalancing,
    #[error("the group's members share no assignor with this one, or have another purpose")]
    NothingInCommon,
    #[error("the group is in use with the {0} protocol")]
    OtherProtocol(Protocol),
    #[error("the group has members; stop them first")]
    NotEmpty,
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Protocol::Classic => "classic",
            Protocol::Consumer => "consumer",
            Protocol::Share => "share",
        })
    }
}

impl Member {
    /// The partitions that it may still be reading.
    pub fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.iter().chain(&self.planned.revoking)
    }

    fn is_reconciled(&self, head: &Head) -> bool {
        let PlannedTerms { epoch, target, revoking, .. } = &self.planned;
        *epoch == head.plan_epoch && revoking.is_empty() && *target == self.assigned
    }
}

impl Group {
    pub fn phase(&self) -> Phase {
        let Group { head, members, .. } = self;
        match head.protocol {
            _ if members.is_empty() => Phase::Empty,
            Protocol::Classic => head.phase,
            Protocol::Share => Phase::Stable,
            Protocol::Consumer if head.plan_epoch < head.epoch => Phase::Assigning,
            Protocol::Consumer if members.values().all(|m| m.is_reconciled(head)) => Phase::Stable,
            Protocol::Consumer => Phase::Reconciling,
        }
    }

    /// When it will be deleted, unless it is used first.
    pub fn expires(&self) -> Option<Timestamp> {
        let idle = self.members.is_empty() && self.head.protocol != Protocol::Share;
        idle.then(|| self.last_used + KEPT_FOR)
    }

    fn with_instance(&self, instance: &str) -> Option<&MemberId> {
        let mut members = self.members.iter();
        members.find(|(_, m)| m.client.instance.as_deref() == Some(instance)).map(|(id, _)| id)
    }

    fn member(&self, who: &Identity) -> Result<&Member, Refusal> {
        let member = self.members.get(&who.member);
        match (member, &who.instance) {
            (Some(member), None) => Ok(member),
            (Some(member), instance) if *instance == member.client.instance => Ok(member),
            (_, Some(instance)) if self.with_instance(instance).is_some() => {
                Err(Refusal::InstanceTakenOver)
            }
            _ => Err(Refusal::UnknownMember),
        }
    }

    /// Whether `who` may commit offsets for these partitions.
    pub(crate) fn check_commit(
        &self,
        who: &Identity,
        mut partitions: impl Iterator<Item = PartitionId>,
    ) -> Result<(), Refusal> {
        let Head { protocol, epoch, phase, .. } = self.head;
        if protocol == Protocol::Share {
            return Err(Refusal::OtherProtocol(protocol));
        }
        if who.epoch < 0 && self.members.is_empty() {
            return Ok(());
        }
        let member = self.member(who)?;
        let held = |id| member.assigned.contains(&id) || member.planned.revoking.contains(&id);
        match protocol {
            Protocol::Classic if who.epoch != epoch => Err(Refusal::OldGeneration),
            Protocol::Classic if phase == Phase::CompletingRebalance => Err(Refusal::Rebalancing),
            Protocol::Classic => Ok(()),
            _ if who.epoch == member.planned.epoch => Ok(()),
            // The commit crossed the answer that brought it its new epoch.
            _ if who.epoch == member.planned.previous_epoch && partitions.all(held) => Ok(()),
            _ => Err(Refusal::StaleEpoch),
        }
    }

    pub(crate) fn apply(&mut self, Change { head, members }: Change) {
        self.head = head;
        for (id, member) in members {
            match member {
                Some(member) => self.members.insert(id, member),
                None => self.members.remove(&id),
            };
        }
    }
}
