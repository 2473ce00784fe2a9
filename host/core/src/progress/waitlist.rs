//! The messages of one partition that wait: for a retry, for their key, or for an operator.

use std::cell::Cell;
use std::ops::Range;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::ids::Counter;
use crate::table::Table;
use crate::{Attempts, Offset, Result, Tables, Timestamp};

/// Stands for a message key. Two keys that collide merely share one order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct KeyHash(u64);

impl KeyHash {
    pub fn of(key: &[u8]) -> KeyHash {
        KeyHash(xxhash_rust::xxh3::xxh3_64(key))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waiting {
    pub until: Until,
    pub key: Option<KeyHash>,
    pub attempts: Attempts,
    /// Why its last attempt failed.
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Until {
    Time(Timestamp),
    /// Until every earlier waiting message with its key is settled.
    Turn,
    Operator,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Waitlist {
    /// By offset. Times here and in `schedule` are ahead of the clock by `skew_ms`.
    entries: Table<Waiting>,
    /// By time, then offset.
    schedule: Table<()>,
    /// By key, then offset.
    chains: Table<()>,
    len: u64,
    scheduled: u64,
    blocked: u64,
    keyed: u64,
    /// Growing this makes every scheduled message due without rewriting any.
    skew_ms: u64,
    latest_ms: u64,
    #[serde(skip)]
    ripe: Cell<Ripe>,
}

/// How many scheduled times lie before a mark. Moving the mark counts each message once, however
/// often the count is asked for.
#[derive(Clone, Copy, Debug, Default)]
struct Ripe {
    before_ms: u64,
    count: u64,
}

impl Waitlist {
    pub fn new(ids: &mut Counter) -> Waitlist {
        Waitlist {
            entries: Table::new(ids),
            schedule: Table::new(ids),
            chains: Table::new(ids),
            len: 0,
            scheduled: 0,
            blocked: 0,
            keyed: 0,
            skew_ms: 0,
            latest_ms: 0,
            ripe: Cell::default(),
        }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn blocked(&self) -> u64 {
        self.blocked
    }

    pub fn has_keys(&self) -> bool {
        self.keyed > 0
    }

    /// How many wait for a time that has not come.
    pub fn delayed(&self, tables: &dyn Tables, now: Timestamp) -> Result<u64> {
        let Ripe { before_ms: from, count } = self.ripe.get();
        let before_ms = from.max(now.0 + self.skew_ms + 1);
        let count = if before_ms > self.latest_ms {
            self.scheduled
        } else {
            self.schedule.scan(tables, (from, 0)..(before_ms, 0)).fold_ok(count, |n, _| n + 1)?
        };
        self.ripe.set(Ripe { before_ms, count });
        Ok(self.scheduled - count)
    }

    fn clock_time(&self, skewed_ms: u64) -> Timestamp {
        Timestamp(skewed_ms.saturating_sub(self.skew_ms))
    }

    fn stored(&self, tables: &dyn Tables, offset: Offset) -> Result<Option<Waiting>> {
        if self.len == 0 { Ok(None) } else { self.entries.get(tables, (0, offset)) }
    }

    fn unskewed(&self, mut waiting: Waiting) -> Waiting {
        if let Until::Time(time) = &mut waiting.until {
            *time = self.clock_time(time.0);
        }
        waiting
    }

    pub fn get(&self, tables: &dyn Tables, offset: Offset) -> Result<Option<Waiting>> {
        Ok(self.stored(tables, offset)?.map(|waiting| self.unskewed(waiting)))
    }

    pub fn within<'a>(
        &'a self,
        tables: &'a dyn Tables,
        offsets: Range<Offset>,
    ) -> impl Iterator<Item = Result<(Offset, Waiting)>> + 'a {
        let end = if self.len == 0 { 0 } else { offsets.end };
        let rows = self.entries.scan(tables, (0, offsets.start)..(0, end));
        rows.map_ok(|((_, offset), waiting)| (offset, self.unskewed(waiting)))
    }

    /// Those that wait for a time, soonest first.
    pub fn by_time<'a>(
        &'a self,
        tables: &'a dyn Tables,
    ) -> impl Iterator<Item = Result<(Timestamp, Offset)>> + 'a {
        let end = if self.scheduled == 0 { 0 } else { u64::MAX };
        let rows = self.schedule.scan(tables, (0, 0)..(end, 0));
        rows.map_ok(|((time, offset), ())| (self.clock_time(time), offset))
    }

    /// The waiting messages that have this key, in order.
    pub fn chain<'a>(
        &self,
        tables: &'a dyn Tables,
        key: KeyHash,
        offsets: Range<Offset>,
    ) -> impl Iterator<Item = Result<Offset>> + use<'a> {
        let rows = self.chains.scan(tables, (key.0, offsets.start)..(key.0, offsets.end));
        rows.map_ok(|((_, offset), ())| offset)
    }

    /// The key in use that follows `from`, in the order of their hashes.
    pub fn next_key(&self, tables: &dyn Tables, from: Option<KeyHash>) -> Result<Option<KeyHash>> {
        let after = from.map_or((0, 0), |key| (key.0, Offset::MAX));
        let first = self.chains.scan(tables, after..(u64::MAX, Offset::MAX)).next().transpose()?;
        Ok(first.map(|((key, _), ())| KeyHash(key)))
    }

    /// Adds a message, or replaces what it waits for.
    pub fn put(
        &mut self,
        tables: &mut dyn Tables,
        offset: Offset,
        mut waiting: Waiting,
        now: Timestamp,
    ) -> Result<()> {
        if waiting.until == Until::Turn {
            let ahead = waiting.key.and_then(|key| self.chain(tables, key, 0..offset).next());
            if ahead.transpose()?.is_none() {
                waiting.until = Until::Time(now);
            }
        }
        if let Until::Time(time) = &mut waiting.until {
            time.0 += self.skew_ms;
            self.latest_ms = self.latest_ms.max(time.0);
        }
        if let Some(old) = self.stored(tables, offset)? {
            self.index(tables, offset, &old, -1);
        }
        self.index(tables, offset, &waiting, 1);
        self.entries.put(tables, (0, offset), &waiting);
        Ok(())
    }

    /// Removes settled messages, and gives the next of each key its turn. Returns how many went.
    pub fn remove(
        &mut self,
        tables: &mut dyn Tables,
        offsets: Range<Offset>,
        now: Timestamp,
    ) -> Result<u64> {
        if self.len == 0 {
            return Ok(0);
        }
        let gone: Vec<_> =
            self.entries.scan(tables, (0, offsets.start)..(0, offsets.end)).try_collect()?;
        for ((_, offset), waiting) in &gone {
            self.index(tables, *offset, waiting, -1);
            self.entries.remove(tables, (0, *offset));
        }
        for key in gone.iter().filter_map(|(_, waiting)| waiting.key).unique() {
            let first = self.chain(tables, key, 0..Offset::MAX).next().transpose()?;
            if let Some(first) = first
                && let Some(next) = self.stored(tables, first)?
                && next.until == Until::Turn
            {
                self.put(tables, first, Waiting { until: Until::Time(now), ..next }, now)?;
            }
        }
        Ok(gone.len() as u64)
    }

    /// Enters a stored message in the indexes and counts (`change` 1), or takes it out (-1).
    fn index(&mut self, tables: &mut dyn Tables, offset: Offset, stored: &Waiting, change: i64) {
        let count = |count: &mut u64| *count = count.strict_add_signed(change);
        let mut mark = |table: &Table<()>, major: u64| match change {
            1 => table.put(tables, (major, offset), &()),
            _ => table.remove(tables, (major, offset)),
        };
        count(&mut self.len);
        if let Some(key) = stored.key {
            mark(&self.chains, key.0);
            count(&mut self.keyed);
        }
        match stored.until {
            Until::Time(time) => {
                mark(&self.schedule, time.0);
                count(&mut self.scheduled);
                let ripe = self.ripe.get_mut();
                if time.0 < ripe.before_ms {
                    count(&mut ripe.count);
                }
            }
            Until::Operator => count(&mut self.blocked),
            Until::Turn => {}
        }
    }

    /// Makes every message that waits for a time due now.
    pub fn hurry(&mut self, now: Timestamp) {
        self.skew_ms = self.skew_ms.max(self.latest_ms.saturating_sub(now.0));
    }

    pub fn discard(self, tables: &mut dyn Tables) {
        self.entries.discard(tables);
        self.schedule.discard(tables);
        self.chains.discard(tables);
    }
}
