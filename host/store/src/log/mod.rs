//! The logs of all partitions, and reading from them. A log is a folder of segments.

mod index;
mod inflated;
mod mapped;
mod open_files;
mod promise;
mod segment;
mod timestamps;
mod writer;

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use lru::LruCache;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use verdict_core::{Offset, PartitionId, Timestamp};

use inflated::Inflated;
use mapped::{Maps, View};
pub use mapped::{Run, StoredBatch};
use open_files::OpenFiles;
pub use promise::Promise;
use promise::Promises;
use segment::Segment;
pub use writer::Unsynced;

use crate::{Error, Result, files};

/// Each takes two of the 65,530 maps that Linux allows a process.
const MAX_MAPPED_SEGMENTS: NonZeroUsize = NonZeroUsize::new(4096).unwrap();

/// Every segment and its length. A checkpoint records it.
pub(crate) type Manifest = BTreeMap<PartitionId, Log>;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Log {
    /// Relative to the folder of all topics.
    folder: PathBuf,
    segments: VecDeque<Segment>,
}

pub struct Logs {
    root: PathBuf,
    shelf: Mutex<Shelf>,
    /// Held while files are written, which the shelf is not.
    writing: Mutex<OpenFiles>,
    promises: Arc<Promises>,
    inflated: Inflated,
}

struct Shelf {
    logs: Manifest,
    mapped: LruCache<(PartitionId, Offset), Arc<Maps>>,
    /// Each partition written since the last checkpoint, and the first offset written.
    written: BTreeMap<PartitionId, Offset>,
    /// Files and folders that the last checkpoint may still refer to.
    doomed: Vec<PathBuf>,
}

impl Logs {
    /// Puts the folder back as the manifest describes it.
    pub(crate) fn recover(root: PathBuf, logs: Manifest) -> Result<Logs> {
        let mut known = std::collections::HashSet::new();
        for log in logs.values() {
            let folder = root.join(&log.folder);
            for segment in &log.segments {
                segment.recover(&folder)?;
                known.extend(segment.paths(&folder));
            }
            known.extend(folder.ancestors().take(2).map(Path::to_path_buf));
        }
        let mut folders = vec![root.clone()];
        while let Some(folder) = folders.pop() {
            for path in files::list(&folder)? {
                if !known.contains(&path) {
                    files::remove(&path)?;
                } else if path.is_dir() {
                    folders.push(path);
                }
            }
        }
        let (written, doomed) = Default::default();
        let mut mapped = LruCache::unbounded();
        mapped.resize(MAX_MAPPED_SEGMENTS);
        let shelf = Mutex::new(Shelf { logs, mapped, written, doomed });
        let (writing, promises, inflated) = Default::default();
        Ok(Logs { root, shelf, writing, promises, inflated })
    }

    /// Make one before anyone can learn from the state of changes that are not yet applied here.
    pub fn promise(&self) -> Promise {
        self.promises.make()
    }

    fn caught_up_shelf(&self) -> MutexGuard<'_, Shelf> {
        self.promises.wait();
        self.shelf.lock()
    }

    /// Runs `read` on the first segment for which `before` is false. It may block on the disk.
    fn with_segment<T>(
        &self,
        partition: PartitionId,
        before: impl Fn(&Segment) -> bool,
        read: impl Fn(&View) -> Result<T>,
    ) -> Result<Option<T>> {
        let mut view = self.view(partition, &before)?;
        if view.is_none() {
            self.promises.wait();
            view = self.view(partition, &before)?;
        }
        let Some(view) = view else { return Ok(None) };
        match read(&view) {
            Err(Error::Damaged { path, .. }) if path.extension() == Some("index".as_ref()) => {
                self.repair_index(partition, &view.segment, path.parent().unwrap_or(&self.root))?;
                self.view(partition, &before)?.map(|view| read(&view)).transpose()
            }
            result => result.map(Some),
        }
    }

    fn view(
        &self,
        partition: PartitionId,
        before: impl Fn(&Segment) -> bool,
    ) -> Result<Option<View>> {
        let Shelf { logs, mapped, .. } = &mut *self.shelf.lock();
        let Some(log) = logs.get(&partition) else { return Ok(None) };
        let Some(&segment) = log.segments.get(log.segments.partition_point(before)) else {
            return Ok(None);
        };
        let key = (partition, segment.base);
        let maps = match mapped.get(&key).filter(|maps| maps.cover(&segment)) {
            Some(maps) => maps.clone(),
            None => {
                let maps = Arc::new(Maps::open(&self.root.join(&log.folder), &segment)?);
                mapped.put(key, maps.clone());
                maps
            }
        };
        Ok(Some(View { segment, maps }))
    }

    fn repair_index(&self, partition: PartitionId, segment: &Segment, folder: &Path) -> Result<()> {
        // This reads the whole segment, which must not hold up appends.
        let index = index::rebuild(folder, segment)?;
        let mut writing = self.writing.lock();
        writing.close_all();
        let Shelf { logs, mapped, .. } = &mut *self.shelf.lock();
        mapped.pop(&(partition, segment.base));
        let mut segments = logs.get(&partition).into_iter().flat_map(|log| &log.segments);
        index::install(folder, segments.find(|s| s.base == segment.base).ok_or(Error::Gone)?, index)
    }

    /// Runs `read` on the segment that holds `offset`.
    fn at_offset<T>(
        &self,
        partition: PartitionId,
        offset: Offset,
        read: impl Fn(&View) -> Result<T>,
    ) -> Result<T> {
        let read =
            |view: &View| if offset < view.segment.base { Err(Error::Gone) } else { read(view) };
        self.with_segment(partition, |segment| segment.end <= offset, read)?.ok_or(Error::Gone)
    }

    /// A copy of the first batches that hold `offsets`, as stored: as many of one segment's as fit.
    pub fn read_run(
        &self,
        partition: PartitionId,
        offsets: Range<Offset>,
        max_bytes: u64,
        at_least_one: bool,
    ) -> Result<Run> {
        let copy = |view: &View| view.copy(offsets.clone(), max_bytes, at_least_one);
        let if_whole = |view: &View| {
            (!view.falls_short(offsets.clone(), max_bytes)?).then(|| copy(view)).transpose()
        };
        if let Some(run) = self.at_offset(partition, offsets.start, if_whole)? {
            return Ok(run);
        }
        // The rest is in the next segment, or has yet to be written.
        self.promises.wait();
        self.at_offset(partition, offsets.start, copy)
    }

    /// The batches that hold the ascending ranges `wanted`, inflated, as far as `max_bytes` reaches.
    /// There is always at least one, so a large message cannot wedge its reader.
    pub fn read(
        &self,
        partition: PartitionId,
        wanted: &[Range<Offset>],
        max_bytes: u64,
    ) -> Result<Vec<StoredBatch>> {
        let mut batches: Vec<StoredBatch> = Vec::new();
        let mut room = max_bytes;
        for range in wanted {
            loop {
                let from = batches.last().map_or(range.start, |b| b.offsets.end.max(range.start));
                if from >= range.end {
                    break;
                }
                let read = |view: &View| view.read(from..range.end, room, batches.is_empty());
                let more = self.at_offset(partition, from, read)?;
                if more.is_empty() {
                    return Ok(batches);
                }
                for mut batch in more {
                    if room == 0 && !batches.is_empty() {
                        return Ok(batches);
                    }
                    let finished = wanted.last().is_some_and(|last| last.end >= batch.offsets.end);
                    batch.inflated =
                        self.inflated.of(partition, &batch, finished).map_err(|problem| {
                            Error::unusable(
                                &self.root,
                                format!("holds an unreadable batch: {problem}"),
                            )
                        })?;
                    let len = batch.inflated.as_ref().unwrap_or(batch.bytes()).len();
                    room = room.saturating_sub(len as u64);
                    batches.push(batch);
                }
            }
        }
        Ok(batches)
    }

    /// The first message appended at or after `time`, if there is one.
    pub fn first_since(&self, partition: PartitionId, time: Timestamp) -> Result<Option<Offset>> {
        let first = |view: &View| view.first_after(|entry| entry.appended < time);
        self.with_segment(partition, |segment| segment.last_append < time, first)
    }

    pub fn append_time(&self, partition: PartitionId, offset: Offset) -> Result<Timestamp> {
        self.at_offset(partition, offset, |view| Ok(view.find(offset)?.1.appended))
    }

    /// The bytes of the segments that hold `offset` and everything after it.
    pub fn bytes_from(&self, partition: PartitionId, offset: Offset) -> u64 {
        let shelf = self.caught_up_shelf();
        let segments = shelf.logs.get(&partition).into_iter().flat_map(|log| &log.segments);
        segments.filter(|segment| segment.end > offset).map(|segment| segment.bytes).sum()
    }

    /// Where the log must start to keep the fewest segments that come to `bytes`, and at least one.
    pub fn start_to_keep(&self, partition: PartitionId, bytes: u64) -> Offset {
        let shelf = self.caught_up_shelf();
        let segments = shelf.logs.get(&partition).into_iter().flat_map(|log| &log.segments);
        let mut total = 0;
        let kept = segments.rev().take_while_inclusive(|segment| {
            total += segment.bytes;
            total < bytes
        });
        kept.last().map_or(0, |segment| segment.base)
    }
}
