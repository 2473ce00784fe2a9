//! Opening a journal: finding its groups, and telling a torn tail from damage.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::format::{FILE_HEADER_LEN, FileHeader};
use super::{Journal, Place, Tail, enter, path_of, tail};
use crate::error::At;
use crate::{Error, Result, files};

pub const BAD_GROUP: &str = "a journal group that was synced fails its checksum";

impl Journal {
    pub fn open(folder: &Path, file_bytes: u64) -> Result<Journal> {
        let listing = files::list(folder)?;
        let of_kind = |kind: &str| -> Vec<PathBuf> {
            listing.iter().filter(|path| path.extension() == Some(kind.as_ref())).cloned().collect()
        };
        let (mut paths, mut spares) = (of_kind("wal"), of_kind("spare"));
        if paths.is_empty() {
            let nonce = fastrand::u64(..);
            let header = FileHeader { generation: 1, nonce, first_index: 1, previous_end: 0 };
            paths.push(tail::create(folder, &header, spares.pop())?);
        }

        let mut scan = Scan::default();
        for path in &paths {
            scan.file(folder, path)?;
        }
        let Scan { headers, places, next_index, end: position, torn } = scan;
        let (path, header) = (paths.remove(paths.len() - 1), headers[headers.len() - 1]);
        let file = files::open(&path)?;
        if torn {
            tracing::warn!(file = %path.display(), position, "cut a torn write off the journal");
            file.set_len(position).at(&path)?;
            file.write_all_at(&header.end_mark(position), position).at(&path)?;
        }
        // The last group, or the file's name, may be only in the page cache so far.
        file.sync_all().at(&path)?;
        files::sync(folder)?;

        Ok(Journal {
            folder: folder.into(),
            file_bytes,
            headers,
            places,
            next_index,
            tail: Tail::at(path, position)?,
            spares,
            failed: false,
        })
    }
}

#[derive(Default)]
struct Scan {
    headers: VecDeque<FileHeader>,
    places: VecDeque<Place>,
    next_index: u64,
    /// Where the groups of the last file scanned end, and whether its end mark is missing.
    end: u64,
    torn: bool,
}

impl Scan {
    fn file(&mut self, folder: &Path, path: &Path) -> Result<()> {
        let bytes = fs::read(path).at(path)?;
        let header = FileHeader::decode(&bytes).filter(|h| path_of(folder, h.generation) == path);
        let header = header.ok_or_else(|| Error::damaged(path, 0, "its header is not valid"))?;
        if let Some(previous) = self.headers.back() {
            if header.generation != previous.generation + 1 {
                return Err(Error::unusable(
                    &path_of(folder, previous.generation + 1),
                    "is missing",
                ));
            }
            if header.previous_end != self.end {
                return Err(Error::damaged(
                    &path_of(folder, previous.generation),
                    self.end,
                    BAD_GROUP,
                ));
            }
        }
        self.headers.push_back(header);
        self.next_index = header.first_index;

        let (generation, mut position) = (header.generation, FILE_HEADER_LEN);
        while let Some(group) = header.decode_group(position, &bytes[position as usize..]) {
            let indexes = group.first_index..group.first_index + group.count();
            let place = Place { indexes, generation, position, len: group.len };
            self.next_index = enter(&mut self.places, place);
            position += group.len;
        }
        if header.shows_synced(&bytes, position) {
            return Err(Error::damaged(path, position, BAD_GROUP));
        }
        self.end = position;
        self.torn = !bytes[position as usize..].starts_with(&header.end_mark(position));
        Ok(())
    }
}
