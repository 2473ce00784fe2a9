//! Everything that the journal determines. A checkpoint stores it, along with its tables.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::group::Group;
use crate::ids::Counter;
use crate::producers::Producers;
use crate::progress::{OffsetSet, Progress};
use crate::{
    Catalog, Error, Handler, HandlerId, HandlerState, Kind, Offset, PartitionId, Result, Role,
    SubscriptionId, Tables, Timestamp, Topic,
};

#[derive(Default, Serialize, Deserialize)]
pub struct State {
    /// The index and time of the last journal entry applied.
    pub applied: u64,
    pub now: Timestamp,
    pub catalog: Catalog,
    pub partitions: BTreeMap<PartitionId, Partition>,
    /// Kafka's groups, which read the topics of the default vhost.
    pub groups: BTreeMap<Arc<str>, Group>,
    /// As Kafka clients gave them. A group can have them before it exists.
    pub group_configs: BTreeMap<Arc<str>, BTreeMap<String, String>>,
    pub(crate) ids: Counter,
}

/// One log's extent, each subscription's progress on it, and each handler's state for it.
#[derive(Default, Serialize, Deserialize)]
pub struct Partition {
    pub start: Offset,
    pub end: Offset,
    /// No message from here on has a TTL of its own.
    pub expiring_end: Offset,
    pub(crate) progress: BTreeMap<SubscriptionId, Progress>,
    /// In a dead-letter topic, the letters that are neither redriven nor purged.
    pub(crate) dead: Option<OffsetSet>,
    pub states: BTreeMap<HandlerId, HandlerState>,
    pub(crate) producers: Option<Producers>,
}

impl State {
    /// How many messages a subscription's topics have ever had.
    pub fn appended_to(&self, subscription: &crate::Subscription) -> u64 {
        self.catalog.partitions_of(subscription).iter().map(|id| self.partitions[id].end).sum()
    }

    pub fn group(&self, name: &str) -> Result<&Group> {
        self.groups.get(name).ok_or_else(|| Error::NotFound(Kind::Group, name.into()))
    }

    /// Every subscription has a dead-letter topic, and most are never used.
    pub fn is_in_use(&self, topic: &Topic) -> bool {
        topic.role != Role::DeadLetters
            || topic
                .partition_ids()
                .any(|id| self.partitions.get(&id).is_some_and(|log| log.end > 0))
    }

    /// How many of a partition's messages come after a consumer group's offset.
    pub fn lag(&self, group: &Group, id: PartitionId) -> u64 {
        let committed =
            group.offsets.get(&id).map_or(0, |committed| committed.offset.max(0) as u64);
        self.partitions.get(&id).map_or(0, |log| log.end - committed.clamp(log.start, log.end))
    }

    /// The partitions where a handler has state.
    pub fn states_of(
        &self,
        handler: &Handler,
    ) -> impl Iterator<Item = (PartitionId, &HandlerState)> {
        let subscription = &self.catalog.subscriptions[handler.subscription];
        let partitions =
            self.catalog.partitions_of(subscription).into_iter().chain([subscription.dead]);
        partitions.filter_map(|id| Some((id, self.partitions[&id].states.get(&handler.id)?)))
    }

    pub fn plugin_code(&self, tables: &dyn Tables, hash: &str) -> Result<Option<Bytes>> {
        self.catalog.plugins.get(hash).map_or(Ok(None), |code| code.get(tables, (0, 0)))
    }

    pub(crate) fn partition_mut(&mut self, id: PartitionId) -> &mut Partition {
        self.partitions.get_mut(&id).expect("every partition in the catalog has a state")
    }
}

impl Partition {
    pub fn readers(&self) -> impl Iterator<Item = SubscriptionId> {
        self.progress.keys().copied()
    }

    /// The stream that the subscription's assignor gave this partition to.
    pub fn owner(&self, subscription: SubscriptionId) -> Option<&str> {
        self.progress.get(&subscription)?.owner.as_deref()
    }

    /// How many messages the subscription has yet to settle.
    pub fn unsettled(&self, subscription: SubscriptionId) -> u64 {
        self.progress.get(&subscription).map_or(0, |progress| progress.unsettled(self.end))
    }

    /// The first message that the subscription has yet to settle.
    pub fn first_unsettled(
        &self,
        tables: &dyn Tables,
        subscription: SubscriptionId,
    ) -> Result<Option<Offset>> {
        self.progress.get(&subscription).map_or(Ok(None), |p| p.first_unsettled(tables, self.end))
    }

    /// The first message that retention must keep.
    pub fn first_needed(&self, tables: &dyn Tables) -> Result<Offset> {
        let dead = self.dead_letters(tables, 0, 1)?;
        let mut first = dead.first().map_or(self.end, |letters| letters.start);
        for subscription in self.readers() {
            first = first.min(self.first_unsettled(tables, subscription)?.unwrap_or(first));
        }
        Ok(first)
    }

    pub fn dead_letter_count(&self) -> u64 {
        self.dead.as_ref().map_or(0, OffsetSet::len)
    }

    /// The offsets of up to `limit` dead letters, starting at `from`.
    pub fn dead_letters(
        &self,
        tables: &dyn Tables,
        from: Offset,
        limit: u64,
    ) -> Result<Vec<Range<Offset>>> {
        let ranges = self.dead.iter().flat_map(|dead| dead.ranges(tables, from));
        crate::progress::take_offsets(ranges, limit)
    }
}
