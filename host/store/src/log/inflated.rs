//! Inflated batches that are partly read, so that reading one a message at a time inflates it once.

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use verdict_core::{Offset, PartitionId};

use super::StoredBatch;
use crate::batch::{self, Unfit};

/// The newest is kept even if it is larger.
const CACHE_BYTES: usize = 64 << 20;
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
    /// A batch's records, or `None` if they are not compressed. They are kept for the next read,
    /// unless this one `finishes` them.
    pub fn of(
        &self,
        partition: PartitionId,
        stored: &StoredBatch,
        finishes: bool,
    ) -> Result<Option<Bytes>, Unfit> {
        if !batch::is_compressed(stored.bytes()) {
            return Ok(None);
        }
        let key = (partition, stored.offsets.start);
        let kept = self.0.lock().0.peek(&key).cloned();
        let records = match kept {
            Some(records) => records,
            None => batch::inflate(stored.bytes(), LARGEST_BATCH)?
                .unwrap_or_default()
                .into_boxed_slice()
                .into(),
        };
        let (cache, bytes) = &mut *self.0.lock();
        *bytes -= cache.pop(&key).as_ref().map_or(0, cost);
        if !finishes {
            *bytes += cost(&records);
            cache.put(key, records.clone());
        }
        while *bytes > CACHE_BYTES && cache.len() > 1 {
            *bytes -= cache.pop_lru().map_or(0, |(_, oldest)| cost(&oldest));
        }
        Ok(Some(records))
    }
}
