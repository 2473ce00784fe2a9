//! The thread that drops what topics no longer keep, old state, and groups that are long unused. It runs soon
//! after a commit and when the next of those comes of age, and otherwise sleeps.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use verdict_core::{Command, Offset, PartitionId, Role, Timestamp, Topic, TopicSettings};

use crate::shared::Shared;
use crate::{Error, Result, handler_state};

/// Sweeps are at least this far apart.
pub const INTERVAL: Duration = Duration::from_millis(250);

type AppendTimes = HashMap<(PartitionId, Offset), Timestamp>;

pub fn run(shared: &Arc<Shared>) {
    let mut known = AppendTimes::new();
    shared.retention_alarm.ring_by(shared.clock.now());
    while shared.retention_alarm.wait(&shared.clock) {
        let now = shared.clock.now();
        let mut sweep = Sweep { shared, now, next: None, known, used: AppendTimes::new() };
        sweep.trim_topics().and(sweep.expire_groups()).unwrap_or_else(|error| report(&error));
        let next_for_state = handler_state::sweep(shared, now).unwrap_or(None);
        if let Some(next) = Timestamp::soonest(sweep.next, next_for_state) {
            shared.retention_alarm.ring_by(next.max(now + INTERVAL));
        }
        known = sweep.used;
    }
}

pub fn report(error: &Error) {
    // Anything else means that a deletion got there first.
    if let Error::Store(error) = error
        && !matches!(error, verdict_store::Error::Gone)
    {
        tracing::error!(%error, "cannot read a log to see what has expired");
    }
}

impl Shared {
    /// The first message before `end` that was appended after `time`, or else `end`.
    pub fn first_after(
        &self,
        partition: PartitionId,
        time: Timestamp,
        end: Offset,
    ) -> Result<Offset> {
        let first = self.logs.first_since(partition, time + Duration::from_millis(1))?;
        Ok(first.map_or(end, |first| first.min(end)))
    }
}

struct Sweep<'a> {
    shared: &'a Shared,
    now: Timestamp,
    /// When the next message comes of age.
    next: Option<Timestamp>,
    /// What the last sweep looked up, and what this one has. Quiet partitions are not read again.
    known: AppendTimes,
    used: AppendTimes,
}

/// A partition with messages that nothing needs.
struct Trimmable {
    id: PartitionId,
    role: Role,
    retention: Option<Duration>,
    retention_bytes: Option<u64>,
    start: Offset,
    needed: Offset,
}

impl Sweep<'_> {
    /// If the message at `oldest` has reached `age`, the first that has not.
    fn first_younger(
        &mut self,
        partition: PartitionId,
        oldest: Offset,
        end: Offset,
        age: Duration,
    ) -> Result<Option<Offset>> {
        let appended = match self.known.get(&(partition, oldest)) {
            Some(&time) => time,
            None => self.shared.logs.append_time(partition, oldest)?,
        };
        self.used.insert((partition, oldest), appended);
        if appended + age > self.now {
            self.next = Timestamp::soonest(self.next, Some(appended + age));
            return Ok(None);
        }
        self.shared.first_after(partition, self.now - age, end).map(Some)
    }

    fn trim_topics(&mut self) -> Result<()> {
        let trimmable = self.shared.read(|state, tables| {
            let mut trimmable = Vec::new();
            for (&id, partition) in state.partitions.iter().filter(|(_, p)| p.start < p.end) {
                let &Topic {
                    role, settings: TopicSettings { retention, retention_bytes, .. }, ..
                } = &state.catalog.topics[id.topic];
                let (start, needed) = (partition.start, partition.first_needed(tables)?);
                trimmable.extend((start < needed).then_some(Trimmable {
                    id,
                    role,
                    retention,
                    retention_bytes,
                    start,
                    needed,
                }));
            }
            Ok(trimmable)
        })?;
        let mut trims = Vec::new();
        for partition in trimmable {
            match self.new_start(&partition) {
                Ok(start) if start > partition.start => {
                    trims.push(Command::Trim { partition: partition.id, start });
                }
                Ok(_) => {}
                Err(error) => report(&error),
            }
        }
        self.shared.inbox.propose(trims, None);
        Ok(())
    }

    fn expire_groups(&mut self) -> Result<()> {
        let mut deletions = Vec::new();
        self.shared.read(|state, _| {
            for (name, group) in &state.groups {
                match group.expires() {
                    Some(time) if time <= self.now => {
                        deletions
                            .push(Command::DeleteGroup { name: name.clone(), if_expired: true });
                    }
                    time => self.next = Timestamp::soonest(self.next, time),
                }
            }
            Ok(())
        })?;
        self.shared.inbox.propose(deletions, None);
        Ok(())
    }

    fn new_start(&mut self, partition: &Trimmable) -> Result<Offset> {
        let &Trimmable { id, role, retention, retention_bytes, start, needed } = partition;
        if role != Role::Ordinary {
            return Ok(needed);
        }
        let by_age = match retention {
            Some(age) => self.first_younger(id, start, needed, age)?,
            None => None,
        };
        let by_size = retention_bytes.map(|max| self.shared.logs.start_to_keep(id, max));
        Ok(by_age.max(by_size).unwrap_or(start).min(needed))
    }
}

/// Messages may be dropped between a look at the state and the read. A new look will skip them.
pub fn retry_if_gone<T>(read: impl Fn() -> Result<T>) -> Result<T> {
    match read() {
        Err(Error::Store(verdict_store::Error::Gone)) => read(),
        result => result,
    }
}
