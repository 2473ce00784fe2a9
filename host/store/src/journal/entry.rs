//! What the journal holds: entries of versioned commands, and a vote.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use verdict_core::{Command, Timestamp};

const COMMAND_VERSION: u8 = 1;

/// Commands that are journaled together: after a crash, either all are there or none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub term: u64,
    pub index: u64,
    pub now: Timestamp,
    pub payload: Bytes,
}

/// The latest election that this node took part in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub term: u64,
    pub candidate: u64,
}

impl Entry {
    pub fn new(term: u64, index: u64, now: Timestamp, commands: &[Command]) -> Entry {
        let payload = (COMMAND_VERSION, commands);
        let encoded = postcard::experimental::serialized_size(&payload)
            .and_then(|size| postcard::to_io(&payload, Vec::with_capacity(size)));
        Entry { term, index, now, payload: encoded.expect("commands are plain data").into() }
    }

    pub fn commands(&self) -> Result<Vec<Command>, String> {
        match self.payload.split_first() {
            Some((&COMMAND_VERSION, rest)) => postcard::from_bytes(rest).map_err(|e| e.to_string()),
            _ => Err("its commands are of an unknown version".into()),
        }
    }
}
