//! One key of a handler's state, its value, and a change to it.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{PartitionId, Timestamp};

/// The time that it was written, and the length of its key.
const HEAD: usize = 8 + 2;
/// What an entry takes on disk besides its key and value, roughly.
const OVERHEAD: u64 = 40;

/// Keys come from messages, so the hash is one that their sender cannot make collide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StateKey(pub(super) [u8; 16]);

/// A key and its value, as they are stored.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateEntry(pub(super) Bytes);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StateWrite {
    pub partition: PartitionId,
    pub key: StateKey,
    /// `None` deletes it.
    pub entry: Option<StateEntry>,
}

impl StateKey {
    pub fn of(key: &[u8]) -> StateKey {
        StateKey(*Sha256::digest(key).first_chunk().expect("a digest has 32 bytes"))
    }
}

impl StateEntry {
    pub const MAX_KEY_BYTES: usize = 4 << 10;
    pub const MAX_VALUE_BYTES: usize = 1 << 20;

    pub fn new(key: &[u8], value: &[u8], written: Timestamp) -> StateEntry {
        let mut stored = Vec::with_capacity(HEAD + key.len() + value.len());
        stored.put_u64_le(written.0);
        stored.put_u16_le(key.len().try_into().expect("a key's length has been checked"));
        stored.extend_from_slice(key);
        stored.extend_from_slice(value);
        StateEntry(stored.into())
    }

    pub fn written(&self) -> Timestamp {
        Timestamp(u64::from_le_bytes(*self.0.first_chunk().expect("an entry has a head")))
    }

    pub fn key_and_value(&self) -> (&[u8], &[u8]) {
        self.0[HEAD..].split_at(u16::from_le_bytes([self.0[8], self.0[9]]).into())
    }

    pub fn is_live(&self, ttl: Option<Duration>, now: Timestamp) -> bool {
        ttl.is_none_or(|ttl| self.written() + ttl > now)
    }

    /// What it counts for against a limit.
    pub fn size(&self) -> u64 {
        StateEntry::size_for(self.0.len())
    }

    pub(super) fn size_for(stored_len: usize) -> u64 {
        (stored_len - HEAD) as u64 + OVERHEAD
    }
}
