//! Changing the logs as applied commands ask, and listing what the next checkpoint has to sync.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use verdict_core::{LogChange, Offset, PartitionId, TopicId};

use super::open_files::Slot;
use super::segment::{Segment, Unwritten};
use super::{Log, Logs, Manifest, Shelf};
use crate::error::At;
use crate::{Result, files};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-');
/// Leaves room for the partition's number in a file name of 255 bytes.
const MAX_NAME_BYTES: usize = 240;

/// Writing gets another thread for each so many bytes, if it has partitions to share out.
const BYTES_PER_THREAD: u64 = 512 << 10;
static MAX_THREADS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(4));

/// The batches for one partition, laid out in its segments.
struct Appends<'a> {
    partition: PartitionId,
    folder: PathBuf,
    first: Offset,
    /// Each as it will be, and what it lacks for that.
    segments: Vec<(Segment, Unwritten<'a>)>,
}

/// The logs' part in a checkpoint.
pub struct Unsynced {
    pub(crate) manifest: Manifest,
    /// Files and folders to sync before the manifest is recorded.
    pub(crate) written: Vec<PathBuf>,
    /// Files and folders to remove after that.
    pub(crate) doomed: Vec<PathBuf>,
}

/// The topic's id keeps it apart from an earlier topic of its name, whose files may still be there.
fn folder_of(partition: PartitionId, topic: &str) -> PathBuf {
    let mut name = utf8_percent_encode(topic, ESCAPED).to_string();
    name.truncate(MAX_NAME_BYTES);
    Path::new(&partition.topic.0.to_string()).join(format!("{name}-{}", partition.index))
}

impl Appends<'_> {
    fn write(&self, root: &Path, slot: &mut Slot) -> Result<()> {
        let folder = root.join(&self.folder);
        if self.segments.iter().any(|(segment, _)| segment.base == self.first) {
            fs::create_dir_all(&folder).at(&folder)?;
        }
        self.segments.iter().try_for_each(|(segment, new)| segment.write(&folder, new, slot))
    }
}

impl Shelf {
    fn lay_out<'a>(&self, run: &'a [LogChange]) -> Option<Appends<'a>> {
        let LogChange::Append { partition, topic, offset: first, .. } = &run[0] else {
            return None;
        };
        let log = self.logs.get(partition);
        let last = log.and_then(|log| log.segments.back());
        let mut segments = Vec::from_iter(last.map(|&last| (last, Unwritten::default())));
        for change in run {
            let LogChange::Append { segment_bytes, offset, time, batch, .. } = change else {
                continue;
            };
            let (segment, unwritten) = match segments.last_mut() {
                Some(last) if last.0.bytes + batch.bytes.len() as u64 <= *segment_bytes => last,
                _ => segments.push_mut((Segment::starting_at(*offset), Unwritten::default())),
            };
            assert_eq!(segment.end, *offset, "the state and the log agree on where it ends");
            segment.push(batch, *time, unwritten);
        }
        let folder = log.map_or_else(|| folder_of(*partition, topic), |log| log.folder.clone());
        Some(Appends { partition: *partition, folder, first: *first, segments })
    }

    /// Shows readers what has been written.
    fn enter(&mut self, Appends { partition, folder, first, segments }: Appends<'_>) {
        self.written.entry(partition).or_insert(first);
        let log = self.logs.entry(partition).or_insert(Log { folder, segments: VecDeque::new() });
        log.segments.pop_back();
        log.segments.extend(segments.into_iter().map(|(segment, _)| segment));
    }

    fn trim(&mut self, root: &Path, partition: PartitionId, start: Offset) {
        let Some(log) = self.logs.get_mut(&partition) else { return };
        while let Some(segment) = log.segments.pop_front_if(|segment| segment.end <= start) {
            self.doomed.extend(segment.paths(&root.join(&log.folder)));
        }
    }

    fn delete(&mut self, root: &Path, topic: TopicId) {
        let partitions = PartitionId { topic, index: 0 }..=PartitionId { topic, index: u32::MAX };
        if self.logs.extract_if(partitions, |_, _| true).count() > 0 {
            self.doomed.push(root.join(topic.0.to_string()));
        }
    }
}

impl Logs {
    /// Readers go on meanwhile.
    pub fn apply(&self, mut changes: Vec<LogChange>) -> Result<()> {
        let mut open = self.writing.lock();
        // Each partition gets one write for all its batches. Removals lose nothing by going last.
        changes.sort_by_key(|change| (change.target().is_none(), change.target()));
        let (appends, removals) =
            changes.split_at(changes.partition_point(|c| c.target().is_some()));
        let bytes: u64 = appends.iter().map(LogChange::bytes).sum();
        let threads = MAX_THREADS.min((bytes / BYTES_PER_THREAD) as usize);

        let (runs, shelf) = (appends.chunk_by(|a, b| a.target() == b.target()), self.shelf.lock());
        let appends: Vec<_> = runs.filter_map(|run| shelf.lay_out(run)).collect();
        drop(shelf);
        appends.iter().for_each(|each| open.admit(each.partition));
        files::in_parallel(&appends, threads, |each| {
            open.with(each.partition, |slot| each.write(&self.root, slot))
        })?;

        let mut shelf = self.shelf.lock();
        appends.into_iter().for_each(|each| shelf.enter(each));
        for removal in removals {
            match *removal {
                LogChange::Trim { partition, start } => shelf.trim(&self.root, partition, start),
                LogChange::Delete(topic) => shelf.delete(&self.root, topic),
                LogChange::Append { .. } => {}
            }
        }
        Ok(())
    }

    /// How many partitions the next checkpoint will have to sync.
    pub fn unsynced_partitions(&self) -> usize {
        self.shelf.lock().written.len()
    }

    pub fn take_unsynced(&self) -> Unsynced {
        self.writing.lock().close_all();
        let shelf = &mut *self.shelf.lock();
        let mut written = BTreeSet::new();
        for (partition, from) in std::mem::take(&mut shelf.written) {
            let Some(log) = shelf.logs.get(&partition) else { continue };
            let folder = self.root.join(&log.folder);
            for segment in log.segments.iter().rev().take_while(|segment| segment.end > from) {
                written.extend(segment.paths(&folder));
                if segment.base >= from {
                    written.extend(folder.ancestors().take(3).map(Path::to_path_buf));
                }
            }
        }
        // A map would keep a removed file's space, and an idle broker has no use for these.
        shelf.mapped.clear();
        Unsynced {
            manifest: shelf.logs.clone(),
            written: written.into_iter().collect(),
            doomed: std::mem::take(&mut shelf.doomed),
        }
    }
}
