//! A segment's index: one checksummed entry per batch, with what the batch's own checksum leaves
//! out (its offset and length) and the times to search by.

use std::fs;
use std::ops::Range;
use std::path::Path;

use bytes::{Buf, BufMut};
use verdict_core::{Offset, Timestamp};

use super::segment::Segment;
use crate::error::At;
use crate::{Error, Result, batch, files};

pub const ENTRY_LEN: usize = 36;

#[derive(Clone, Copy, Debug)]
pub struct IndexEntry {
    pub offset: Offset,
    pub appended: Timestamp,
    /// The latest timestamp of any message in the segment, up to and including this batch.
    pub max_timestamp_ms: i64,
    pub position: u32,
    pub len: u32,
}

impl IndexEntry {
    /// Where its batch is in the log.
    pub fn bytes(&self) -> Range<usize> {
        self.position as usize..self.position as usize + self.len as usize
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        let start = out.len();
        out.put_u64_le(self.offset);
        out.put_u64_le(self.appended.0);
        out.put_i64_le(self.max_timestamp_ms);
        out.put_u32_le(self.position);
        out.put_u32_le(self.len);
        out.put_u32_le(files::crc(&out[start..]));
    }

    /// Returns `None` if it fails its checksum.
    pub fn read(bytes: &[u8; ENTRY_LEN]) -> Option<IndexEntry> {
        let mut fields = &bytes[..];
        let entry = IndexEntry {
            offset: fields.get_u64_le(),
            appended: Timestamp(fields.get_u64_le()),
            max_timestamp_ms: fields.get_i64_le(),
            position: fields.get_u32_le(),
            len: fields.get_u32_le(),
        };
        (fields.get_u32_le() == files::crc(&bytes[..ENTRY_LEN - 4])).then_some(entry)
    }
}

/// Makes a segment's index anew from its batches. They all get the segment's last append time,
/// so that nothing expires early.
pub fn rebuild(folder: &Path, segment: &Segment) -> Result<Vec<u8>> {
    let log_path = segment.log_path(folder);
    let mut log = fs::read(&log_path).at(&log_path)?;
    log.truncate(segment.bytes as usize);
    let mut index = Vec::with_capacity(segment.index_bytes() as usize);
    let (mut offset, mut position, mut max_timestamp_ms) = (segment.base, 0, i64::MIN);
    while offset < segment.end {
        let damaged = |problem| Error::damaged(&log_path, position as u64, problem);
        let extent = batch::check(&log[position..]).map_err(damaged)?;
        if extent.offset != offset {
            return Err(damaged("a batch has the wrong offset"));
        }
        let (appended, len) = (segment.last_append, extent.len as u32);
        max_timestamp_ms = max_timestamp_ms.max(batch::max_timestamp_ms(&log[position..]));
        IndexEntry { offset, appended, max_timestamp_ms, position: position as u32, len }
            .write(&mut index);
        offset += u64::from(extent.count);
        position += extent.len;
    }
    Ok(index)
}

/// Puts a rebuilt index in place, keeping any entries that were added meanwhile. It is not synced:
/// if it is lost, it is rebuilt again.
pub fn install(folder: &Path, segment: &Segment, mut index: Vec<u8>) -> Result<()> {
    let path = segment.index_path(folder);
    if (index.len() as u64) < segment.index_bytes() {
        index.extend(fs::read(&path).at(&path)?.get(index.len()..).unwrap_or_default());
    }
    let draft = files::draft_of(&path);
    fs::write(&draft, index).and_then(|()| fs::rename(&draft, &path)).at(&path)?;
    tracing::warn!(file = %path.display(), "rebuilt an index that was missing or damaged");
    Ok(())
}
