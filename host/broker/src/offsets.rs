//! Offsets as Kafka's clients use them: found by timestamp, committed by groups, and deleted up to.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use verdict_core::group::{Committed, Identity, Protocol, Refusal};
use verdict_core::{Command, Error, Name, Offset, PartitionId, Start, State};

use crate::retention::retry_if_gone;
use crate::shared::Shared;
use crate::{Broker, Position, Result};

/// Where an operator wants a group to go on from.
pub enum Reset {
    To(Position),
    /// Or the nearest that the partition holds.
    ToOffset(Offset),
}

fn extent(state: &State, id: PartitionId) -> verdict_core::Result<Range<Offset>> {
    let log = state.partitions.get(&id).ok_or(Error::Stale("the topic was deleted"))?;
    Ok(log.start..log.end)
}

impl Broker {
    /// The offsets that a partition holds.
    pub fn extent(&self, partition: PartitionId) -> Result<Range<Offset>> {
        self.shared.read(|state, _| extent(state, partition))
    }

    /// The first message whose own timestamp is `time_ms` or later, and that timestamp.
    /// With no time, it is the first of those that have the latest.
    pub async fn find_by_timestamp(
        &self,
        partition: PartitionId,
        time_ms: Option<i64>,
    ) -> Result<Option<(Offset, i64)>> {
        let find = move |shared: &Shared| {
            let stored = shared.read(|state, _| extent(state, partition))?;
            let latest = || shared.logs.max_timestamp_ms(partition, stored.clone());
            Ok(shared.logs.first_stamped(
                partition,
                stored.clone(),
                time_ms.map_or_else(latest, Ok)?,
            )?)
        };
        self.blocking(move |shared| retry_if_gone(|| find(shared))).await
    }

    /// Drops the messages before `start`, unless a subscription has yet to settle one of them.
    pub async fn delete_before(&self, partition: PartitionId, start: Offset) -> Result<()> {
        self.shared.read(|state, tables| {
            extent(state, partition)?;
            let needed = state.partitions[&partition].first_needed(tables)?;
            let held =
                || Error::Conflict(format!("the message at offset {needed} is not yet settled"));
            if needed < start { Err(held()) } else { Ok(()) }
        })?;
        self.commit(Command::Trim { partition, start }).await.map(drop)
    }

    /// Where a stopped consumer group left off in these topics.
    pub(crate) fn left_off(&self, group: &str, topics: &[Name]) -> Result<Start> {
        self.shared.read(|state, _| {
            let found = state.group(group)?;
            if found.head.protocol == Protocol::Share {
                return Err(Error::Group(Refusal::OtherProtocol(Protocol::Share)));
            }
            if !found.members.is_empty() {
                return Err(Error::Conflict(format!(
                    "the Kafka group {group:?} still has members; stop them first"
                )));
            }
            let mut offsets = BTreeMap::new();
            for name in topics {
                let (ids, before) = (state.catalog.topic(name)?.partition_ids(), offsets.len());
                let committed = |id| Some((id, found.offsets.get(&id)?.offset.max(0) as u64));
                offsets.extend(ids.filter_map(committed));
                if offsets.len() == before {
                    return Err(Error::Conflict(format!(
                        "the Kafka group {group:?} has committed no offset on {name:?}"
                    )));
                }
            }
            Ok(Start::At(offsets))
        })
    }

    /// Sets the offsets of a group that has no members.
    pub async fn reset_group(
        &self,
        group: Arc<str>,
        partitions: Vec<PartitionId>,
        reset: Reset,
    ) -> Result<()> {
        let mut topics = self.catalog(|catalog| {
            let topics = partitions.iter().filter_map(|id| catalog.topics.get(id.topic));
            Ok(topics.map(|topic| topic.name.clone()).collect::<Vec<_>>())
        })?;
        topics.dedup();
        let start = match reset {
            Reset::To(position) => self.resolve(position, topics).await?,
            Reset::ToOffset(offset) => {
                Start::At(partitions.iter().map(|&id| (id, offset)).collect())
            }
        };
        let command = self.shared.read(|state, _| {
            let place = |&id| Some((id, start.offset_in(id, state.partitions.get(&id)?)));
            let offsets = partitions.iter().filter_map(place);
            if state.catalog.share_group(&group).is_ok() {
                return Ok(Command::ResetShare {
                    group,
                    offsets: offsets.collect(),
                    forget: Vec::new(),
                });
            }
            if state.groups.get(&group).is_some_and(|group| !group.members.is_empty()) {
                return Err(Error::Group(Refusal::NotEmpty));
            }
            let committed =
                |offset| Committed { offset, leader_epoch: -1, metadata: String::new() };
            let offsets = offsets.map(|(id, offset)| (id, committed(offset as i64))).collect();
            let by = Identity { member: "".into(), instance: None, epoch: -1 };
            Ok(Command::CommitOffsets { group, by, offsets })
        })?;
        self.commit(command).await.map(drop)
    }
}
