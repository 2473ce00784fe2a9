//! A handler's state against a plain map.

use std::collections::BTreeMap;

use super::rig::MemoryTables;
use crate::ids::Counter;
use crate::*;

#[test]
fn random_writes_of_any_size_are_found_listed_counted_and_swept() {
    let (mut rng, mut tables) = (fastrand::Rng::with_seed(1), MemoryTables::default());
    let mut state = HandlerState::new(&mut Counter(0), Timestamp(7));
    let mut model = BTreeMap::new();
    for _ in 0..20_000 {
        let key = rng.u32(0..4000).to_le_bytes().to_vec();
        let found = state.get(&tables, StateKey::of(&key)).unwrap();
        assert_eq!(found.map(|entry| entry.key_and_value().1.to_vec()).as_ref(), model.get(&key));
        let value = (rng.u8(0..4) > 0).then(|| vec![rng.u8(..); rng.usize(0..230)]);
        let entry = value.as_ref().map(|value| StateEntry::new(&key, value, Timestamp(7)));
        state.set(&mut tables, StateKey::of(&key), entry.as_ref()).unwrap();
        match value {
            Some(value) => model.insert(key, value),
            None => model.remove(&key),
        };
    }
    let (mut listed, mut next) = (Vec::new(), Some(0));
    while let Some(from) = next {
        listed.extend(state.page(&tables, from).unwrap().0);
        next = state.sweep(&mut tables, from, Timestamp(7)).unwrap();
    }
    assert_eq!(
        (state.entries, state.bytes),
        (listed.len() as u64, listed.iter().map(StateEntry::size).sum())
    );
    let pairs = listed.iter().map(StateEntry::key_and_value);
    assert_eq!(
        pairs.map(|(key, value)| (key.to_vec(), value.to_vec())).collect::<BTreeMap<_, _>>(),
        model
    );

    std::iter::successors(Some(0), |&from| state.sweep(&mut tables, from, Timestamp(8)).unwrap())
        .count();
    let rows = tables.scan(Key::all_of(0).start..Key::all_of(9).end).count();
    assert_eq!((state.entries, state.bytes, rows), (0, 0, 0));
}
