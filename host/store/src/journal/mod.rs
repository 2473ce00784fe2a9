//! The write-ahead journal. One write and one `fdatasync` make a whole group of entries durable.
//!
//! It has what a Raft log needs: entries by index, cutting a suffix, purging a prefix, and a vote.
//! Purged files are reused, since syncing an overwrite is much quicker than syncing an append.

mod entry;
mod format;
mod open;
mod tail;

use std::collections::VecDeque;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;

pub use entry::{Entry, Vote};
use format::FileHeader;
use tail::Tail;

use crate::error::At;
use crate::{Error, Result, files};

/// After a purge it keeps twice as many files as that freed, or this many if that is more.
const USUAL_SPARES: usize = 4;

pub struct Journal {
    folder: PathBuf,
    /// A file that has reached this length gets no more groups.
    file_bytes: u64,
    /// Oldest first, and never empty. The last is being written.
    headers: VecDeque<FileHeader>,
    places: VecDeque<Place>,
    next_index: u64,
    tail: Tail,
    spares: Vec<PathBuf>,
    failed: bool,
}

/// Where a group is, and which of its entries have not been cut.
struct Place {
    indexes: Range<u64>,
    generation: u64,
    position: u64,
    len: u64,
}

fn path_of(folder: &Path, generation: u64) -> PathBuf {
    folder.join(format!("{generation:020}.wal"))
}

impl Journal {
    /// The indexes of the entries that it holds.
    pub fn indexes(&self) -> Range<u64> {
        self.places.front().map_or(self.next_index, |place| place.indexes.start)..self.next_index
    }

    /// Appends entries, which must continue its indexes, and returns once they are synced.
    pub fn append(&mut self, entries: &[Entry]) -> Result<()> {
        assert!(entries.iter().zip(self.next_index..).all(|(entry, index)| entry.index == index));
        self.write_group(self.next_index, entries)
    }

    /// Drops the entries from `index` on.
    pub fn cut(&mut self, index: u64) -> Result<()> {
        assert!(index <= self.next_index);
        self.write_group(index, &[])
    }

    /// Records that all is synced, so that damage to the last group cannot pass for a torn write.
    pub fn mark_clean_stop(&mut self) -> Result<()> {
        self.write_group(self.next_index, &[])
    }

    fn write_group(&mut self, first_index: u64, entries: &[Entry]) -> Result<()> {
        // After a failed sync the kernel may call the next one a success without writing anything.
        if std::mem::replace(&mut self.failed, true) {
            return Err(Error::unusable(&self.folder, "failed to sync, and takes no more writes"));
        }
        if self.tail.position >= self.file_bytes {
            self.roll()?;
        }
        let header = *self.headers.back().expect("there is always a file");
        let position = self.tail.position;
        let group = header.encode_group(position, first_index, entries);
        self.tail.append(&group)?;
        self.failed = false;

        let indexes = first_index..first_index + entries.len() as u64;
        let place = Place { indexes, generation: header.generation, position, len: group.len };
        self.next_index = enter(&mut self.places, place);
        Ok(())
    }

    fn roll(&mut self) -> Result<()> {
        let header = FileHeader {
            generation: self.headers[0].generation + self.headers.len() as u64,
            nonce: fastrand::u64(..),
            first_index: self.next_index,
            previous_end: self.tail.position,
        };
        self.tail.move_to(tail::create(&self.folder, &header, self.spares.pop())?)?;
        self.headers.push_back(header);
        Ok(())
    }

    /// Entries from `index` on: whole groups until `max_bytes` is reached, and none past the end.
    pub fn read(&self, index: u64, max_bytes: u64) -> Result<Vec<Entry>> {
        if index < self.indexes().start {
            return Err(Error::Gone);
        }
        let first = self.places.partition_point(|place| place.indexes.end <= index);
        let Some(&Place { generation, position: start, .. }) = self.places.get(first) else {
            return Ok(Vec::new());
        };
        let within = |p: &&Place| p.generation == generation && p.position - start <= max_bytes;
        let places: Vec<_> = self.places.range(first..).take_while(within).collect();
        let end = places.last().map_or(start, |last| last.position + last.len);

        let path = path_of(&self.folder, generation);
        let mut bytes = vec![0; (end - start) as usize];
        File::open(&path).and_then(|file| file.read_exact_at(&mut bytes, start)).at(&path)?;
        let bytes = Bytes::from(bytes);
        let header = self.headers[(generation - self.headers[0].generation) as usize];
        let mut entries = Vec::new();
        for place in places {
            let group =
                header.decode_group(place.position, &bytes[(place.position - start) as usize..]);
            let group =
                group.ok_or_else(|| Error::damaged(&path, place.position, open::BAD_GROUP))?;
            let wanted = index..place.indexes.end;
            entries.extend(group.entries(&bytes).filter(|entry| wanted.contains(&entry.index)));
        }
        Ok(entries)
    }

    /// Frees the files that hold no entry after `index`.
    pub fn purge_through(&mut self, index: u64) -> Result<()> {
        let needed = self.places.partition_point(|place| place.indexes.end <= index + 1);
        let needed = self.places.get(needed).map_or(u64::MAX, |place| place.generation);
        let freed = self.headers.iter().filter(|header| header.generation < needed).count();
        let max_spares = USUAL_SPARES.max(2 * freed);
        self.spares
            .drain(max_spares.min(self.spares.len())..)
            .try_for_each(|spare| files::remove(&spare))?;
        while self.headers.len() > 1
            && let Some(header) = self.headers.pop_front_if(|header| header.generation < needed)
        {
            while self.places.pop_front_if(|place| place.generation == header.generation).is_some()
            {
            }
            // Each step is synced, so a crash never leaves a hole among the files.
            let path = path_of(&self.folder, header.generation);
            let oversized = fs::metadata(&path).at(&path)?.len() > 4 * self.file_bytes;
            if self.spares.len() == max_spares || oversized {
                files::remove(&path)?;
                files::sync(&self.folder)?;
            } else {
                let spare = path.with_extension("spare");
                files::rename(&path, &spare)?;
                self.spares.push(spare);
            }
        }
        Ok(())
    }

    pub fn vote(&self) -> Result<Vote> {
        let path = self.folder.join("vote");
        if !path.exists() {
            return Ok(Vote::default());
        }
        let sealed = fs::read(&path).at(&path)?;
        let vote = files::unseal(&[], &sealed).and_then(|vote| postcard::from_bytes(vote).ok());
        vote.ok_or_else(|| Error::damaged(&path, 0, "the vote fails its checksum"))
    }

    pub fn save_vote(&mut self, vote: Vote) -> Result<()> {
        let bytes = postcard::to_stdvec(&vote).expect("a vote is plain data");
        files::replace(&self.folder.join("vote"), &files::seal(&[], bytes))
    }
}

/// Adds a group, which replaces any entries from its first index on. Returns the next index.
fn enter(places: &mut VecDeque<Place>, place: Place) -> u64 {
    let Range { start, end } = place.indexes;
    while places.pop_back_if(|last| last.indexes.start >= start).is_some() {}
    if let Some(last) = places.back_mut() {
        last.indexes.end = last.indexes.end.min(start);
    }
    if start < end {
        places.push_back(place);
    }
    end
}
