//! The batches that were inflated last, so that reading one a message at a time inflates it once.

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use verdict_core::{Offset, PartitionId};

use super::StoredBatch;
use crate::batch::{self, Unfit};

/// The newest is kept even if it is larger.
const CACHE_BYTES: usize = 16 << 20;
/// More than any setting lets a producer store.
const LARGEST_BATCH: u64 = 1 << 30;

/// By their first offsets.
type Batches = LruCache<(PartitionId, Offset), Bytes>;

/// The batches, and the memory that they take.
pub struct Inflated(Mutex<(Batches, usize)>);

impl Default for Inflated {
    fn default() -> Inflated {
        Inflated(Mutex::new((LruCache::unbounded(), 0)))
    }
}

fn cost(records: &Bytes) -> usize {
    records.len() + 128
}

impl Inflated {
    /// A batch's records, or `None` if they are not compressed.
    pub fn of(&self, partition: PartitionId, stored: &StoredBatch) -> Result<Option<Bytes>, Unfit> {
        if !batch::is_compressed(stored.bytes()) {
            return Ok(None);
        }
        let key = (partition, stored.offsets.start);
        if let Some(records) = self.0.lock().0.get(&key) {
            return Ok(Some(records.clone()));
        }
        let records = batch::inflate(stored.bytes(), LARGEST_BATCH)?.unwrap_or_default();
        let records = Bytes::from(records.into_boxed_slice());
        let (cache, bytes) = &mut *self.0.lock();
        *bytes += cost(&records);
        *bytes -= cache.put(key, records.clone()).as_ref().map_or(0, cost);
        while *bytes > CACHE_BYTES && cache.len() > 1 {
            *bytes -= cache.pop_lru().map_or(0, |(_, oldest)| cost(&oldest));
        }
        Ok(Some(records))
    }
}
