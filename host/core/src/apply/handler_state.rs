//! Changes to what handlers store.

use itertools::Itertools;

use super::Apply;
use crate::{
    Error, HandlerId, HandlerState, PartitionId, Reply, Result, StateWrite, Timestamp, Topic,
};

impl Apply<'_> {
    pub fn write_state(&mut self, handler: HandlerId, writes: &[StateWrite]) -> Result<()> {
        // A queue outlives its handlers, whose last verdicts still count.
        if self.state.catalog.handlers.get(handler).is_none() {
            return Ok(());
        }
        for writes in writes.chunk_by(|a, b| a.partition == b.partition) {
            let Some(partition) = self.state.partitions.get_mut(&writes[0].partition) else {
                continue;
            };
            let new = || HandlerState::new(&mut self.state.ids, self.now);
            let state = partition.states.entry(handler).or_insert_with(new);
            state.write(self.tables, writes)?;
        }
        Ok(())
    }

    pub fn sweep_state(
        &mut self,
        handler: HandlerId,
        partition: PartitionId,
        from: u64,
        before: Timestamp,
    ) -> Result<Reply> {
        let state =
            self.state.partitions.get_mut(&partition).and_then(|p| p.states.get_mut(&handler));
        let next = state.map_or(Ok(None), |state| state.sweep(self.tables, from, before))?;
        Ok(next.map_or(Reply::Done, Reply::GoOnFrom))
    }

    pub fn forget_state(
        &mut self,
        handler: HandlerId,
        partitions: impl IntoIterator<Item = PartitionId>,
    ) {
        for partition in partitions {
            if let Some(state) = self.state.partition_mut(partition).states.remove(&handler) {
                state.discard(self.tables);
            }
        }
    }

    /// More partitions would send keys away from the state that was kept for them.
    pub fn check_no_state_on(&self, topic: &Topic) -> Result<()> {
        let states = topic.partition_ids().flat_map(|id| &self.state.partitions[&id].states);
        let handlers = states.filter(|(_, state)| state.entries > 0).map(|(&id, _)| id).unique();
        let names =
            handlers.filter_map(|id| Some(&self.state.catalog.handlers.get(id)?.name)).join(", ");
        match names.is_empty() {
            true => Ok(()),
            false => Err(Error::Conflict(format!(
                "adding partitions to {:?} would move keys away from the state of these handlers: \
                 {names}; `verdict topic alter --force` does it anyway",
                topic.name
            ))),
        }
    }
}
