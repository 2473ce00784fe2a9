//! What a handler stores for one partition: a table of values, under the hashes of their keys.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::ids::Counter;
use crate::{Key, PartitionId, Result, Tables, Timestamp};

/// The time that it was written, and the length of its key.
const ENTRY_HEAD: usize = 8 + 2;
/// What an entry takes on disk besides its key and value, roughly.
const ENTRY_OVERHEAD: u64 = 40;
/// One page of a scan ends at either.
const PAGE_ENTRIES: usize = 1024;
const PAGE_BYTES: u64 = 1 << 20;

/// Keys come from messages, so the hash is one that their sender cannot make collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StateKey([u8; 16]);

/// A key and its value, as one row stores them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateEntry(Bytes);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateWrite {
    pub partition: PartitionId,
    pub key: StateKey,
    /// `None` deletes it.
    pub entry: Option<StateEntry>,
    /// What the writer found there, so that applying it need not read the disk.
    pub replaces: Option<Footprint>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Footprint {
    pub bytes: u64,
    written: Timestamp,
}

#[derive(Serialize, Deserialize)]
pub struct HandlerState {
    table: u64,
    pub entries: u64,
    pub bytes: u64,
    /// Entries from before this may have been removed for their age.
    swept_before: Timestamp,
}

impl StateKey {
    pub fn of(key: &[u8]) -> StateKey {
        StateKey(*Sha256::digest(key).first_chunk().expect("a digest has 32 bytes"))
    }
}

impl StateEntry {
    pub const MAX_KEY_BYTES: usize = 4 << 10;
    pub const MAX_VALUE_BYTES: usize = 1 << 20;

    pub fn new(key: &[u8], value: &[u8], written: Timestamp) -> StateEntry {
        let mut row = Vec::with_capacity(ENTRY_HEAD + key.len() + value.len());
        row.put_u64_le(written.0);
        row.put_u16_le(key.len().try_into().expect("a key's length has been checked"));
        row.extend_from_slice(key);
        row.extend_from_slice(value);
        StateEntry(row.into())
    }

    pub fn from_row(row: Bytes) -> StateEntry {
        StateEntry(row)
    }

    pub fn written(&self) -> Timestamp {
        Timestamp(u64::from_le_bytes(*self.0.first_chunk().expect("a row has a head")))
    }

    pub fn key_and_value(&self) -> (&[u8], &[u8]) {
        self.0[ENTRY_HEAD..].split_at(u16::from_le_bytes([self.0[8], self.0[9]]).into())
    }

    pub fn is_live(&self, ttl: Option<Duration>, now: Timestamp) -> bool {
        ttl.is_none_or(|ttl| self.written() + ttl > now)
    }

    pub fn footprint(&self) -> Footprint {
        let bytes = (self.0.len() - ENTRY_HEAD) as u64 + ENTRY_OVERHEAD;
        Footprint { bytes, written: self.written() }
    }
}

impl HandlerState {
    pub(crate) fn new(ids: &mut Counter) -> HandlerState {
        HandlerState { table: ids.next(), entries: 0, bytes: 0, swept_before: Timestamp(0) }
    }

    pub fn row(&self, key: StateKey) -> Key {
        let hash = u128::from_be_bytes(key.0);
        // A table needs a key to follow each of its own.
        Key { table: self.table, major: (hash >> 64) as u64, minor: hash as u64 >> 1 }
    }

    pub fn get(&self, tables: &dyn Tables, key: StateKey) -> Result<Option<StateEntry>> {
        Ok(tables.get(self.row(key))?.map(StateEntry))
    }

    /// Some entries, in the order of their hashes from `from`, and where the next page starts.
    pub fn page(&self, tables: &dyn Tables, from: u64) -> Result<(Vec<StateEntry>, Option<u64>)> {
        let all = Key::all_of(self.table);
        let (mut entries, mut bytes, mut last) = (Vec::new(), 0, None);
        for row in tables.scan(Key { major: from, ..all.start }..all.end) {
            let (key, row) = row?;
            let full = entries.len() >= PAGE_ENTRIES || bytes >= PAGE_BYTES;
            if last.replace(key.major) != Some(key.major) && full {
                return Ok((entries, last));
            }
            bytes += entries.push_mut(StateEntry(row)).footprint().bytes;
        }
        Ok((entries, None))
    }

    pub(crate) fn write(&mut self, tables: &mut dyn Tables, write: &StateWrite) -> Result<()> {
        let replaced = match write.replaces {
            Some(old) if old.written < self.swept_before => {
                self.get(tables, write.key)?.map(|entry| entry.footprint())
            }
            known => known,
        };
        self.put(tables, write.key, replaced, write.entry.as_ref());
        Ok(())
    }

    fn put(
        &mut self,
        tables: &mut dyn Tables,
        key: StateKey,
        old: Option<Footprint>,
        new: Option<&StateEntry>,
    ) {
        self.entries = self.entries + u64::from(new.is_some()) - u64::from(old.is_some());
        self.bytes += new.map_or(0, |new| new.footprint().bytes);
        self.bytes -= old.map_or(0, |old| old.bytes);
        match new {
            Some(new) => tables.put(self.row(key), new.0.clone()),
            None => tables.remove(self.row(key)),
        }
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
        self.swept_before = self.swept_before.max(before);
        let (entries, next) = self.page(tables, from)?;
        for entry in entries.iter().filter(|entry| entry.written() < before) {
            self.put(tables, StateKey::of(entry.key_and_value().0), Some(entry.footprint()), None);
        }
        Ok(next)
    }

    pub(crate) fn discard(self, tables: &mut dyn Tables) {
        tables.discard(self.table);
    }
}
