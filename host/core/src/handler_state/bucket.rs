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

/// The bucket with `key` set or removed, and the length of the entry that it had.
pub fn with(bucket: &[u8], key: StateKey, entry: Option<&StateEntry>) -> (Vec<u8>, Option<usize>) {
    let mut start = 0;
    let old = slots(bucket).find(|slot| {
        start += if slot.key == key { 0 } else { slot.bytes.len() };
        slot.key == key
    });
    let after = &bucket[start + old.as_ref().map_or(0, |old| old.bytes.len())..];
    let inline = entry.map(|entry| if is_inline(entry.0.len()) { &entry.0[..] } else { &[] });
    let mut new =
        Vec::with_capacity(start + after.len() + inline.map_or(0, |bytes| SLOT_HEAD + bytes.len()));
    new.extend_from_slice(&bucket[..start]);
    new.extend_from_slice(after);
    if let Some((entry, inline)) = entry.zip(inline) {
        new.extend_from_slice(&key.0);
        new.put_u32_le(entry.0.len() as u32);
        new.extend_from_slice(inline);
    }
    (new, old.map(|old| old.entry_len))
}
