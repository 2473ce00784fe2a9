//! A set of offsets, kept as ranges in a table.

use std::ops::Range;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::ids::Counter;
use crate::table::Table;
use crate::{Offset, Result, Tables};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct OffsetSet {
    /// Each range's start, under its end: a scan from an offset meets the range around it first.
    starts: Table<Offset>,
    len: u64,
}

impl OffsetSet {
    pub fn new(ids: &mut Counter) -> OffsetSet {
        OffsetSet { starts: Table::new(ids), len: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// The whole ranges that end at or after `end`.
    fn ending_from<'a>(
        &self,
        tables: &'a dyn Tables,
        end: Offset,
    ) -> impl Iterator<Item = Result<Range<Offset>>> + use<'a> {
        let until = if self.len == 0 { 0 } else { Offset::MAX };
        self.starts.scan(tables, (0, end)..(0, until)).map_ok(|((_, end), start)| start..end)
    }

    /// Its offsets from `from` on, in order.
    pub fn ranges<'a>(
        &self,
        tables: &'a dyn Tables,
        from: Offset,
    ) -> impl Iterator<Item = Result<Range<Offset>>> + use<'a> {
        self.ending_from(tables, from.saturating_add(1)).map_ok(move |r| r.start.max(from)..r.end)
    }

    /// Adds offsets that it does not have, joining them to their neighbours.
    pub fn insert(&mut self, tables: &mut dyn Tables, offsets: Range<Offset>) -> Result<()> {
        if offsets.is_empty() {
            return Ok(());
        }
        let mut joined = offsets.clone();
        let nearest: Vec<_> = self.ending_from(tables, offsets.start).take(2).try_collect()?;
        for range in nearest {
            if range.end == offsets.start {
                joined.start = range.start;
                self.starts.remove(tables, (0, range.end));
            } else if range.start == offsets.end {
                joined.end = range.end;
            }
        }
        self.starts.put(tables, (0, joined.end), &joined.start);
        self.len += offsets.end - offsets.start;
        Ok(())
    }

    /// Removes the offsets, and returns those of them that it had.
    pub fn remove(
        &mut self,
        tables: &mut dyn Tables,
        offsets: Range<Offset>,
    ) -> Result<Vec<Range<Offset>>> {
        if offsets.is_empty() {
            return Ok(Vec::new());
        }
        let mut touched: Vec<_> = self
            .ending_from(tables, offsets.start + 1)
            .process_results(|ranges| ranges.take_while(|r| r.start < offsets.end).collect())?;
        for range in &mut touched {
            if range.start < offsets.start {
                self.starts.put(tables, (0, offsets.start), &range.start);
                range.start = offsets.start;
            }
            if range.end > offsets.end {
                self.starts.put(tables, (0, range.end), &offsets.end);
                range.end = offsets.end;
            } else {
                self.starts.remove(tables, (0, range.end));
            }
            self.len -= range.end - range.start;
        }
        Ok(touched)
    }

    pub fn discard(self, tables: &mut dyn Tables) {
        self.starts.discard(tables);
    }
}

pub(crate) fn count_offsets<'a>(ranges: impl IntoIterator<Item = &'a Range<Offset>>) -> u64 {
    ranges.into_iter().map(|range| range.end - range.start).sum()
}

/// The first `limit` offsets of ascending ranges, with neighbours joined.
pub(crate) fn take_offsets(
    mut ranges: impl Iterator<Item = Result<Range<Offset>>>,
    mut limit: u64,
) -> Result<Vec<Range<Offset>>> {
    let mut taken: Vec<Range<Offset>> = Vec::new();
    while limit > 0
        && let Some(range) = ranges.next().transpose()?
    {
        let count = limit.min(range.end - range.start);
        limit -= count;
        match taken.last_mut() {
            Some(last) if last.end == range.start => last.end += count,
            _ => taken.push(range.start..range.start + count),
        }
    }
    Ok(taken)
}
