//! One segment of a partition: a file of batches and its index, appended to with `write`.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use verdict_core::{Batch, Offset, Timestamp};

use super::index::{self, ENTRY_LEN, IndexEntry};
use super::open_files::Slot;
use crate::error::At;
use crate::{Error, Result, batch, files};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Segment {
    pub base: Offset,
    pub end: Offset,
    pub bytes: u64,
    pub batches: u64,
    pub last_append: Timestamp,
    pub max_timestamp_ms: i64,
}

/// Batches and their index entries, gathered for one write to each file.
#[derive(Default)]
pub struct Unwritten<'a> {
    /// Each as [`batch::placed`] splits it.
    batches: Vec<([u8; batch::PLACE_LEN], &'a [u8])>,
    index: Vec<u8>,
}

impl Segment {
    pub fn starting_at(base: Offset) -> Segment {
        Segment {
            base,
            end: base,
            bytes: 0,
            batches: 0,
            last_append: Timestamp(0),
            max_timestamp_ms: i64::MIN,
        }
    }

    pub fn log_path(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{:020}.log", self.base))
    }

    pub fn index_path(&self, folder: &Path) -> PathBuf {
        folder.join(format!("{:020}.index", self.base))
    }

    pub fn paths(&self, folder: &Path) -> [PathBuf; 2] {
        [self.log_path(folder), self.index_path(folder)]
    }

    pub fn index_bytes(&self) -> u64 {
        self.batches * ENTRY_LEN as u64
    }

    pub fn push<'a>(
        &mut self,
        batch: &'a Batch,
        appended: Timestamp,
        unwritten: &mut Unwritten<'a>,
    ) {
        let (offset, position, len) = (self.end, self.bytes as u32, batch.bytes.len() as u32);
        let max_timestamp_ms = self.max_timestamp_ms.max(batch::max_timestamp_ms(&batch.bytes));
        unwritten.batches.push(batch::placed(&batch.bytes, offset));
        IndexEntry { offset, appended, max_timestamp_ms, position, len }
            .write(&mut unwritten.index);
        self.end += u64::from(batch.count);
        self.bytes += u64::from(len);
        self.batches += 1;
        self.last_append = appended;
        self.max_timestamp_ms = max_timestamp_ms;
    }

    /// Writes what was pushed.
    pub fn write(&self, folder: &Path, unwritten: &Unwritten<'_>, slot: &mut Slot) -> Result<()> {
        if unwritten.batches.is_empty() {
            return Ok(());
        }
        let (_, [log, index]) = match slot {
            Some(open) if open.0 == self.base => open,
            _ => {
                let [log, index] = self.paths(folder).map(|path| files::open(&path));
                slot.insert((self.base, [log?, index?]))
            }
        };
        let batches = unwritten.batches.iter().flat_map(|(place, rest)| [place, *rest]);
        files::write_up_to(log, self.bytes, batches)
            .or_else(|e| Err(e).at(&self.log_path(folder)))?;
        files::write_up_to(index, self.index_bytes(), [&unwritten.index[..]])
            .or_else(|e| Err(e).at(&self.index_path(folder)))
    }

    /// Cuts the files back to what the checkpoint recorded; the journal has the rest.
    pub fn recover(&self, folder: &Path) -> Result<()> {
        let log_path = self.log_path(folder);
        let len = cut(&log_path, self.bytes)?;
        if len < self.bytes {
            let problem =
                format!("it is missing or cut short, and should have {} bytes", self.bytes);
            return Err(Error::damaged(&log_path, len, problem));
        }
        if cut(&self.index_path(folder), self.index_bytes())? < self.index_bytes() {
            index::install(folder, self, index::rebuild(folder, self)?)?;
        }
        Ok(())
    }
}

/// Shortens a file to `len` if it is longer, and returns the length that it had.
fn cut(path: &Path, len: u64) -> Result<u64> {
    let had = if path.exists() { path.metadata().at(path)?.len() } else { 0 };
    if had > len {
        files::open(path)?.set_len(len).at(path)?;
    }
    Ok(had)
}
