//! The journal file that is being written. Groups go past the page cache, since only recovery reads
//! them again: that halves the time that a large one takes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use memmap2::MmapMut;

use super::format::{Encoded, FILE_HEADER_LEN, FileHeader};
use super::path_of;
use crate::error::At;
use crate::{Result, files};

/// A direct write is of whole blocks, from memory that is aligned to one.
const BLOCK: usize = 4 << 10;
const STAGE_BYTES: usize = 4 << 20;
/// A small group that would lengthen its file brings this many zeros, so the next ones overwrite.
const GROW_BYTES: usize = 256 << 10;

pub struct Tail {
    file: File,
    path: PathBuf,
    /// Where the next group goes.
    pub position: u64,
    len: u64,
    /// Between writes, it starts with the block that `position` is in.
    stage: MmapMut,
}

/// Gives a file its header before its name, so that every `.wal` file has a whole one.
pub fn create(folder: &Path, header: &FileHeader, spare: Option<PathBuf>) -> Result<PathBuf> {
    let path = path_of(folder, header.generation);
    let spare = spare.unwrap_or_else(|| path.with_extension("spare"));
    let file = files::open(&spare)?;
    file.write_all_at(&header.encode(), 0).and_then(|()| file.sync_data()).at(&spare)?;
    files::rename(&spare, &path).map(|()| path)
}

/// Returns the file and its length, and reads the part of `position`'s block that comes before it.
fn open(path: &Path, position: u64, stage: &mut [u8]) -> Result<(File, u64)> {
    let (file, kept) = (files::open(path)?, position as usize % BLOCK);
    file.read_exact_at(&mut stage[..kept], position - kept as u64).at(path)?;
    // A file system that refuses this takes the same writes through its cache.
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::DIRECT);
    let len = file.metadata().at(path)?.len();
    Ok((file, len))
}

impl Tail {
    pub fn at(path: PathBuf, position: u64) -> Result<Tail> {
        let mut stage = MmapMut::map_anon(STAGE_BYTES).at(&path)?;
        // The disk then gets a few long pieces, and not one for each page.
        #[cfg(target_os = "linux")]
        let _ = stage.advise(memmap2::Advice::HugePage);
        let (file, len) = open(&path, position, &mut stage)?;
        Ok(Tail { file, path, position, len, stage })
    }

    /// Goes on in a file that has only its header.
    pub fn move_to(&mut self, path: PathBuf) -> Result<()> {
        (self.file, self.len) = open(&path, FILE_HEADER_LEN, &mut self.stage)?;
        (self.path, self.position) = (path, FILE_HEADER_LEN);
        Ok(())
    }

    /// Returns once the group is synced. After an error, nothing more may be written.
    pub fn append(&mut self, group: &Encoded<'_>) -> Result<()> {
        self.write(group).and_then(|()| self.file.sync_data()).at(&self.path)
    }

    fn write(&mut self, group: &Encoded<'_>) -> io::Result<()> {
        let mut filled = self.position as usize % BLOCK;
        let mut start = self.position - filled as u64;
        for mut piece in group.pieces() {
            while !piece.is_empty() {
                if filled == STAGE_BYTES {
                    self.file.write_all_at(&self.stage, start)?;
                    (start, filled) = (start + STAGE_BYTES as u64, 0);
                }
                let (now, later) = piece.split_at(piece.len().min(STAGE_BYTES - filled));
                self.stage[filled..][..now.len()].copy_from_slice(now);
                (filled, piece) = (filled + now.len(), later);
            }
        }
        let grows = start + filled as u64 > self.len && group.len < GROW_BYTES as u64 / 8;
        let end = (filled + if grows { GROW_BYTES } else { 0 }).next_multiple_of(BLOCK);
        self.stage[filled..end].fill(0);
        self.file.write_all_at(&self.stage[..end], start)?;

        self.len = self.len.max(start + end as u64);
        self.position += group.len;
        // The end mark was staged last, and it is at the new position.
        let staged = (self.position - start) as usize;
        self.stage.copy_within(staged - staged % BLOCK..staged, 0);
        Ok(())
    }
}
