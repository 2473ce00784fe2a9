//! A handler's state as its next call must see it: with the writes that are still in the journal.

use super::{Dispatcher, Lease};
use crate::{HandlerId, PartitionId, StateEntry, StateKey, StateRows};

/// Where the latest value of a state key is.
pub enum Whereabouts {
    /// Nowhere that needs reading.
    Known(Option<StateEntry>),
    Stored(StateRows),
    /// In a proposal that could be refused while the asker's own is taken. Ask again once it is applied.
    Unsettled,
}

impl Dispatcher<'_> {
    /// Whose state a message has that was first read from this partition.
    pub fn home_of(&self, topic: &str, index: u32) -> PartitionId {
        let topics = self.subscription.topics.iter().map(|&id| &self.catalog().topics[id]);
        let home =
            topics.filter(|read| *read.name.local == *topic).find_map(|t| t.partition(index).ok());
        self.sharing_priorities(home.unwrap_or(self.subscription.dead))
    }

    /// A queue's priorities are partitions only to the store, so they have one state.
    pub(super) fn sharing_priorities(&self, partition: PartitionId) -> PartitionId {
        let by_priority = self.catalog().topics[partition.topic].by_priority;
        if by_priority { PartitionId { index: 0, ..partition } } else { partition }
    }

    /// Also returns how many bytes of state the partition has.
    pub fn find_state(
        &self,
        lease: &Lease,
        handler: HandlerId,
        home: PartitionId,
        key: StateKey,
    ) -> (Whereabouts, u64) {
        let proposed = self.ledger.lanes.get(&home).into_iter().flat_map(|lane| &lane.proposed);
        let latest = proposed.rev().find_map(|proposed| {
            let (_, writes) = proposed.writes.as_ref().filter(|(by, _)| *by == handler)?;
            let at = writes.binary_search_by_key(&(home, key), |w| (w.partition, w.key)).ok()?;
            Some(&writes[at])
        });
        let stored = self.state.partitions.get(&home).and_then(|home| home.states.get(&handler));
        let whereabouts = match (latest, stored) {
            (Some(write), _) if home == lease.partition => Whereabouts::Known(write.entry.clone()),
            (Some(_), _) => Whereabouts::Unsettled,
            (None, Some(stored)) => Whereabouts::Stored(stored.rows(key)),
            (None, None) => Whereabouts::Known(None),
        };
        (whereabouts, stored.map_or(0, |stored| stored.bytes))
    }
}
