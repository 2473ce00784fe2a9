//! What the journal holds: entries of versioned commands, and a vote.

use std::collections::VecDeque;

use bytes::{BufMut, Bytes, BytesMut};
use postcard::ser_flavors::Flavor;
use serde::{Deserialize, Serialize};
use verdict_core::{Command, Timestamp};

const COMMAND_VERSION: u8 = 1;
/// A smaller batch is quicker to copy than to write as a piece of its own.
const LEND_BYTES: usize = 2 << 10;

/// Commands that are journaled together: after a crash, either all are there or none.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub term: u64,
    pub index: u64,
    pub now: Timestamp,
    /// In pieces, so that large batches need not be copied into it. One that was read has one.
    pub payload: Vec<Bytes>,
}

/// The latest election that this node took part in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub term: u64,
    pub candidate: u64,
}

/// Gathers what postcard writes. When that is the next of the large batches, it takes the batch.
struct Pieces<'a> {
    large: VecDeque<&'a Bytes>,
    done: Vec<Bytes>,
    open: BytesMut,
}

impl Flavor for Pieces<'_> {
    type Output = Vec<Bytes>;

    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.open.put_u8(byte);
        Ok(())
    }

    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        match self.large.pop_front_if(|batch| std::ptr::eq(&batch[..], bytes)) {
            Some(batch) => self.done.extend([self.open.split().freeze(), batch.clone()]),
            None => self.open.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(mut self) -> postcard::Result<Vec<Bytes>> {
        self.done.push(self.open.freeze());
        Ok(self.done)
    }
}

impl Entry {
    pub fn new(term: u64, index: u64, now: Timestamp, commands: &[Command]) -> Entry {
        let batches = commands.iter().flat_map(Command::batches).map(|batch| &batch.bytes);
        let large = batches.filter(|bytes| bytes.len() >= LEND_BYTES).collect();
        let pieces = Pieces {
            large,
            done: Vec::new(),
            open: BytesMut::with_capacity(64 * commands.len() + 192),
        };
        let payload = postcard::serialize_with_flavor(&(COMMAND_VERSION, commands), pieces);
        Entry { term, index, now, payload: payload.expect("commands are plain data") }
    }

    pub fn payload_len(&self) -> usize {
        self.payload.iter().map(Bytes::len).sum()
    }

    pub fn commands(&self) -> Result<Vec<Command>, String> {
        match self.payload.concat().split_first() {
            Some((&COMMAND_VERSION, rest)) => postcard::from_bytes(rest).map_err(|e| e.to_string()),
            _ => Err("its commands are of an unknown version".into()),
        }
    }
}
