//! Dropping messages that no consumer holds: for a TTL, a length limit or a purge.

use std::ops::Range;

use itertools::Itertools;

use super::Dispatcher;
use crate::progress::{count_offsets, take_offsets};
use crate::{Fate, Offset, Outcome, PartitionId, Result};

/// Bounds the table rows that one command touches. The rest goes in the next.
const MAX_ROWS: usize = 8192;

impl Dispatcher<'_> {
    /// Proposes to drop a partition's oldest free messages before `before`, at most `max` of them.
    /// Returns how many. It may stop short, so call it again until that is zero.
    pub fn drop_oldest(&mut self, id: PartitionId, before: Offset, max: u64) -> Result<u64> {
        let track = self.track(id)?;
        let lane = self.lane(id);
        let waiting = lane.free_waiting(track, before).map_ok(|(offset, _)| offset..offset + 1);
        let start = |range: &Result<Range<Offset>>| range.as_ref().map_or(0, |range| range.start);
        let free = lane.free_unread(track, before).merge_by(waiting, |a, b| start(a) <= start(b));
        let dropped = take_offsets(free.take(MAX_ROWS), max)?;

        lane.take(&dropped);
        let count = count_offsets(&dropped);
        let outcomes = dropped.into_iter().map(|offsets| Outcome { offsets, fate: Fate::Dropped });
        self.propose(id, outcomes.collect(), false)?;
        Ok(count)
    }

    /// The first message of a partition that [`drop_oldest`](Self::drop_oldest) would drop.
    pub fn oldest_free(&mut self, id: PartitionId) -> Result<Option<Offset>> {
        let track = self.track(id)?;
        let lane = self.lane(id);
        let unread = lane.free_unread(track, track.end).next().transpose()?;
        let waiting = lane.free_waiting(track, track.end).next().transpose()?;
        Ok(unread.map(|range| range.start).into_iter().chain(waiting.map(|w| w.0)).min())
    }

    /// Proposes to cut the longest partitions down until the backlog is within its length limit.
    pub fn drop_overflow(&mut self) -> Result<()> {
        let Some(mut room) = self.subscription.policy.max_length else { return Ok(()) };
        let mut lengths = Vec::new();
        for id in self.state.catalog.partitions_of(self.subscription) {
            let track = self.track(id)?;
            lengths.push((track.progress.unsettled(track.end) - self.lane(id).taken_count(), id));
        }
        lengths.sort_unstable();
        for (sharing, (length, id)) in (1..=lengths.len() as u64).rev().zip(lengths) {
            let kept = length.min(room / sharing);
            room -= kept;
            if kept < length {
                self.drop_oldest(id, Offset::MAX, length - kept)?;
            }
        }
        Ok(())
    }
}
