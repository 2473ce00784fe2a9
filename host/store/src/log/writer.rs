//! Changing the logs as applied commands ask, and listing what the next checkpoint has to sync.

use std::collections::{BTreeSet, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};

use parking_lot::MutexGuard;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use verdict_core::{LogChange, Offset, PartitionId, TopicId};

use super::segment::{Segment, Unwritten};
use super::{Log, Manifest, Shelf};
use crate::Result;
use crate::error::At;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'_').remove(b'-');
/// Leaves room for the partition's number in a file name of 255 bytes.
const MAX_NAME_BYTES: usize = 240;

pub struct LogWriter<'a> {
    pub(super) root: &'a Path,
    pub(super) shelf: MutexGuard<'a, Shelf>,
}

/// The logs' part in a checkpoint.
pub(crate) struct Unsynced {
    pub manifest: Manifest,
    /// Files and folders to sync before the manifest is recorded.
    pub written: BTreeSet<PathBuf>,
    /// Files and folders to remove after that.
    pub doomed: Vec<PathBuf>,
}

/// The topic's id keeps it apart from an earlier topic of its name, whose files may still be there.
fn folder_of(partition: PartitionId, topic: &str) -> PathBuf {
    let mut name = utf8_percent_encode(topic, ESCAPED).to_string();
    name.truncate(MAX_NAME_BYTES);
    Path::new(&partition.topic.0.to_string()).join(format!("{name}-{}", partition.index))
}

/// The partition that a change appends to.
fn target(change: &LogChange) -> Option<PartitionId> {
    match change {
        LogChange::Append { partition, .. } => Some(*partition),
        LogChange::Trim { .. } | LogChange::Delete(_) => None,
    }
}

impl LogWriter<'_> {
    pub fn apply(&mut self, mut changes: Vec<LogChange>) -> Result<()> {
        // Each partition gets one write for all its batches. Removals lose nothing by going last.
        changes.sort_by_key(|change| (target(change).is_none(), target(change)));
        for run in changes.chunk_by(|a, b| target(a).is_some() && target(a) == target(b)) {
            match &run[0] {
                LogChange::Append { partition, topic, .. } => {
                    self.append(*partition, topic, run)?
                }
                LogChange::Trim { partition, start } => self.trim(*partition, *start),
                LogChange::Delete(topic) => self.delete(*topic),
            }
        }
        Ok(())
    }

    fn append(&mut self, partition: PartitionId, topic: &str, run: &[LogChange]) -> Result<()> {
        let Shelf { logs, written, .. } = &mut *self.shelf;
        let mut unwritten = Unwritten::default();
        let new_log = || Log { folder: folder_of(partition, topic), segments: VecDeque::new() };
        let log = logs.entry(partition).or_insert_with(new_log);
        let folder = self.root.join(&log.folder);
        if log.segments.is_empty() {
            fs::create_dir_all(&folder).at(&folder)?;
        }
        for change in run {
            let LogChange::Append { segment_bytes, offset, time, batch, .. } = change else {
                continue;
            };
            written.entry(partition).or_insert(*offset);
            let segment = match log.segments.back_mut() {
                Some(last) if last.bytes + batch.bytes.len() as u64 <= *segment_bytes => last,
                full => {
                    full.map_or(Ok(()), |full| {
                        full.write(&folder, std::mem::take(&mut unwritten))
                    })?;
                    log.segments.push_back_mut(Segment::starting_at(*offset))
                }
            };
            assert_eq!(segment.end, *offset, "the state and the log agree on where it ends");
            segment.push(batch, *time, &mut unwritten);
        }
        log.segments.back().map_or(Ok(()), |last| last.write(&folder, unwritten))
    }

    fn trim(&mut self, partition: PartitionId, start: Offset) {
        let Shelf { logs, doomed, .. } = &mut *self.shelf;
        let Some(log) = logs.get_mut(&partition) else { return };
        while let Some(segment) = log.segments.pop_front_if(|segment| segment.end <= start) {
            doomed.extend(segment.paths(&self.root.join(&log.folder)));
        }
    }

    fn delete(&mut self, topic: TopicId) {
        let partitions = PartitionId { topic, index: 0 }..=PartitionId { topic, index: u32::MAX };
        if self.shelf.logs.extract_if(partitions, |_, _| true).count() > 0 {
            self.shelf.doomed.push(self.root.join(topic.0.to_string()));
        }
    }

    pub(crate) fn take_unsynced(&mut self) -> Unsynced {
        let shelf = &mut *self.shelf;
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
            written,
            doomed: std::mem::take(&mut shelf.doomed),
        }
    }
}
