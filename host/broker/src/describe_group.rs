//! A Kafka group as an operator sees it: its members, and how far it is in each partition.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use verdict_core::group::{Group, MemberId};
use verdict_core::{self as rules, Offset, PartitionId, State, Tables};

use crate::{Broker, Result};

pub struct GroupInfo {
    pub group: Group,
    /// Those that it has an offset in or a member holds, by topic name and then number.
    pub partitions: Vec<GroupPartition>,
}

pub struct GroupPartition {
    pub topic: Arc<str>,
    pub id: PartitionId,
    /// What it has committed, or in a share group its first unsettled message.
    pub offset: Option<i64>,
    pub end: Offset,
    pub lag: u64,
    /// None in a share group, whose members all read every partition.
    pub owner: Option<MemberId>,
}

impl Broker {
    pub async fn describe_group(&self, name: &str) -> Result<GroupInfo> {
        let name = name.to_owned();
        self.blocking(move |shared| {
            let mut info = shared.read(|state, tables| {
                let group = state.group(&name)?;
                let partitions = match state.catalog.share_group(&name) {
                    Ok(subscription) => shared_partitions(state, tables, subscription)?,
                    Err(_) => assigned_partitions(state, group),
                };
                Ok(GroupInfo { group: group.clone(), partitions })
            })?;
            info.partitions.sort_by(|a, b| (&a.topic, a.id).cmp(&(&b.topic, b.id)));
            Ok(info)
        })
        .await
    }
}

fn assigned_partitions(state: &State, group: &Group) -> Vec<GroupPartition> {
    let held =
        group.members.iter().flat_map(|(name, member)| member.held().map(move |id| (id, name)));
    let owners: HashMap<_, _> = held.collect();
    let ids: BTreeSet<_> = group.offsets.keys().chain(owners.keys().copied()).collect();
    let describe = |id: &PartitionId| {
        Some(GroupPartition {
            topic: state.catalog.topics.get(id.topic)?.name.local.clone(),
            id: *id,
            offset: group.offsets.get(id).map(|committed| committed.offset),
            end: state.partitions.get(id)?.end,
            lag: state.lag(group, *id),
            owner: owners.get(id).map(|&owner| owner.clone()),
        })
    };
    ids.into_iter().filter_map(describe).collect()
}

fn shared_partitions(
    state: &State,
    tables: &dyn Tables,
    subscription: &rules::Subscription,
) -> rules::Result<Vec<GroupPartition>> {
    let describe = |id: PartitionId| {
        let partition = &state.partitions[&id];
        let first = partition.first_unsettled(tables, subscription.id)?.unwrap_or(partition.end);
        Ok(GroupPartition {
            topic: state.catalog.topics[id.topic].name.local.clone(),
            id,
            offset: Some(first as i64),
            end: partition.end,
            lag: partition.unsettled(subscription.id),
            owner: None,
        })
    };
    state.catalog.partitions_of(subscription).into_iter().map(describe).collect()
}
