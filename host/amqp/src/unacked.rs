//! A channel's deliveries that await an ack. They are kept as runs, so a consumer with no prefetch
//! can hold millions in little memory.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use verdict_node::rules::{Lease, Offset};
use verdict_node::{Broker, Commit, Conclusion};

/// Messages of one lease that have consecutive tags and consecutive offsets.
#[derive(Clone)]
pub struct Run {
    pub lease: Arc<Lease>,
    pub first_tag: u64,
    pub offsets: Range<Offset>,
    /// The consumer whose prefetch it takes up; none after a `basic.get`.
    pub consumer: Option<u64>,
    /// Its body's size, if prefetch is by size. It is then a single message.
    pub bytes: u64,
    pub deadline: Option<Instant>,
}

impl Run {
    pub fn len(&self) -> u64 {
        self.offsets.end - self.offsets.start
    }

    fn end_tag(&self) -> u64 {
        self.first_tag + self.len()
    }

    /// Takes its first `count` messages off.
    pub fn split_front(&mut self, count: u64) -> Run {
        let front = Run { offsets: self.offsets.start..self.offsets.start + count, ..self.clone() };
        self.first_tag += count;
        self.offsets.start += count;
        front
    }

    /// Adds a run to the end of a list, as part of the last one if it continues that.
    pub fn append_to(self, runs: &mut Vec<Run>) {
        match runs.last_mut() {
            Some(last)
                if last.lease.id == self.lease.id
                    && (last.end_tag(), last.offsets.end)
                        == (self.first_tag, self.offsets.start)
                    && last.bytes + self.bytes == 0 =>
            {
                last.offsets.end = self.offsets.end;
            }
            _ => runs.push(self),
        }
    }
}

/// Each run under the tag that follows it, which an ack of its first message leaves alone.
#[derive(Default)]
pub struct Unacked(BTreeMap<u64, Run>);

impl Unacked {
    pub fn extend(&mut self, runs: impl IntoIterator<Item = Run>) {
        self.0.extend(runs.into_iter().map(|run| (run.end_tag(), run)));
    }

    pub fn take_all(&mut self) -> Vec<Run> {
        std::mem::take(&mut self.0).into_values().collect()
    }

    /// Moves a delivery, or all up to it, to `taken`. Returns false if it is not awaiting an ack.
    pub fn take(&mut self, tag: u64, multiple: bool, taken: &mut Vec<Run>) -> bool {
        if multiple && tag == 0 {
            taken.extend(self.take_all());
            return true;
        }
        let holder = self.0.range_mut(tag.saturating_add(1)..).next();
        let Some((&end, run)) = holder.filter(|(_, run)| run.first_tag <= tag) else {
            return false;
        };
        let before = (run.first_tag < tag).then(|| run.split_front(tag - run.first_tag));
        let delivery = run.split_front(1);
        if run.offsets.is_empty() {
            self.0.remove(&end);
        }
        self.extend(before);
        while multiple && let Some(earlier) = self.0.first_entry().filter(|run| *run.key() <= tag) {
            earlier.remove().append_to(taken);
        }
        delivery.append_to(taken);
        true
    }

    pub fn is_overdue(&self, now: Instant) -> bool {
        self.0.values().any(|run| run.deadline.is_some_and(|deadline| deadline <= now))
    }
}

/// Tells the broker what became of these deliveries, and returns the commits that that takes.
pub async fn conclude(broker: &Broker, mut runs: Vec<Run>, how: Conclusion) -> Vec<Commit> {
    runs.sort_unstable_by_key(|run| (run.lease.id, run.offsets.start));
    let mut commits = Vec::new();
    for of_lease in runs.chunk_by(|a, b| a.lease.id == b.lease.id) {
        let offsets = of_lease.iter().map(|run| run.offsets.clone()).collect();
        // If this fails, the queue has gone or has taken the messages back, and shows why.
        let commit = broker.conclude(&of_lease[0].lease, offsets, how).await;
        commits.extend(commit.ok().filter(|commit| !commit.is_empty()));
    }
    commits
}
