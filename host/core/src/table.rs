//! Ordered tables for whatever grows per message. The store pages them to disk behind a bounded
//! cache, so a million delayed messages cost no more memory than a thousand.

use std::marker::PhantomData;
use std::ops::Range;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ids::Counter;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub table: u64,
    pub major: u64,
    pub minor: u64,
}

impl Key {
    /// Every key of one table.
    pub fn all_of(table: u64) -> Range<Key> {
        Key { table, major: 0, minor: 0 }..Key { table: table + 1, major: 0, minor: 0 }
    }
}

pub type Rows<'a> = Box<dyn Iterator<Item = Result<(Key, Bytes)>> + 'a>;

/// Reads fail only with [`Error::Storage`]. Writes become durable with the next checkpoint.
pub trait Tables {
    fn get(&self, key: Key) -> Result<Option<Bytes>>;
    fn scan(&self, keys: Range<Key>) -> Rows<'_>;
    fn put(&mut self, key: Key, value: Bytes);
    fn remove(&mut self, key: Key);
    /// Changes a row, in place if it can. No row is an empty one, and an empty one is removed.
    fn edit(&mut self, key: Key, change: &mut dyn FnMut(&mut Vec<u8>)) -> Result<()> {
        let mut row = self.get(key)?.map(Vec::from).unwrap_or_default();
        change(&mut row);
        if row.is_empty() {
            self.remove(key)
        } else {
            self.put(key, row.into())
        }
        Ok(())
    }
    /// Frees a whole table, which is never read again.
    fn discard(&mut self, table: u64);
}

/// The major and minor parts of a key.
pub(crate) type Row = (u64, u64);

/// A typed handle on one table.
#[derive(Debug, Serialize, Deserialize)]
#[serde(bound = "")]
pub(crate) struct Table<V> {
    id: u64,
    value: PhantomData<fn() -> V>,
}

impl<V: Serialize + DeserializeOwned> Table<V> {
    pub fn new(ids: &mut Counter) -> Self {
        Table { id: ids.next(), value: PhantomData }
    }

    fn key(&self, (major, minor): Row) -> Key {
        Key { table: self.id, major, minor }
    }

    pub fn get(&self, tables: &dyn Tables, row: Row) -> Result<Option<V>> {
        tables.get(self.key(row))?.map(|bytes| decode(&bytes)).transpose()
    }

    pub fn scan<'a>(
        &self,
        tables: &'a dyn Tables,
        rows: Range<Row>,
    ) -> impl Iterator<Item = Result<(Row, V)>> + use<'a, V> {
        let rows =
            (!rows.is_empty()).then(|| tables.scan(self.key(rows.start)..self.key(rows.end)));
        rows.into_iter().flatten().map(|row| {
            let (key, bytes) = row?;
            Ok(((key.major, key.minor), decode(&bytes)?))
        })
    }

    pub fn put(&self, tables: &mut dyn Tables, row: Row, value: &V) {
        let bytes = postcard::to_stdvec(value).expect("table values are plain data");
        tables.put(self.key(row), bytes.into_boxed_slice().into());
    }

    pub fn remove(&self, tables: &mut dyn Tables, row: Row) {
        tables.remove(self.key(row));
    }

    pub fn discard(self, tables: &mut dyn Tables) {
        tables.discard(self.id);
    }
}

fn decode<V: DeserializeOwned>(bytes: &[u8]) -> Result<V> {
    postcard::from_bytes(bytes).map_err(|e| Error::Storage(format!("unreadable table row: {e}")))
}
