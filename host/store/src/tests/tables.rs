use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;
use verdict_core::{Key, Tables};

use super::noise;
use crate::{Checkpoint, Store};

fn key(rng: &mut Rng) -> Key {
    Key { table: rng.u64(1..3), major: rng.u64(0..2), minor: rng.u64(0..60) }
}

#[test]
fn tables_agree_with_a_map_before_during_and_after_checkpoints() {
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        let folder = tempfile::tempdir().unwrap();
        let mut store = Store::open(folder.path()).unwrap();
        let (mut model, mut durable) = (BTreeMap::new(), BTreeMap::new());
        let mut in_progress = None;
        for _ in 0..3000 {
            let (a, b) = (key(&mut rng), key(&mut rng));
            let keys = a.min(b)..a.max(b);
            match rng.u32(0..200) {
                0..120 => {
                    let value = Bytes::from(noise(&mut rng, 10));
                    store.tables.put(a, value.clone());
                    model.insert(a, value);
                }
                120..130 => {
                    for (key, _) in model.extract_if(keys, |_, _| true).take(20) {
                        store.tables.remove(key);
                    }
                }
                130..197 => {
                    assert_eq!(store.tables.get(a).unwrap().as_ref(), model.get(&a), "seed {seed}");
                    let scanned = store.tables.scan(keys.clone()).map(Result::unwrap);
                    let expected = model.range(keys).map(|(key, value)| (*key, value.clone()));
                    assert!(scanned.eq(expected), "seed {seed}");
                }
                197 | 198 => match in_progress.take() {
                    None => {
                        let Store { state, tables, .. } = &mut store;
                        let checkpoint = Checkpoint::take(state, tables);
                        in_progress = Some((checkpoint, model.clone()));
                    }
                    Some((checkpoint, rows)) => {
                        store.tables.advance(
                            store
                                .checkpoints
                                .write(checkpoint, store.logs.take_unsynced())
                                .unwrap(),
                        );
                        durable = rows;
                    }
                },
                _ => {
                    drop(store);
                    store = Store::open(folder.path()).unwrap();
                    (model, in_progress) = (durable.clone(), None);
                }
            }
        }
    }
}

#[test]
fn a_discarded_table_leaves_the_disk_and_its_neighbours_stay() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = Store::open(folder.path()).unwrap();
    for table in 1..4 {
        store.tables.put(Key { table, major: 0, minor: 0 }, Bytes::new());
    }
    store.tables.discard(2);
    let checkpoint = Checkpoint::take(&store.state, &mut store.tables);
    store.tables.advance(store.checkpoints.write(checkpoint, store.logs.take_unsynced()).unwrap());
    let rows = store.tables.scan(Key::all_of(0).start..Key::all_of(9).end);
    assert_eq!(rows.map(|row| row.unwrap().0.table).collect::<Vec<_>>(), [1, 3]);
}
