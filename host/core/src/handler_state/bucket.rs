//! A row that holds several entries. Each slot is a key's hash, its entry's length as a `u32`, and
//! the entry, unless that is large enough to have a row of its own.

use bytes::BufMut;

use super::{StateEntry, StateKey};

const SLOT_HEAD: usize = 16 + 4;
const MAX_INLINE_BYTES: usize = 128;

pub struct Slot<'a> {
    pub key: StateKey,
    pub entry_len: usize,
    /// All of the slot.
    pub bytes: &'a [u8],
}

pub fn is_inline(entry_len: usize) -> bool {
    entry_len <= MAX_INLINE_BYTES
}

impl Slot<'_> {
    pub fn inline(&self) -> Option<StateEntry> {
        is_inline(self.entry_len).then(|| StateEntry(self.bytes[SLOT_HEAD..].to_vec().into()))
    }
}

pub fn slots(mut bucket: &[u8]) -> impl Iterator<Item = Slot<'_>> {
    // Each slot says where the next is, so the processor would wait for memory one line at a time.
    std::hint::black_box(bucket.iter().step_by(64).fold(0, |all, byte| all ^ byte));
    std::iter::from_fn(move || {
        let (key, rest) = bucket.split_first_chunk()?;
        let entry_len = u32::from_le_bytes(*rest.first_chunk()?) as usize;
        let inline_len = if is_inline(entry_len) { entry_len } else { 0 };
        Some(Slot {
            key: StateKey(*key),
            entry_len,
            bytes: bucket.split_off(..SLOT_HEAD + inline_len)?,
        })
    })
}

/// Sets or removes `key`, and returns the length of the entry that it had.
pub fn set(bucket: &mut Vec<u8>, key: StateKey, entry: Option<&StateEntry>) -> Option<usize> {
    let mut start = 0;
    let old = slots(bucket).find(|slot| {
        start += if slot.key == key { 0 } else { slot.bytes.len() };
        slot.key == key
    });
    let (old_len, end) =
        (old.as_ref().map(|old| old.entry_len), start + old.map_or(0, |old| old.bytes.len()));
    let mut slot = [0; SLOT_HEAD + MAX_INLINE_BYTES];
    let mut rest = &mut slot[..];
    if let Some(StateEntry(entry)) = entry {
        rest.put_slice(&key.0);
        rest.put_u32_le(entry.len() as u32);
        rest.put_slice(if is_inline(entry.len()) { entry } else { &[] });
    }
    let len = SLOT_HEAD + MAX_INLINE_BYTES - rest.len();
    bucket.reserve_exact(len.saturating_sub(end - start));
    bucket.splice(start..end, slot[..len].iter().copied());
    old_len
}
