//! Reading a segment through memory maps. Nothing is returned before its checksum is checked.

use std::fs::File;
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use memmap2::{Mmap, MmapOptions};
use verdict_core::{Offset, Timestamp};

use super::index::{ENTRY_LEN, IndexEntry};
use super::segment::Segment;
use crate::batch::{self, Extent, Records};
use crate::error::At;
use crate::{Buffer, Error, Result};

/// A checked batch.
#[derive(Clone, Debug)]
pub struct StoredBatch {
    pub offsets: Range<Offset>,
    pub appended: Timestamp,
    bytes: Bytes,
    /// Its records, if they are compressed and have been [inflated](super::Logs::read).
    pub(super) inflated: Option<Bytes>,
}

/// A copy of checked batches that lie one after another in a segment.
#[derive(Default)]
pub struct Run {
    pub bytes: Bytes,
    /// The offset after the last.
    pub end: Offset,
    /// Some batch [is enveloped](StoredBatch::is_enveloped).
    pub enveloped: bool,
}

impl Run {
    /// They have no append time, and are not inflated.
    pub fn batches(mut self) -> impl Iterator<Item = StoredBatch> {
        std::iter::from_fn(move || {
            let Extent { offset, count, len } = batch::check(&self.bytes).ok()?;
            let (offsets, bytes) = (offset..offset + u64::from(count), self.bytes.split_to(len));
            Some(StoredBatch { offsets, appended: Timestamp(0), bytes, inflated: None })
        })
    }
}

impl StoredBatch {
    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    pub fn records(&self) -> Records<'_> {
        Records::of(&self.bytes, self.inflated.as_deref(), self.offsets.start)
    }

    /// The memory that it takes beside the page cache.
    pub fn inflated_len(&self) -> usize {
        self.inflated.as_ref().map_or(0, Bytes::len)
    }

    /// Whether some record has an AMQP envelope. Such a batch is never compressed.
    pub fn is_enveloped(&self) -> bool {
        batch::is_enveloped(&self.bytes)
    }
}

struct Map {
    memory: Mmap,
    path: PathBuf,
}

impl Map {
    /// Maps past the end of the file, so that a growing segment is seldom mapped again.
    #[expect(unsafe_code)]
    fn open(path: PathBuf, len: u64) -> Result<Map> {
        let file = File::open(&path).at(&path)?;
        let room = (len as usize).next_power_of_two().max(1 << 20);
        // SAFETY: the folder lock keeps other brokers away, this one only appends to the file, and
        // only bytes that it has already written are read.
        let memory = unsafe { MmapOptions::new().len(room).map(&file) }.at(&path)?;
        Ok(Map { memory, path })
    }

    /// Brings pages in now, where a failing disk is an error. Touching them would be a signal.
    fn populate(&self, bytes: Range<usize>) -> Result<()> {
        #[cfg(target_os = "linux")]
        match self.memory.advise_range(memmap2::Advice::PopulateRead, bytes.start, bytes.len()) {
            // Kernels before 5.14 do not know this advice.
            Err(error) if error.kind() != ErrorKind::InvalidInput => {
                return Err(self.unreadable(bytes.start));
            }
            _ => {}
        }
        Ok(())
    }

    fn copy(&self, bytes: Range<usize>) -> Result<Bytes> {
        let file = match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Error::Gone),
            file => file.at(&self.path)?,
        };
        let mut copy = Buffer::new(bytes.len());
        file.read_exact_at(&mut copy, bytes.start as u64)
            .map_err(|_| self.unreadable(bytes.start))?;
        Ok(copy.freeze())
    }

    fn unreadable(&self, position: usize) -> Error {
        Error::damaged(
            &self.path,
            position as u64,
            "it cannot be read there, or has been cut short",
        )
    }
}

pub struct Maps {
    log: Map,
    index: Map,
    index_populated: AtomicUsize,
}

impl Maps {
    pub fn open(folder: &Path, segment: &Segment) -> Result<Maps> {
        Ok(Maps {
            log: Map::open(segment.log_path(folder), segment.bytes)?,
            index: Map::open(segment.index_path(folder), segment.index_bytes())?,
            index_populated: AtomicUsize::new(0),
        })
    }

    pub fn cover(&self, segment: &Segment) -> bool {
        segment.bytes <= self.log.memory.len() as u64
            && segment.index_bytes() <= self.index.memory.len() as u64
    }
}

/// Keeps a map alive for as long as any slice of its log.
struct LogOwner(Arc<Maps>);

impl AsRef<[u8]> for LogOwner {
    fn as_ref(&self) -> &[u8] {
        &self.0.log.memory
    }
}

/// A segment as it was at one moment.
pub struct View {
    pub segment: Segment,
    pub maps: Arc<Maps>,
}

impl View {
    fn index(&self) -> Result<&[[u8; ENTRY_LEN]]> {
        let len = self.segment.index_bytes() as usize;
        let populated = self.maps.index_populated.load(Ordering::Relaxed);
        if populated < len {
            self.maps.index.populate(populated..len)?;
            self.maps.index_populated.fetch_max(len, Ordering::Relaxed);
        }
        Ok(self.maps.index.memory[..len].as_chunks().0)
    }

    fn entry(&self, number: usize) -> Result<IndexEntry> {
        IndexEntry::read(&self.index()?[number]).ok_or_else(|| {
            let at = (number * ENTRY_LEN) as u64;
            Error::damaged(&self.maps.index.path, at, "an index entry fails its checksum")
        })
    }

    /// How many batches there are for which `before` holds, given that those come first.
    fn count_while(&self, before: impl Fn(IndexEntry) -> bool) -> Result<usize> {
        let (mut low, mut high) = (0, self.segment.batches as usize);
        while low < high {
            let middle = low.midpoint(high);
            if before(self.entry(middle)?) { low = middle + 1 } else { high = middle }
        }
        Ok(low)
    }

    /// The entry of the batch that holds `offset`, and its number.
    pub fn find(&self, offset: Offset) -> Result<(usize, IndexEntry)> {
        let number = self.count_while(|entry| entry.offset <= offset)?.saturating_sub(1);
        Ok((number, self.entry(number)?))
    }

    /// The offset of the first batch for which `before` is false, or else the segment's end.
    pub fn first_after(&self, before: impl Fn(IndexEntry) -> bool) -> Result<Offset> {
        match self.count_while(before)? {
            number if number as u64 == self.segment.batches => Ok(self.segment.end),
            number => Ok(self.entry(number)?.offset),
        }
    }

    /// Which batches hold the first of `offsets`, as many as fit in `room` bytes.
    fn select(
        &self,
        offsets: Range<Offset>,
        room: u64,
        at_least_one: bool,
    ) -> Result<Range<usize>> {
        let (first, start) = self.find(offsets.start)?;
        let limit = room.saturating_add(start.position.into());
        let end = self
            .count_while(|entry| entry.offset < offsets.end && entry.bytes().end as u64 <= limit)?;
        Ok(first..end.max(first + usize::from(at_least_one)))
    }

    /// Whether the segment ends before both `offsets` and `room` do.
    pub fn falls_short(&self, offsets: Range<Offset>, room: u64) -> Result<bool> {
        Ok(self.segment.end < offsets.end
            && self.select(offsets, room, true)?.end as u64 == self.segment.batches)
    }

    /// What comes before damage is good, so it is an error only for a batch that is `needed`.
    fn check(
        &self,
        bytes: &[u8],
        offset: Offset,
        position: usize,
        needed: bool,
    ) -> Result<Option<Extent>> {
        let placed = |extent: Extent| {
            (extent.offset == offset).then_some(extent).ok_or("a batch has the wrong offset")
        };
        match batch::check(bytes).and_then(placed) {
            Err(why) if needed => Err(Error::damaged(&self.maps.log.path, position as u64, why)),
            checked => Ok(checked.ok()),
        }
    }

    /// The batches that are [selected](Self::select), in the mapped file.
    pub fn read(
        &self,
        offsets: Range<Offset>,
        room: u64,
        at_least_one: bool,
    ) -> Result<Vec<StoredBatch>> {
        let entries = self.select(offsets, room, at_least_one)?.map(|number| self.entry(number));
        let entries = entries.collect::<Result<Vec<_>>>()?;
        let (Some(first), Some(last)) = (entries.first(), entries.last()) else {
            return Ok(Vec::new());
        };
        self.maps.log.populate(first.bytes().start..last.bytes().end)?;

        let log = Bytes::from_owner(LogOwner(self.maps.clone()));
        let mut batches = Vec::with_capacity(entries.len());
        for entry in entries {
            let (bytes, needed) = (log.slice(entry.bytes()), at_least_one && batches.is_empty());
            let Some(extent) = self.check(&bytes, entry.offset, entry.bytes().start, needed)?
            else {
                break;
            };
            let offsets = entry.offset..entry.offset + u64::from(extent.count);
            batches.push(StoredBatch { offsets, appended: entry.appended, bytes, inflated: None });
        }
        Ok(batches)
    }

    /// The same, for a reader that only passes them on. Mapping pages to touch them once costs more
    /// than a copy, and makes them count as this process's memory.
    pub fn copy(&self, offsets: Range<Offset>, room: u64, at_least_one: bool) -> Result<Run> {
        let numbers = self.select(offsets, room, at_least_one)?;
        if numbers.is_empty() {
            return Ok(Run::default());
        }
        let (first, last) = (self.entry(numbers.start)?, self.entry(numbers.end - 1)?);
        let start = first.bytes().start;
        let mut bytes = self.maps.log.copy(start..last.bytes().end)?;
        let (mut len, mut end, mut enveloped) = (0, first.offset, false);
        while let Some(extent) =
            self.check(&bytes[len..], end, start + len, at_least_one && len == 0)?
        {
            enveloped |= batch::is_enveloped(&bytes[len..]);
            (len, end) = (len + extent.len, end + u64::from(extent.count));
        }
        bytes.truncate(len);
        Ok(Run { bytes, end, enveloped })
    }
}
