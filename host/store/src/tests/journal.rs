use std::fs;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use verdict_core::Timestamp;

use super::{find, flip_byte, noise};
use crate::{Entry, Error, Journal, Vote, files};

const FILE_BYTES: u64 = 1000;

fn entry(index: u64, payload: impl Into<bytes::Bytes>) -> Entry {
    Entry { term: index / 3, index, now: Timestamp(index * 7), payload: vec![payload.into()] }
}

fn contents(journal: &Journal) -> Vec<Entry> {
    let mut entries = Vec::new();
    let held = journal.indexes();
    while held.start + (entries.len() as u64) < held.end {
        entries.extend(journal.read(held.start + entries.len() as u64, 300).unwrap());
    }
    entries
}

fn wal_files(folder: &Path) -> Vec<PathBuf> {
    let all = files::list(folder).unwrap().into_iter();
    all.filter(|path| path.extension().is_some_and(|kind| kind == "wal")).collect()
}

/// A closed journal with one group for each payload.
fn journal_of(payloads: &[&'static str], clean_stop: bool) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut journal = Journal::open(folder.path(), FILE_BYTES).unwrap();
    for (index, payload) in (1..).zip(payloads) {
        journal.append(&[entry(index, *payload)]).unwrap();
    }
    if clean_stop {
        journal.mark_clean_stop().unwrap();
    }
    folder
}

#[test]
fn random_appends_cuts_purges_and_torn_writes_survive_reopening() {
    for seed in 0..12 {
        let mut rng = Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let (mut model, mut purged) = (Vec::<Entry>::new(), 0);
        for _ in 0..80 {
            let mut journal = Journal::open(folder.path(), FILE_BYTES).unwrap();
            let first = journal.indexes().start;
            assert!(first <= purged + 1, "seed {seed}: an entry that was not purged is gone");
            assert_eq!(contents(&journal), model[first as usize - 1..], "seed {seed}");

            let next = model.len() as u64 + 1;
            let indexes = next..next + rng.u64(1..4);
            let entries: Vec<_> = indexes.map(|index| entry(index, noise(&mut rng, 200))).collect();
            match rng.u32(0..10) {
                0 => {
                    let index = rng.u64(purged + 1..=next);
                    journal.cut(index).unwrap();
                    model.truncate(index as usize - 1);
                }
                1 | 2 => {
                    purged = rng.u64(purged..next);
                    journal.purge_through(purged).unwrap();
                }
                3 => journal.mark_clean_stop().unwrap(),
                4 => {
                    let marker = format!("torn {}", rng.u64(..));
                    journal.append(&[entry(next, marker.clone())]).unwrap();
                    let last = wal_files(folder.path()).pop().unwrap();
                    let at = find(&last, marker.as_bytes()) - 20 + rng.usize(..marker.len() + 20);
                    match rng.bool() {
                        true => flip_byte(&last, at),
                        false => files::open(&last).unwrap().set_len(at as u64).unwrap(),
                    }
                    continue;
                }
                _ => {
                    journal.append(&entries).unwrap();
                    model.extend(entries);
                }
            }
            assert_eq!(contents(&journal), model[journal.indexes().start as usize - 1..]);
        }
    }
}

#[test]
fn a_bad_group_is_damage_if_a_later_group_or_a_clean_stop_shows_it_was_synced() {
    for (payloads, clean_stop) in
        [(&["one", "victim", "three"][..], false), (&["one", "victim"], true)]
    {
        // Every byte of the group, from its header to the end of its payload.
        for back in -5..=44 {
            let folder = journal_of(payloads, clean_stop);
            let file = wal_files(folder.path()).remove(0);
            let payload = find(&file, b"victim");
            flip_byte(&file, payload.strict_sub_signed(back));
            let Err(Error::Damaged { path, offset, .. }) = Journal::open(folder.path(), FILE_BYTES)
            else {
                panic!("damage {back} bytes before the payload went unnoticed");
            };
            assert_eq!((path, offset), (file, payload as u64 - 44));
        }
    }
}

#[test]
fn damage_at_the_end_of_an_earlier_file_is_not_a_torn_tail() {
    let long = "victim".repeat(200).leak();
    let folder = journal_of(&[long, "next"], false);
    let first = wal_files(folder.path()).remove(0);
    flip_byte(&first, find(&first, b"victim"));
    let opened = Journal::open(folder.path(), FILE_BYTES);
    assert!(matches!(opened, Err(Error::Damaged { path, .. }) if path == first));
}

#[test]
fn a_missing_file_is_named() {
    let long = "x".repeat(1200).leak();
    let folder = journal_of(&[long, long, long], true);
    fs::remove_file(&wal_files(folder.path())[1]).unwrap();
    let error = Journal::open(folder.path(), FILE_BYTES).err().unwrap().to_string();
    assert!(error.ends_with("00000000000000000002.wal is missing"), "{error}");
}

#[test]
fn purged_files_are_reused() {
    let folder = tempfile::tempdir().unwrap();
    let mut journal = Journal::open(folder.path(), 100_000).unwrap();
    for index in 1..20 {
        journal.append(&[entry(index, vec![7; 100_000])]).unwrap();
        journal.purge_through(index).unwrap();
    }
    assert_eq!(files::list(folder.path()).unwrap().len(), 2);
    assert_eq!(Journal::open(folder.path(), 100_000).unwrap().indexes(), 19..20);
}

#[test]
fn a_vote_is_kept() {
    let folder = journal_of(&[], false);
    let vote = Vote { term: 4, candidate: 2 };
    Journal::open(folder.path(), FILE_BYTES).unwrap().save_vote(vote).unwrap();
    assert_eq!(Journal::open(folder.path(), FILE_BYTES).unwrap().vote().unwrap(), vote);
}

#[test]
fn groups_that_end_anywhere_in_a_block_or_span_many_megabytes_are_read_back() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(1));
    let mut journal = Journal::open(folder.path(), u64::MAX / 8).unwrap();
    let near = |len: usize| (len - 112..len).step_by(8);
    let mut model = Vec::new();
    for (index, len) in (1..).zip(near(4096).chain([9 << 20]).chain(near(4 << 20).take(3))) {
        let mut payload = vec![0; len];
        rng.fill(&mut payload);
        journal.append(std::slice::from_ref(model.push_mut(entry(index, payload)))).unwrap();
    }
    assert!(contents(&Journal::open(folder.path(), FILE_BYTES).unwrap()) == model);
}
