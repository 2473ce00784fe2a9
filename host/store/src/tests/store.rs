use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::slice;

use fastrand::Rng;
use tempfile::TempDir;
use verdict_core::{Command, Effects, Offset, PartitionId, Timestamp, TopicSettings};

use super::{find, flip_byte, noise};
use crate::batch::{Builder, Header};
use crate::{Checkpoint, Entry, Error, Store, files};

/// A store with the topic "t", driven as the broker drives it.
struct Rig {
    store: Store,
    folder: TempDir,
}

fn open(path: &Path) -> crate::Result<Store> {
    Store::open_with(path, 4000)
}

fn create_topic() -> Command {
    let settings = TopicSettings { segment_bytes: 1024, ..TopicSettings::default() };
    Command::CreateTopic { name: "t".into(), partitions: 2, settings }
}

fn files_under(folder: &Path) -> Vec<PathBuf> {
    let expand = |path: PathBuf| if path.is_dir() { files_under(&path) } else { vec![path] };
    files::list(folder).unwrap().into_iter().flat_map(expand).collect()
}

impl Rig {
    fn new() -> Rig {
        let folder = tempfile::tempdir().unwrap();
        let mut rig = Rig { store: open(folder.path()).unwrap(), folder };
        rig.commit(create_topic());
        rig
    }

    /// Thirty checkpointed batches of one message each, "message 00" and on, in several segments.
    fn filled() -> Rig {
        let mut rig = Rig::new();
        for n in 0..30 {
            rig.append(0, &[format!("message {n:02}").into_bytes()]);
        }
        rig.checkpoint();
        rig
    }

    /// Each entry's time is ten times its index.
    fn commit(&mut self, command: Command) {
        let Store { state, tables, logs, journal, .. } = &mut self.store;
        let (index, now) = (state.applied + 1, Timestamp((state.applied + 1) * 10));
        journal.append(&[Entry::new(0, index, now, slice::from_ref(&command))]).unwrap();
        let mut effects = Effects::default();
        state.apply(tables, index, now, command, &mut effects).unwrap();
        logs.apply(effects.logs).unwrap();
    }

    fn partition(&self, index: u32) -> PartitionId {
        self.store.state.catalog.topic(&"t".into()).unwrap().partition(index).unwrap()
    }

    fn append(&mut self, partition: u32, values: &[Vec<u8>]) {
        let mut batch = Builder::new(5);
        values.iter().for_each(|value| batch.push(None, Some(value), &[]));
        self.commit(Command::Append {
            partition: self.partition(partition),
            batch: batch.finish(),
        });
    }

    fn checkpoint(&mut self) {
        let Store { state, tables, logs, journal, checkpoints, .. } = &mut self.store;
        let checkpoint = Checkpoint::take(state, tables);
        tables.advance(checkpoints.write(checkpoint, logs.take_unsynced()).unwrap());
        journal.purge_through(state.applied).unwrap();
    }

    fn reopen(self) -> Rig {
        drop(self.store);
        Rig { store: open(self.folder.path()).unwrap(), folder: self.folder }
    }

    fn log_files(&self, kind: &str) -> Vec<PathBuf> {
        let all = files_under(&self.folder.path().join("topics")).into_iter();
        all.filter(|path| path.to_str().unwrap().ends_with(kind)).collect()
    }

    fn read(&self, partition: u32, from: Offset, max_bytes: u64) -> crate::Result<Vec<Vec<u8>>> {
        let partition = self.partition(partition);
        let wanted = from..self.store.state.partitions[&partition].end;
        let mut values = Vec::new();
        for batch in self.store.logs.read(partition, slice::from_ref(&wanted), max_bytes)? {
            let mut records = batch.records();
            for offset in batch.offsets.start.max(from)..batch.offsets.end {
                values.push(records.seek(offset).unwrap().value.unwrap().to_vec());
            }
        }
        Ok(values)
    }
}

#[test]
fn every_committed_message_survives_losing_all_that_was_not_synced() {
    for seed in 0..6 {
        let mut rng = Rng::with_seed(seed);
        let mut rig = Rig::new();
        let mut model: [(usize, Vec<Vec<u8>>); 2] = Default::default();
        let mut synced = BTreeMap::new();
        for _ in 0..70 {
            let partition = rng.u32(0..2);
            let (start, values) = &mut model[partition as usize];
            match rng.u32(0..20) {
                0..3 => {
                    rig.checkpoint();
                    let with_len = |path: PathBuf| (path.clone(), path.metadata().unwrap().len());
                    synced = rig.log_files("").into_iter().map(with_len).collect();
                }
                3 | 4 => {
                    *start = rng.usize(*start..=values.len());
                    let partition = rig.partition(partition);
                    rig.commit(Command::Trim { partition, start: *start as u64 });
                }
                5 => {
                    rig.commit(Command::DeleteTopic { name: "t".into() });
                    rig.commit(create_topic());
                    model = Default::default();
                }
                _ => {
                    let new: Vec<_> = (0..rng.u32(1..5)).map(|_| noise(&mut rng, 300)).collect();
                    rig.append(partition, &new);
                    values.extend(new);
                }
            }

            for path in rig.log_files("") {
                let mut bytes = fs::read(&path).unwrap();
                bytes.truncate(synced.get(&path).copied().unwrap_or(0) as usize);
                bytes.extend(noise(&mut rng, 50));
                match synced.contains_key(&path) || rng.bool() {
                    true => fs::write(&path, bytes).unwrap(),
                    false => fs::remove_file(&path).unwrap(),
                }
            }
            rig = rig.reopen();
            for (partition, (start, values)) in (0..).zip(&model) {
                let from = rng.usize(*start..=values.len());
                assert_eq!(
                    rig.read(partition, from as u64, u64::MAX).unwrap(),
                    values[from..],
                    "seed {seed}"
                );
            }
        }
    }
}

#[test]
fn keys_tombstones_and_duplicate_headers_round_trip() {
    let mut rig = Rig::new();
    let headers = [("a", Some(&b"1"[..])), ("a", None), ("é", Some(&[0; 200]))];
    let headers = headers.map(|(name, value)| Header { name, value });
    let mut batch = Builder::new(-3);
    batch.push(Some(b""), None, &headers);
    batch.push(None, Some(b""), &[]);
    rig.commit(Command::Append { partition: rig.partition(0), batch: batch.finish() });

    let batches = rig.store.logs.read(rig.partition(0), slice::from_ref(&(0..2)), 0).unwrap();
    let mut records = batches[0].records();
    let (first, second) = (records.seek(0).unwrap(), records.seek(1).unwrap());
    assert_eq!((first.key, first.value, first.timestamp_ms), (Some(&[][..]), None, -3));
    assert!(first.headers.iter().eq(headers));
    assert_eq!((second.key, second.value, second.headers.len()), (None, Some(&[][..]), 0));
}

#[test]
fn a_read_returns_whole_batches_within_its_limit_and_at_least_one() {
    let rig = Rig::filled();
    let batch_bytes = 78;
    for (limit, count) in
        [(0, 1), (2 * batch_bytes - 1, 1), (2 * batch_bytes, 2), (20 * batch_bytes, 20)]
    {
        let values = rig.read(0, 5, limit).unwrap();
        assert_eq!((values.len(), &values[0][..]), (count, &b"message 05"[..]));
    }
}

#[test]
fn scattered_offsets_are_read_without_the_batches_between() {
    let rig = Rig::filled();
    let batches = rig.store.logs.read(rig.partition(0), &[1..2, 20..22], u64::MAX).unwrap();
    assert_eq!(batches.iter().map(|b| b.offsets.start).collect::<Vec<_>>(), [1, 20, 21]);
}

#[test]
fn append_times_survive_a_restart() {
    let rig = Rig::filled().reopen();
    let (logs, partition) = (&rig.store.logs, rig.partition(0));
    assert_eq!(logs.append_time(partition, 17).unwrap(), Timestamp(190));
    let first_since = |time| logs.first_since(partition, Timestamp(time)).unwrap();
    assert_eq!([0, 190, 191, 311].map(first_since), [Some(0), Some(17), Some(18), None]);
}

#[test]
fn a_missing_or_damaged_index_is_rebuilt_and_makes_nothing_older() {
    let rig = Rig::filled();
    let indexes = rig.log_files(".index");
    fs::remove_file(&indexes[0]).unwrap();
    flip_byte(&indexes[1], 3);
    let rig = rig.reopen();
    assert_eq!(rig.read(0, 0, u64::MAX).unwrap().len(), 30);
    assert!(rig.store.logs.append_time(rig.partition(0), 5).unwrap() >= Timestamp(70));
}

#[test]
fn a_damaged_batch_is_reported_with_its_place_and_never_returned() {
    // Its value, then the offset and the length, which its own checksum leaves out.
    for back in [0, 60, 56] {
        let rig = Rig::filled();
        let file = rig.log_files(".log").remove(0);
        flip_byte(&file, find(&file, b"message 03") - back);
        assert_eq!(rig.read(0, 0, u64::MAX).unwrap().len(), 3);
        let Err(Error::Damaged { path, offset, .. }) = rig.read(0, 3, u64::MAX) else { panic!() };
        assert_eq!((path, offset), (file, 3 * 78));
        assert_eq!(rig.read(0, 4, u64::MAX).unwrap().len(), 26);
    }
}

#[test]
fn a_segment_that_was_cut_short_is_reported() {
    let Rig { store, folder } = Rig::filled();
    let file = files_under(&folder.path().join("topics")).remove(1);
    drop(store);
    files::open(&file).unwrap().set_len(100).unwrap();
    assert!(
        matches!(open(folder.path()), Err(Error::Damaged { path, offset: 100, .. }) if path == file)
    );
}

#[test]
fn files_go_only_once_a_checkpoint_covers_their_deletion() {
    let mut rig = Rig::filled();
    rig.commit(Command::Trim { partition: rig.partition(0), start: 27 });
    assert_eq!(rig.log_files(".log").len(), 3);
    rig.checkpoint();
    assert!(rig.log_files(".log")[0].ends_with("t-0/00000000000000000026.log"));
    assert!(matches!(rig.read(0, 0, 0), Err(Error::Gone)));

    rig.commit(Command::DeleteTopic { name: "t".into() });
    assert_eq!(rig.log_files(".log").len(), 1);
    rig.checkpoint();
    assert!(files::list(&rig.folder.path().join("topics")).unwrap().is_empty());
}

#[test]
fn a_lost_checkpoint_is_refused_before_any_segment_is_touched() {
    let mut rig = Rig::new();
    for _ in 0..5 {
        rig.append(0, &[vec![0; 5000]]);
    }
    rig.checkpoint();
    let (segments, Rig { store, folder }) = (rig.log_files(".log"), rig);
    drop(store);
    fs::remove_file(folder.path().join("checkpoint.redb")).unwrap();
    let error = open(folder.path()).err().unwrap().to_string();
    assert!(error.contains("the checkpoint needs those from 1"), "{error}");
    assert!(segments.iter().all(|path| path.exists()));
}

#[test]
fn a_folder_that_is_locked_foreign_or_newer_is_refused() {
    let refusal = |path: &Path| open(path).err().unwrap().to_string();
    let Rig { store, folder } = Rig::new();
    assert!(refusal(folder.path()).ends_with("is in use by another Verdict broker"));
    drop(store);
    fs::write(folder.path().join("format"), "verdict 2\n").unwrap();
    assert!(refusal(folder.path()).contains("has the format \"verdict 2\""));
    fs::remove_file(folder.path().join("format")).unwrap();
    assert!(refusal(folder.path()).ends_with("is neither empty nor a Verdict data folder"));
}
