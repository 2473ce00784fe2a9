//! What a handler stores for one partition. Small entries share rows, since a row costs several
//! times what one of them does: they are in a hash table that grows a bucket at a time.

mod bucket;
mod entry;

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

pub use entry::{StateEntry, StateKey, StateWrite};

use crate::ids::Counter;
use crate::{Key, Result, Tables, Timestamp};

const ENTRIES_PER_BUCKET: u64 = 16;
/// One page of a scan ends at either.
const PAGE_ENTRIES: usize = 1024;
const PAGE_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct HandlerState {
    bucket_table: u64,
    large_table: u64,
    buckets: u64,
    /// Keeps a sender from knowing which keys share a bucket.
    seed: u64,
    pub entries: u64,
    pub bytes: u64,
    swept_before: Timestamp,
}

/// The rows where a key's entry may be, so that they can be read away from the state.
#[derive(Clone, Copy)]
pub struct StateRows {
    key: StateKey,
    pub bucket: Key,
    large: Key,
}

impl StateRows {
    /// Takes the bucket's row, and a way to read another.
    pub fn entry_in(
        self,
        bucket: Option<Bytes>,
        read: impl FnOnce(Key) -> Result<Option<Bytes>>,
    ) -> Result<Option<StateEntry>> {
        let bucket = bucket.unwrap_or_default();
        match bucket::slots(&bucket).find(|slot| slot.key == self.key).map(|slot| slot.inline()) {
            Some(None) => Ok(read(self.large)?.map(StateEntry)),
            inline => Ok(inline.flatten()),
        }
    }
}

impl HandlerState {
    pub(crate) fn new(ids: &mut Counter, now: Timestamp) -> HandlerState {
        let (bucket_table, large_table) = (ids.next(), ids.next());
        HandlerState {
            bucket_table,
            large_table,
            buckets: 1,
            seed: now.0,
            entries: 0,
            bytes: 0,
            swept_before: Timestamp(0),
        }
    }

    fn bucket_row(&self, number: u64) -> Key {
        Key { table: self.bucket_table, major: number, minor: 0 }
    }

    /// Linear hashing: a bucket that is yet to be split off is still part of its lower twin.
    pub fn rows(&self, key: StateKey) -> StateRows {
        let span = self.buckets.next_power_of_two();
        let number = xxh3_64_with_seed(&key.0, self.seed) & (span - 1);
        let bucket =
            self.bucket_row(if number < self.buckets { number } else { number - span / 2 });
        let hash = u128::from_be_bytes(key.0);
        // A table needs a key to follow each of its own.
        let large =
            Key { table: self.large_table, major: (hash >> 64) as u64, minor: hash as u64 >> 1 };
        StateRows { key, bucket, large }
    }

    pub fn get(&self, tables: &dyn Tables, key: StateKey) -> Result<Option<StateEntry>> {
        let rows = self.rows(key);
        rows.entry_in(tables.get(rows.bucket)?, |row| tables.get(row))
    }

    /// The entries of some buckets, and the bucket that the next page starts at.
    pub fn page(&self, tables: &dyn Tables, from: u64) -> Result<(Vec<StateEntry>, Option<u64>)> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for row in tables.scan(self.bucket_row(from)..Key::all_of(self.bucket_table).end) {
            let (row, bucket) = row?;
            if entries.len() >= PAGE_ENTRIES || bytes >= PAGE_BYTES {
                return Ok((entries, Some(row.major)));
            }
            for slot in bucket::slots(&bucket) {
                bytes += StateEntry::size_for(slot.entry_len);
                entries.extend(match slot.inline() {
                    None => tables.get(self.rows(slot.key).large)?.map(StateEntry),
                    inline => inline,
                });
            }
        }
        Ok((entries, None))
    }

    /// In the order of their rows, which are then found several times as quickly.
    pub(crate) fn write(&mut self, tables: &mut dyn Tables, writes: &[StateWrite]) -> Result<()> {
        let mut writes: Vec<_> =
            writes.iter().map(|write| (self.rows(write.key).bucket.major, write)).collect();
        writes.sort_unstable_by_key(|(bucket, _)| *bucket);
        writes
            .into_iter()
            .try_for_each(|(_, write)| self.set(tables, write.key, write.entry.as_ref()))
    }

    /// `None` deletes it.
    pub(crate) fn set(
        &mut self,
        tables: &mut dyn Tables,
        key: StateKey,
        entry: Option<&StateEntry>,
    ) -> Result<()> {
        let rows = self.rows(key);
        let mut old_len = None;
        tables.edit(rows.bucket, &mut |bucket| old_len = bucket::set(bucket, key, entry))?;
        match entry.filter(|entry| !bucket::is_inline(entry.0.len())) {
            Some(large) => tables.put(rows.large, large.0.clone()),
            None if old_len.is_some_and(|len| !bucket::is_inline(len)) => tables.remove(rows.large),
            None => {}
        }
        self.entries = self.entries + u64::from(entry.is_some()) - u64::from(old_len.is_some());
        self.bytes = self.bytes + entry.map_or(0, StateEntry::size)
            - old_len.map_or(0, StateEntry::size_for);
        if self.entries > self.buckets * ENTRIES_PER_BUCKET { self.split(tables) } else { Ok(()) }
    }

    fn split(&mut self, tables: &mut dyn Tables) -> Result<()> {
        let (lower, upper) = (
            self.bucket_row(self.buckets - (1 << self.buckets.ilog2())),
            self.bucket_row(self.buckets),
        );
        self.buckets += 1;
        let mut halves = [Vec::new(), Vec::new()];
        for slot in bucket::slots(&tables.get(lower)?.unwrap_or_default()) {
            halves[usize::from(self.rows(slot.key).bucket == upper)].extend_from_slice(slot.bytes);
        }
        let mut halves = [lower, upper].into_iter().zip(halves);
        halves.try_for_each(|(row, half)| tables.edit(row, &mut |bucket| bucket.clone_from(&half)))
    }

    /// A sweep reads every entry, so each waits until a quarter of the TTL has passed.
    pub fn next_sweep(&self, ttl: Duration) -> Option<Timestamp> {
        let interval = (ttl / 4).max(Duration::from_secs(1));
        (self.entries > 0).then(|| self.swept_before + ttl + interval)
    }

    /// Removes what one [page](Self::page) has from before this time. Returns where the next starts.
    pub(crate) fn sweep(
        &mut self,
        tables: &mut dyn Tables,
        from: u64,
        before: Timestamp,
    ) -> Result<Option<u64>> {
        self.swept_before = before;
        let (entries, next) = self.page(tables, from)?;
        for entry in entries.iter().filter(|entry| entry.written() < before) {
            self.set(tables, StateKey::of(entry.key_and_value().0), None)?;
        }
        Ok(next)
    }

    pub(crate) fn discard(self, tables: &mut dyn Tables) {
        tables.discard(self.bucket_table);
        tables.discard(self.large_table);
    }
}
