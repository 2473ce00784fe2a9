//! A handler's durable values for the message's partition. Changes take effect only if the call acks.

use bytesize::ByteSize;
use verdict_node::rules::{StateEntry, StateKey, Timestamp};

use super::Guest;
use crate::batch::Batch;
use crate::bindings::handler::verdict::plugin::state::Host;
use crate::error::Fault;
use crate::leash::Leash;
use crate::locks::Turn;
use crate::notebook::{Notebook, Place};

/// For one call, whether it reads or writes them.
const MAX_KEYS: usize = 10_000;
const MAX_BYTES: u64 = 32 << 20;

fn call_quota() -> String {
    format!("one call can use at most {MAX_KEYS} state keys and {} of state", ByteSize(MAX_BYTES))
}

/// Locks a key, and reads it into the batch's notebook.
fn fetch(leash: &mut Leash, place: Place) -> Result<(), Fault> {
    let locked = lock(leash, place);
    let Batch { claim, handler, notebook, locks, .. } = leash.batch();
    let read = locked
        .and_then(|()| claim.read_state(*handler, place.0, place.1).map_err(|_| Fault::Aborted));
    let (entry, stored_bytes) = read.inspect_err(|_| locks.release(claim.lease.id, [place]))?;
    notebook.enter(place, entry, stored_bytes);
    Ok(())
}

fn lock(leash: &mut Leash, place: Place) -> Result<(), Fault> {
    let batch = leash.batch();
    if batch.locks.try_take(batch.claim.lease.id, place) {
        return Ok(());
    }
    // Its holder may be waiting for a key that only finished calls have needed.
    batch.report();
    match batch.locks.line_up(batch.claim.lease.id, place) {
        Turn::Now => Ok(()),
        Turn::Later(turn) => leash.wait_for_others(turn).map(drop),
        Turn::Never(winner) => {
            batch.lost_to = Some(winner);
            Err(Fault::Deadlock)
        }
    }
}

impl Guest {
    pub(super) fn notebook(&mut self) -> &mut Notebook {
        self.leash.batch.as_mut().map_or(&mut self.rehearsal.notebook, |batch| &mut batch.notebook)
    }

    fn now(&self) -> Timestamp {
        self.leash.batch.as_ref().map_or(Timestamp(0), |batch| batch.broker.now())
    }

    /// Has the running call touch a key. Returns `None` if the call is past its quota.
    fn touch(&mut self, key: &[u8]) -> Result<Option<Place>, Fault> {
        self.acted = true;
        let home = self.leash.batch.as_ref().map_or(self.rehearsal.home, |batch| batch.home);
        let (place, notebook) = ((home, StateKey::of(key)), self.notebook());
        if notebook.touch(place) {
            return Ok(Some(place));
        }
        if notebook.call_keys() >= MAX_KEYS || notebook.call_bytes >= MAX_BYTES {
            return Ok(None);
        }
        match self.leash.batch {
            Some(_) => fetch(&mut self.leash, place)?,
            None => {
                self.rehearsal
                    .keys
                    .insert(place.1, key[..key.len().min(StateEntry::MAX_KEY_BYTES)].into());
                self.rehearsal.notebook.enter(place, None, 0);
            }
        }
        self.charge_for_staged().map(|()| Some(place))
    }

    /// For `get` and `delete`, which have no way to fail but to end the call.
    fn must_touch(&mut self, key: &[u8]) -> Result<Place, Fault> {
        self.touch(key)?.ok_or_else(|| Fault::OverQuota(call_quota()))
    }

    fn store(&mut self, key: &[u8], value: &[u8]) -> Result<Result<(), String>, Fault> {
        if key.len() > StateEntry::MAX_KEY_BYTES || value.len() > StateEntry::MAX_VALUE_BYTES {
            let [key, value] = [StateEntry::MAX_KEY_BYTES, StateEntry::MAX_VALUE_BYTES]
                .map(|len| ByteSize(len as u64));
            return Ok(Err(format!("a state key can have at most {key}, and a value {value}")));
        }
        let Some(place) = self.touch(key)?.filter(|_| self.notebook().call_bytes < MAX_BYTES)
        else {
            return Ok(Err(call_quota()));
        };
        let (entry, limit) = (StateEntry::new(key, value, self.now()), self.terms.state_bytes);
        if !self.notebook().draft(place, Some(entry), limit) {
            let limit = ByteSize(limit);
            return Ok(Err(format!(
                "this partition's state is at its limit of {limit}; see --state-limit and --state-ttl"
            )));
        }
        self.charge_for_staged().map(Ok)
    }
}

impl Host for Guest {
    fn get(&mut self, key: Vec<u8>) -> wasmtime::Result<Option<Vec<u8>>> {
        let (place, ttl) = (self.must_touch(&key)?, self.terms.state_ttl);
        let now = ttl.map(|_| self.now()).unwrap_or_default();
        let entry = self.notebook().get(place).filter(|entry| entry.is_live(ttl, now));
        Ok(entry.map(|entry| entry.key_and_value().1.to_vec()))
    }

    fn set(&mut self, key: Vec<u8>, value: Vec<u8>) -> wasmtime::Result<Result<(), String>> {
        Ok(self.store(&key, &value)?.map_err(|why| self.output.refuse(why)))
    }

    fn delete(&mut self, key: Vec<u8>) -> wasmtime::Result<()> {
        let place = self.must_touch(&key)?;
        self.notebook().draft(place, None, 0);
        Ok(())
    }
}
