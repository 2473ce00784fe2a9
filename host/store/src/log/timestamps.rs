//! Finding messages by the timestamps that their producers gave them, which come in any order.

use std::ops::{ControlFlow, Range};
use std::slice;

use verdict_core::{Offset, PartitionId};

use super::Logs;
use super::segment::Segment;
use crate::{Error, Result};

/// Most searches end in the first batch, so a scan starts with one and reads this much after it.
const SCAN_BYTES: u64 = 1 << 20;

impl Logs {
    /// The first message among `offsets` whose timestamp is `time_ms` or later, and its timestamp.
    pub fn first_stamped(
        &self,
        partition: PartitionId,
        offsets: Range<Offset>,
        time_ms: i64,
    ) -> Result<Option<(Offset, i64)>> {
        for segment in self.segments_holding(partition, &offsets) {
            if segment.max_timestamp_ms < time_ms {
                continue;
            }
            let batch = self.at_offset(partition, segment.base, |view| {
                view.first_after(|entry| entry.max_timestamp_ms < time_ms)
            })?;
            let rest = batch.max(offsets.start)..segment.end.min(offsets.end);
            let found = self.scan(partition, rest, |offset, stamp| match stamp >= time_ms {
                true => ControlFlow::Break((offset, stamp)),
                false => ControlFlow::Continue(()),
            })?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// The latest timestamp among `offsets`.
    pub fn max_timestamp_ms(&self, partition: PartitionId, offsets: Range<Offset>) -> Result<i64> {
        let mut latest = i64::MIN;
        for segment in self.segments_holding(partition, &offsets) {
            let within = segment.base.max(offsets.start)..segment.end.min(offsets.end);
            if within == (segment.base..segment.end) {
                latest = latest.max(segment.max_timestamp_ms);
                continue;
            }
            self.scan(partition, within, |_, stamp| {
                latest = latest.max(stamp);
                ControlFlow::<()>::Continue(())
            })?;
        }
        Ok(latest)
    }

    fn segments_holding(&self, partition: PartitionId, offsets: &Range<Offset>) -> Vec<Segment> {
        let shelf = self.caught_up_shelf();
        let segments = shelf.logs.get(&partition).into_iter().flat_map(|log| &log.segments);
        segments.filter(|s| s.end > offsets.start && s.base < offsets.end).copied().collect()
    }

    /// Shows `each` the offsets with their timestamps, until it breaks.
    fn scan<T>(
        &self,
        partition: PartitionId,
        mut offsets: Range<Offset>,
        mut each: impl FnMut(Offset, i64) -> ControlFlow<T>,
    ) -> Result<Option<T>> {
        let mut max_bytes = 0;
        while !offsets.is_empty() {
            for batch in self.read(partition, slice::from_ref(&offsets), max_bytes)? {
                let mut records = batch.records();
                for offset in offsets.start..batch.offsets.end.min(offsets.end) {
                    let record = records.seek(offset);
                    let record =
                        record.map_err(|bad| Error::unusable(&self.root, bad.to_string()))?;
                    if let ControlFlow::Break(found) = each(offset, record.timestamp_ms) {
                        return Ok(Some(found));
                    }
                }
                offsets.start = batch.offsets.end;
            }
            max_bytes = SCAN_BYTES;
        }
        Ok(None)
    }
}
