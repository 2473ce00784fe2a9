//! Sorts messages on their way in into batches, by partition.

use std::collections::btree_map::{BTreeMap, Entry};

use verdict_core::routing::MAX_FAN_OUT_BYTES;
use verdict_core::{Batch, Command, PartitionId};
use verdict_store::batch::{Builder, Header, message_size};

use crate::room::Reservation;
use crate::shared::Shared;
use crate::{Commit, Error, Result};

/// A reader checks a whole batch to get one message, so batches stay small. This is a little under
/// a power of two, so that a batch of small messages never outgrows its buffer.
const BATCH_BYTES: usize = 31 << 10;

/// A message as it is stored.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [Header<'a>],
    pub expiring: bool,
}

#[derive(Default)]
pub struct Batches {
    open: BTreeMap<PartitionId, Builder>,
    closed: Vec<(PartitionId, Batch)>,
    pub bytes: u64,
    /// The room that they were given in queues that refuse overflow.
    pub reservations: Vec<Reservation>,
}

impl Record<'_> {
    pub fn write_to(&self, batch: &mut Builder) {
        batch.push(self.key, self.value, self.headers);
        batch.expiring |= self.expiring;
    }
}

impl Batches {
    pub fn push(&mut self, shared: &Shared, partition: PartitionId, record: Record<'_>) {
        let mut batch = match self.open.entry(partition) {
            Entry::Occupied(open) => open,
            Entry::Vacant(place) => place.insert_entry(Builder::new(shared.clock.now().0 as i64)),
        };
        let before = batch.get().encoded_len();
        record.write_to(batch.get_mut());
        self.bytes += (batch.get().encoded_len() - before) as u64;
        if batch.get().encoded_len() >= BATCH_BYTES {
            self.closed.push((partition, batch.remove().finish()));
        }
    }

    /// Adds a copy for each partition, or none.
    pub fn fan_out(
        &mut self,
        shared: &Shared,
        partitions: impl ExactSizeIterator<Item = PartitionId>,
        record: Record<'_>,
    ) -> Result<()> {
        let size = message_size(record.key, record.value, record.headers.iter().copied());
        let copies = partitions.len() as u64;
        if self.bytes + copies * size > MAX_FAN_OUT_BYTES {
            return Err(Error::invalid(format!(
                "{copies} copies of a message of {size} bytes would take one publish or \
                 transaction past its limit of {} MiB",
                MAX_FAN_OUT_BYTES >> 20
            )));
        }
        partitions.for_each(|partition| self.push(shared, partition, record));
        Ok(())
    }

    pub fn take(&mut self) -> Vec<(PartitionId, Batch)> {
        self.bytes = 0;
        let open = std::mem::take(&mut self.open).into_iter();
        self.closed.extend(open.map(|(partition, batch)| (partition, batch.finish())));
        std::mem::take(&mut self.closed)
    }

    /// Proposes them all as one entry. If they are not admitted, they are still here.
    pub async fn propose(&mut self, shared: &Shared) -> Result<Commit> {
        let admission = shared.admission(self.bytes, &mut self.reservations).await?;
        let commands =
            self.take().into_iter().map(|(partition, batch)| Command::Append { partition, batch });
        Ok(shared.inbox.propose(commands.collect(), Some(admission)))
    }
}
