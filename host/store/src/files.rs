//! The file operations and checksums that every part of the store shares.

use std::fs::{self, File, OpenOptions};
use std::io::{self, IoSlice, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};

use crc_fast::{CrcAlgorithm, Digest};

use crate::Result;
use crate::error::At;

/// Opens a file to read and write at given positions, creating it if need be.
pub fn open(path: &Path) -> Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path).at(path)
}

/// Writes pieces one after another so that they reach `end`, without first copying them together.
pub fn write_up_to<'a>(
    file: &File,
    end: u64,
    pieces: impl IntoIterator<Item = &'a [u8]>,
) -> io::Result<()> {
    let mut pieces: Vec<_> = pieces.into_iter().map(IoSlice::new).collect();
    let mut position = end - pieces.iter().map(|piece| piece.len() as u64).sum::<u64>();
    let mut rest = &mut pieces[..];
    while position < end {
        let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(file, rest, position))?;
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        IoSlice::advance_slices(&mut rest, written);
        position += written as u64;
    }
    Ok(())
}

/// Works through `items` on up to so many threads, of which this is one.
pub fn in_parallel<T: Sync>(
    items: &[T],
    threads: usize,
    work: impl Fn(&T) -> Result<()> + Sync,
) -> Result<()> {
    let next = AtomicUsize::new(0);
    let drain = || {
        std::iter::from_fn(|| items.get(next.fetch_add(1, Ordering::Relaxed))).try_for_each(&work)
    };
    std::thread::scope(|scope| {
        let helpers: Vec<_> = (1..threads.min(items.len())).map(|_| scope.spawn(drain)).collect();
        drain()?;
        helpers.into_iter().try_for_each(|helper| helper.join().expect("file work does not panic"))
    })
}

/// Syncs a file or a folder.
pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at(path)
}

pub fn sync_parent(path: &Path) -> Result<()> {
    sync(path.parent().filter(|parent| parent != &Path::new("")).unwrap_or(Path::new(".")))
}

/// Renames a file within its folder, durably.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).at(from)?;
    sync_parent(to)
}

/// Where a file is put together before it takes its name.
pub fn draft_of(path: &Path) -> PathBuf {
    path.with_extension("draft")
}

/// Replaces a file so that a crash leaves either the old one or the new one.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = draft_of(path);
    let mut file = File::create(&draft).at(&draft)?;
    file.write_all(bytes).and_then(|()| file.sync_all()).at(&draft)?;
    rename(&draft, path)
}

/// Removes a file, or a folder with all that is in it, if it exists.
pub fn remove(path: &Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.at(path),
    }
}

/// A folder's entries, sorted.
pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder).at(folder)?.map(|entry| Ok(entry.at(folder)?.path()));
    let mut paths = entries.collect::<Result<Vec<_>>>()?;
    paths.sort();
    Ok(paths)
}

pub fn crc(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The CRC-32C of the pieces, one after another.
pub fn crc_of<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> u32 {
    let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
    pieces.into_iter().for_each(|piece| digest.update(piece));
    digest.finalize() as u32
}

/// Appends a checksum that also covers `salt`, which says where the bytes belong.
pub fn seal(salt: &[u8], mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc_of([salt, &bytes]).to_le_bytes());
    bytes
}

pub fn unseal<'a>(salt: &[u8], sealed: &'a [u8]) -> Option<&'a [u8]> {
    let (bytes, crc) = sealed.split_last_chunk()?;
    (crc_of([salt, bytes]) == u32::from_le_bytes(*crc)).then_some(bytes)
}
