//! Reading whole batches by offset from many partitions at once, as Kafka's consumers do.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::select_all;
use itertools::Itertools;
use tokio::time::{Instant, sleep_until, timeout_at};
use verdict_core::{Offset, PartitionId};
use verdict_store::Run;

use crate::shared::Shared;
use crate::signal::Subject;
use crate::{Broker, Messages, Result, rebatch};

/// A fetch that has found something, but too little, reads again no more often than this.
const TOP_UP_INTERVAL: Duration = Duration::from_millis(10);

pub struct BatchFetch {
    pub partitions: Vec<Wanted>,
    /// It waits until it has this much, for up to `wait`.
    pub min_bytes: u64,
    /// The first batch is read even if it is larger than this, or than its partition's limit.
    pub max_bytes: u64,
    pub wait: Duration,
}

pub struct Wanted {
    pub partition: PartitionId,
    pub offset: Offset,
    pub max_bytes: u64,
}

pub struct Slice {
    /// The offsets that the partition holds. It is `None` if it was deleted.
    pub stored: Option<Range<Offset>>,
    pub batches: Result<Bytes>,
    /// Nothing is wrong, and the partition had nothing more.
    caught_up: bool,
}

impl Broker {
    /// One slice for each partition.
    pub async fn fetch_batches(&self, fetch: BatchFetch) -> Result<Vec<Slice>> {
        let deadline = Instant::now() + fetch.wait;
        let topics = fetch.partitions.iter().map(|wanted| wanted.partition.topic).dedup();
        let listeners =
            topics.map(|id| self.shared.signals.listen(Subject::Topic(id))).collect_vec();
        loop {
            let changes = listeners.iter().map(|each| Box::pin(each.next_change())).collect_vec();
            let mut slices = self.shared.locate(&fetch)?;
            if slices.iter().any(|slice| !slice.caught_up) {
                // What this thread has just read is in its processor's cache when it is sent.
                slices = tokio::task::block_in_place(|| self.shared.fill(&fetch, slices))?;
            }
            let bytes: usize = slices.iter().flat_map(|slice| &slice.batches).map(Bytes::len).sum();
            let enough = bytes as u64 >= fetch.min_bytes || slices.iter().any(|s| !s.caught_up);
            if enough || Instant::now() >= deadline {
                return Ok(slices);
            }
            if changes.is_empty() {
                sleep_until(deadline).await;
            } else if timeout_at(deadline, select_all(changes)).await.is_err() {
                return Ok(slices);
            } else if bytes > 0 {
                sleep_until(deadline.min(Instant::now() + TOP_UP_INTERVAL)).await;
            }
        }
    }
}

impl Shared {
    /// Empty slices, which say what each partition holds now.
    fn locate(&self, fetch: &BatchFetch) -> Result<Vec<Slice>> {
        self.read(|state, _| {
            let slice = |wanted: &Wanted| {
                let stored = state.partitions.get(&wanted.partition).map(|log| log.start..log.end);
                let caught_up = stored.as_ref().is_some_and(|stored| stored.end == wanted.offset);
                Slice { stored, batches: Ok(Bytes::new()), caught_up }
            };
            Ok(fetch.partitions.iter().map(slice).collect())
        })
    }

    fn fill(&self, fetch: &BatchFetch, mut slices: Vec<Slice>) -> Result<Vec<Slice>> {
        let (mut room, mut first) = (fetch.max_bytes, true);
        for (&Wanted { partition, offset, max_bytes }, slice) in
            fetch.partitions.iter().zip(&mut slices)
        {
            let Some(stored) = slice.stored.as_ref().filter(|stored| stored.contains(&offset))
            else {
                continue;
            };
            slice.batches =
                match self.logs.read_run(partition, offset..stored.end, room.min(max_bytes), first)
                {
                    // Retention got there first. The next fetch is told so.
                    Err(verdict_store::Error::Gone) => continue,
                    Err(error) => Err(error.into()),
                    Ok(run) if run.bytes.is_empty() && room < max_bytes => break,
                    Ok(run) => {
                        slice.caught_up = run.end == stored.end;
                        room = room.saturating_sub(run.bytes.len() as u64);
                        first &= run.bytes.is_empty();
                        without_envelopes(partition, run)
                    }
                };
        }
        Ok(slices)
    }
}

/// Batches go out as they are stored, except for those that came in over AMQP.
fn without_envelopes(partition: PartitionId, run: Run) -> Result<Bytes> {
    if !run.enveloped {
        return Ok(run.bytes);
    }
    let mut plain = Vec::with_capacity(run.bytes.len());
    for batch in run.batches() {
        plain.extend_from_slice(&match batch.is_enveloped() {
            true => Messages::of(partition, batch).iter().process_results(|all| rebatch(all))?,
            false => batch.bytes().clone(),
        });
    }
    Ok(plain.into())
}
