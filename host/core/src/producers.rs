//! What one partition remembers of idempotent producers, so that a batch sent again is stored once.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ids::Counter;
use crate::table::Table;
use crate::{Error, Offset, Result, Tables, Timestamp};

/// A Kafka producer has at most this many batches in flight.
const BATCHES_KEPT: usize = 5;
/// A producer is remembered for at least this long after its last batch.
const REMEMBERED_FOR: Duration = Duration::from_secs(24 * 60 * 60);
/// Sequence numbers start again at zero after this.
const LAST_SEQUENCE: u32 = i32::MAX as u32;

/// Who sent a batch, and the number that it gave the first message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sequence {
    pub producer: u64,
    pub epoch: i16,
    pub first: u32,
}

#[derive(Serialize, Deserialize)]
struct Producer {
    epoch: i16,
    /// Oldest first, and never empty.
    batches: Vec<Stored>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    first: u32,
    count: u32,
    offset: Offset,
}

/// Each day gets a table, so that forgetting the producers that have gone quiet takes no search.
#[derive(Serialize, Deserialize)]
pub(crate) struct Producers {
    today: Table<Producer>,
    since: Timestamp,
    yesterday: Table<Producer>,
}

impl Producer {
    fn offset_of(&self, sequence: Sequence, count: u32) -> Option<Offset> {
        let same =
            self.batches.iter().find(|each| (each.first, each.count) == (sequence.first, count));
        same.filter(|_| self.epoch == sequence.epoch).map(|same| same.offset)
    }
}

impl Producers {
    pub fn new(ids: &mut Counter, since: Timestamp) -> Producers {
        Producers { today: Table::new(ids), since, yesterday: Table::new(ids) }
    }

    pub fn forget_the_quiet(&mut self, tables: &mut dyn Tables, ids: &mut Counter, now: Timestamp) {
        if now >= self.since + REMEMBERED_FOR {
            let past = std::mem::replace(&mut self.today, Table::new(ids));
            std::mem::replace(&mut self.yesterday, past).discard(tables);
            self.since = now;
        }
    }

    fn get(&self, tables: &dyn Tables, producer: u64) -> Result<Option<Producer>> {
        match self.today.get(tables, (producer, 0))? {
            None => self.yesterday.get(tables, (producer, 0)),
            known => Ok(known),
        }
    }

    /// The offset that a batch was given, if it is among its producer's last.
    pub fn find(
        &self,
        tables: &dyn Tables,
        sequence: Sequence,
        count: u32,
    ) -> Result<Option<Offset>> {
        Ok(self.get(tables, sequence.producer)?.and_then(|known| known.offset_of(sequence, count)))
    }

    /// Records that a batch goes at `offset`, or returns the offset that it was given before.
    pub fn admit(
        &self,
        tables: &mut dyn Tables,
        sequence: Sequence,
        count: u32,
        offset: Offset,
    ) -> Result<Option<Offset>> {
        let Sequence { producer, epoch, first } = sequence;
        let known = self.get(tables, producer)?;
        if let Some(earlier) = known.as_ref().and_then(|known| known.offset_of(sequence, count)) {
            return Ok(Some(earlier));
        }
        let (mut batches, expected) = match known {
            // It may have been forgotten, so it may be anywhere in its sequence.
            None => (Vec::new(), first),
            Some(known) if epoch < known.epoch => return Err(Error::OldProducerEpoch),
            Some(known) if epoch > known.epoch => (Vec::new(), 0),
            Some(Producer { batches, .. }) => {
                let next = batches.last().map_or(0, |last| last.first + last.count);
                (batches, next & LAST_SEQUENCE)
            }
        };
        if first != expected {
            return Err(Error::OutOfSequence { expected, got: first });
        }
        batches.drain(..batches.len().saturating_sub(BATCHES_KEPT - 1));
        batches.push(Stored { first, count, offset });
        self.today.put(tables, (producer, 0), &Producer { epoch, batches });
        Ok(None)
    }

    pub fn discard(self, tables: &mut dyn Tables) {
        self.today.discard(tables);
        self.yesterday.discard(tables);
    }
}
