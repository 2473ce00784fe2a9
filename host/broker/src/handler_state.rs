//! Reading what handlers store, and sweeping out what is past its TTL.

use std::sync::Arc;

use verdict_core::{
    Command, HandlerId, Name, PartitionId, Reply, StateEntry, StateKey, Timestamp, Whereabouts,
};

use crate::shared::Shared;
use crate::{Broker, Claim, Message, Result};

/// What a handler stores for one partition.
pub struct StateSize {
    pub partition: PartitionId,
    pub topic: Arc<str>,
    pub entries: u64,
    pub bytes: u64,
}

impl Claim {
    /// The partition whose state a redriven message has.
    pub fn home_of(&self, message: &Message<'_>) -> Result<PartitionId> {
        self.shared.dispatch(self.lease.subscription, |d, _| {
            Ok(d.home_of(message.topic, message.partition))
        })
    }

    /// The latest entry for a key that no one else may change meanwhile, and the bytes that its
    /// partition's state has. It may wait for the disk.
    pub fn read_state(
        &self,
        handler: HandlerId,
        home: PartitionId,
        key: StateKey,
    ) -> Result<(Option<StateEntry>, u64)> {
        loop {
            let mut engine = self.shared.engine.lock();
            let (whereabouts, bytes) = engine.dispatcher(self.lease.subscription)?.find_state(
                &self.lease,
                handler,
                home,
                key,
            );
            match whereabouts {
                Whereabouts::Known(entry) => return Ok((entry, bytes)),
                Whereabouts::Stored(rows) => {
                    let bucket = engine.tables().look_up(rows.bucket);
                    drop(engine);
                    let read = |row| {
                        let lookup = self.shared.engine.lock().tables().look_up(row);
                        lookup.finish()
                    };
                    let entry = bucket.finish().and_then(|bucket| rows.entry_in(bucket, read));
                    return Ok((self.shared.checked(entry)?, bytes));
                }
                Whereabouts::Unsettled => {
                    drop(engine);
                    self.shared.commit_now(Command::Barrier)?;
                }
            }
        }
    }
}

impl Broker {
    /// For each partition where the handler has stored something.
    pub fn state_sizes(&self, handler: &Name) -> Result<Vec<StateSize>> {
        self.shared.read(|state, _| {
            let handler = state.catalog.handler(handler)?;
            let size = |(partition, stored): (PartitionId, &verdict_core::HandlerState)| {
                let topic = state.catalog.topics[partition.topic].name.local.clone();
                StateSize { partition, topic, entries: stored.entries, bytes: stored.bytes }
            };
            Ok(state.states_of(handler).map(size).filter(|size| size.entries > 0).collect())
        })
    }

    /// The entry for `key`, or else a page of entries, and where the next page starts.
    pub async fn state_entries(
        &self,
        handler: &Name,
        partition: PartitionId,
        key: Option<StateKey>,
        from: u64,
    ) -> Result<(Vec<StateEntry>, Option<u64>)> {
        let name = handler.clone();
        self.blocking(move |shared| {
            shared.read(|state, tables| {
                let handler = state.catalog.handler(&name)?;
                let stored =
                    state.partitions.get(&partition).and_then(|p| p.states.get(&handler.id));
                let (mut entries, next) = match (stored, key) {
                    (None, _) => (Vec::new(), None),
                    (Some(stored), Some(key)) => (Vec::from_iter(stored.get(tables, key)?), None),
                    (Some(stored), None) => stored.page(tables, from)?,
                };
                entries.retain(|entry| {
                    entry.is_live(handler.deployment.state_ttl, shared.clock.now())
                });
                Ok((entries, next))
            })
        })
        .await
    }
}

/// Returns when the next sweep is due.
pub(crate) fn sweep(shared: &Shared, now: Timestamp) -> Result<Option<Timestamp>> {
    let (mut due, mut next) = (Vec::new(), None);
    shared.read(|state, _| {
        for handler in state.catalog.handlers.iter() {
            let Some(ttl) = handler.deployment.state_ttl else { continue };
            for (partition, stored) in state.states_of(handler) {
                match stored.next_sweep(ttl) {
                    Some(time) if time <= now => due.push((handler.id, partition, now - ttl)),
                    time => next = Timestamp::soonest(next, time),
                }
            }
        }
        Ok(())
    })?;
    for (handler, partition, before) in due {
        let mut reply = Reply::GoOnFrom(0);
        while let Reply::GoOnFrom(from) = reply
            && !shared.retention_alarm.is_cancelled()
        {
            reply = shared.commit_now(Command::SweepState { handler, partition, from, before })?;
        }
    }
    Ok(next)
}
