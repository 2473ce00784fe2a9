//! The engine's tables: recent changes in memory, over the last checkpoint on disk.

use std::cell::RefCell;
use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use itertools::{EitherOrBoth, Itertools};
use rangemap::RangeSet;
use redb::{ReadOnlyTable, ReadableTable};
use verdict_core::{Error, Key, Result, Rows, Tables};

use crate::files;

/// About what a row costs in memory besides its value.
const ROW_OVERHEAD_BYTES: usize = 128;
/// A run of this many removed rows is remembered, so that later scans jump over it.
const LONG_RUN: usize = 8;

pub(crate) type StoredKey = [u8; 24];

/// Big-endian, so that the bytes sort as the keys do.
pub(crate) fn stored_key(key: Key) -> StoredKey {
    let parts = [key.table, key.major, key.minor].map(u64::to_be_bytes);
    parts.as_flattened().try_into().expect("three parts of eight bytes")
}

fn successor(key: Key) -> Key {
    Key { minor: key.minor + 1, ..key }
}

/// What has changed since a checkpoint. `None` is a removed row.
#[derive(Default)]
pub(crate) struct Changes {
    pub rows: BTreeMap<Key, Option<Bytes>>,
    pub discarded: Vec<u64>,
    bytes: usize,
}

/// The tables as one checkpoint stored them.
pub struct Snapshot {
    pub(crate) rows: ReadOnlyTable<&'static StoredKey, &'static [u8]>,
    pub(crate) path: PathBuf,
}

pub struct PagedTables {
    recent: Changes,
    /// What the checkpoint in progress is writing.
    frozen: Arc<Changes>,
    disk: Arc<Snapshot>,
    /// Keys known to have no row. Queues take rows from the front, and without this every scan
    /// would walk over all that were taken since the last checkpoint.
    vacant: RefCell<RangeSet<Key>>,
}

/// A read that can be finished away from the tables' lock.
pub enum Lookup {
    Changed(Option<Bytes>),
    Stored(Arc<Snapshot>, Key),
}

impl Lookup {
    pub fn finish(self) -> Result<Option<Bytes>> {
        match self {
            Lookup::Changed(value) => Ok(value),
            Lookup::Stored(disk, key) => disk.get(key),
        }
    }
}

type Row = Result<(Key, Option<Bytes>)>;

impl Snapshot {
    fn error(&self, problem: impl std::fmt::Display) -> Error {
        Error::Storage(format!("{} is damaged: {problem}", self.path.display()))
    }

    fn value(&self, key: &StoredKey, sealed: &[u8]) -> Result<Bytes> {
        let value = files::unseal(key, sealed).map(Bytes::copy_from_slice);
        value.ok_or_else(|| self.error("a row fails its checksum"))
    }

    fn get(&self, key: Key) -> Result<Option<Bytes>> {
        let key = stored_key(key);
        let sealed = self.rows.get(&key).map_err(|error| self.error(error))?;
        sealed.map(|sealed| self.value(&key, sealed.value())).transpose()
    }

    fn scan(&self, keys: Range<Key>) -> impl Iterator<Item = Row> {
        let rows = self.rows.range(&stored_key(keys.start)..&stored_key(keys.end));
        std::iter::once(rows).flatten_ok().map(|row| {
            let (key, sealed) = row.flatten().map_err(|error| self.error(error))?;
            let key = key.value();
            let part = |n: usize| u64::from_be_bytes(key.as_chunks().0[n]);
            let value = self.value(key, sealed.value())?;
            Ok((Key { table: part(0), major: part(1), minor: part(2) }, Some(value)))
        })
    }
}

impl Changes {
    /// The rows of `older`, with these changes laid over them.
    fn over(
        &self,
        keys: Range<Key>,
        older: impl Iterator<Item = Row>,
    ) -> impl Iterator<Item = Row> {
        let order = |(key, _): &(&Key, _), old: &Row| match old {
            Ok((old, _)) => (*key).cmp(old),
            Err(_) => Ordering::Greater,
        };
        self.rows.range(keys).merge_join_by(older, order).map(|row| match row {
            EitherOrBoth::Left((key, value)) | EitherOrBoth::Both((key, value), _) => {
                Ok((*key, value.clone()))
            }
            EitherOrBoth::Right(old) => old,
        })
    }

    fn set(&mut self, key: Key, value: Option<Bytes>) {
        let size =
            |value: &Option<Bytes>| ROW_OVERHEAD_BYTES + value.as_ref().map_or(0, Bytes::len);
        self.bytes += size(&value);
        self.bytes -= self.rows.insert(key, value).as_ref().map_or(0, size);
    }
}

impl PagedTables {
    pub(crate) fn new(disk: Snapshot) -> PagedTables {
        let (recent, frozen, vacant) = Default::default();
        PagedTables { recent, frozen, disk: disk.into(), vacant }
    }

    /// The memory that the next checkpoint will free.
    pub fn changed_bytes(&self) -> usize {
        self.recent.bytes
    }

    pub(crate) fn freeze(&mut self) -> Arc<Changes> {
        assert!(self.frozen.rows.is_empty(), "checkpoints run one at a time");
        self.frozen = Arc::new(std::mem::take(&mut self.recent));
        self.frozen.clone()
    }

    /// Moves on to the snapshot that a finished checkpoint returned.
    pub fn advance(&mut self, disk: Snapshot) {
        self.disk = disk.into();
        self.frozen = Arc::default();
        self.vacant.get_mut().clear();
    }

    pub fn look_up(&self, key: Key) -> Lookup {
        match self.recent.rows.get(&key).or_else(|| self.frozen.rows.get(&key)) {
            Some(changed) => Lookup::Changed(changed.clone()),
            None => Lookup::Stored(self.disk.clone(), key),
        }
    }

    fn merged(&self, keys: Range<Key>) -> impl Iterator<Item = Row> {
        self.recent.over(keys.clone(), self.frozen.over(keys.clone(), self.disk.scan(keys)))
    }
}

impl Tables for PagedTables {
    fn get(&self, key: Key) -> Result<Option<Bytes>> {
        self.look_up(key).finish()
    }

    fn scan(&self, keys: Range<Key>) -> Rows<'_> {
        let mut rows = self.merged(keys.clone());
        Box::new(std::iter::from_fn(move || {
            let (mut run, mut skipped) = (None::<Range<Key>>, 0);
            let row = loop {
                let key = match rows.next() {
                    Some(Ok((key, None))) => key,
                    Some(Ok((key, Some(value)))) => break Some(Ok((key, value))),
                    Some(Err(error)) => break Some(Err(error)),
                    None => break None,
                };
                let run = run.get_or_insert(key..key);
                run.end = successor(key);
                skipped += 1;
                if let Some(vacant) = self.vacant.borrow().get(&key) {
                    run.end = vacant.end.min(keys.end);
                    rows = self.merged(run.end..keys.end);
                    skipped += LONG_RUN;
                }
            };
            self.vacant.borrow_mut().extend(run.filter(|_| skipped >= LONG_RUN));
            row
        }))
    }

    fn put(&mut self, key: Key, value: Bytes) {
        self.vacant.get_mut().remove(key..successor(key));
        self.recent.set(key, Some(value));
    }

    fn remove(&mut self, key: Key) {
        self.recent.set(key, None);
    }

    fn edit(&mut self, key: Key, change: &mut dyn FnMut(&mut Vec<u8>)) -> Result<()> {
        let Some(value @ Some(_)) = self.recent.rows.get_mut(&key) else {
            let stored = self.get(key)?.unwrap_or_default();
            self.put(key, stored);
            return self.edit(key, change);
        };
        let mut row = value.take().map(Vec::from).unwrap_or_default();
        self.recent.bytes -= row.len();
        change(&mut row);
        self.recent.bytes += row.len();
        *value = (!row.is_empty()).then(|| row.into_boxed_slice().into());
        Ok(())
    }

    fn discard(&mut self, table: u64) {
        self.recent.discarded.push(table);
    }
}
