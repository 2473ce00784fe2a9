//! The commit thread. It journals whatever is waiting under one sync, applies it, confirms it, and
//! starts a checkpoint when enough has built up.

use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use itertools::Itertools;
use verdict_core::{Command, Effects, Event};
use verdict_store::{Checkpoint, Checkpoints, Entry, Journal, Snapshot};

use crate::commit::{Proposal, Work};
use crate::scribe::{Scribe, Writing};
use crate::shared::Shared;
use crate::signal::Subject;
use crate::{Error, Result, retention};

/// A group takes no more once it has this much.
const GROUP_BYTES: u64 = 32 << 20;
/// A checkpoint starts after this much journal, this much of tables in memory, or this long.
/// At twice the bytes, commits wait for the one in progress. That bounds memory and recovery time.
const CHECKPOINT_JOURNAL_BYTES: usize = 64 << 20;
const CHECKPOINT_TABLE_BYTES: usize = 8 << 20;
/// Each partition that has been written costs a checkpoint two syncs. So each allows this much
/// journal, if that is more, up to four times the usual.
const JOURNAL_BYTES_PER_PARTITION: usize = 1 << 20;
/// Handlers' state is written at random, so a checkpoint rewrites most of it however little has
/// changed. The tables therefore get more memory, twice the size of the state, up to this.
const MAX_STATE_CACHE_BYTES: u64 = 72 << 20;
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(5);

pub struct Committer {
    shared: Arc<Shared>,
    journal: Journal,
    scribe: Scribe,
    term: u64,
    checkpoints: Arc<Checkpoints>,
    /// What the next checkpoint will cover.
    backlog: Option<Backlog>,
    /// The checkpoint being written, and the last entry that it covers.
    writing: Option<(JoinHandle<Result<Snapshot>>, u64)>,
    /// The last entry of the latest checkpoint whose thread has said that it is done.
    written: u64,
    /// How much of tables in memory starts the next checkpoint.
    table_limit: usize,
}

struct Backlog {
    since: Instant,
    journal_bytes: usize,
    table_bytes: usize,
    partitions: usize,
}

impl Backlog {
    fn new() -> Backlog {
        Backlog { since: Instant::now(), journal_bytes: 0, table_bytes: 0, partitions: 0 }
    }

    fn exceeds(&self, times: usize, table_limit: usize) -> bool {
        let allowed = (self.partitions * JOURNAL_BYTES_PER_PARTITION)
            .clamp(CHECKPOINT_JOURNAL_BYTES, 4 * CHECKPOINT_JOURNAL_BYTES);
        self.journal_bytes >= times * allowed || self.table_bytes >= times * table_limit
    }

    fn time_left(&self) -> Duration {
        CHECKPOINT_INTERVAL.saturating_sub(self.since.elapsed())
    }
}

impl Committer {
    pub fn new(
        shared: Arc<Shared>,
        journal: Journal,
        checkpoints: Checkpoints,
        replayed: u64,
    ) -> Result<Committer> {
        // What was replayed is checkpointed at once, so that crashes in a row do not add up.
        let backlog = (replayed > 0)
            .then(|| Backlog { journal_bytes: CHECKPOINT_JOURNAL_BYTES, ..Backlog::new() });
        let (term, checkpoints) = (journal.vote()?.term, Arc::new(checkpoints));
        let scribe = Scribe::start(&shared);
        Ok(Committer {
            shared,
            journal,
            scribe,
            term,
            checkpoints,
            backlog,
            writing: None,
            written: 0,
            table_limit: CHECKPOINT_TABLE_BYTES,
        })
    }

    pub fn run(mut self, inbox: &Receiver<Work>) {
        match self.serve(inbox).and_then(|()| self.stop_cleanly()) {
            Ok(()) | Err(Error::Failed(_)) => {}
            Err(error) => drop(self.shared.fail(error)),
        }
        for work in inbox.try_iter() {
            if let Work::Commit(proposal) = work {
                let _ = proposal.reply.send(Err(Error::Stopping));
            }
        }
    }

    fn serve(&mut self, inbox: &Receiver<Work>) -> Result<()> {
        let mut stopping = false;
        while !stopping {
            self.keep_checkpoints_going()?;
            let first = match self.backlog.as_ref().filter(|_| self.writing.is_none()) {
                Some(backlog) => inbox.recv_timeout(backlog.time_left()).ok(),
                None => inbox.recv().ok(),
            };
            let (mut group, mut bytes) = (Vec::new(), 0);
            for work in first.into_iter().chain(inbox.try_iter()) {
                match work {
                    Work::Commit(proposal) => {
                        bytes += proposal.commands.iter().map(Command::payload_bytes).sum::<u64>();
                        group.push(proposal);
                    }
                    Work::CheckpointWritten(index) => self.written = index,
                    Work::Stop => stopping = true,
                }
                if bytes >= GROUP_BYTES {
                    break;
                }
            }
            self.shared.check_healthy()?;
            if !group.is_empty() {
                self.commit(group)?;
            }
        }
        Ok(())
    }

    fn commit(&mut self, group: Vec<Proposal>) -> Result<()> {
        let shared = &*self.shared;
        let now = shared.clock.now();
        let indexes = self.journal.indexes().end..;
        let entry = |(p, index): (&Proposal, u64)| Entry::new(self.term, index, now, &p.commands);
        let entries = group.iter().zip(indexes.clone()).map(entry).collect_vec();
        self.journal.append(&entries)?;
        let backlog = self.backlog.get_or_insert_with(Backlog::new);
        let bytes = entries.into_iter().map(|entry| entry.payload_len()).sum();
        backlog.journal_bytes += bytes;
        backlog.partitions = shared.logs.unsynced_partitions();

        let mut effects = Effects::default();
        let (mut promise, mut admissions) = (None, Vec::new());
        let mut confirms = Vec::with_capacity(group.len());
        for (Proposal { commands, reply, admission }, index) in group.into_iter().zip(indexes) {
            let mut engine = shared.engine.lock();
            let mut replies = Vec::with_capacity(commands.len());
            for command in commands {
                match engine.apply(index, now, command, &mut effects) {
                    Err(verdict_core::Error::Storage(cause)) => return Err(shared.fail(cause)),
                    reply => replies.push(reply),
                }
            }
            if let Some(mut admission) = admission {
                admission.reservations.clear();
                admissions.push(admission);
            }
            // Whoever learns of new messages, from the engine or its outbox, must wait until they
            // are in the logs.
            if !effects.logs.is_empty() {
                promise.get_or_insert_with(|| shared.logs.promise());
            }
            shared.checked(engine.enforce_limits())?;
            shared.send_outbox(&mut engine, None);
            backlog.table_bytes = engine.tables().changed_bytes();
            confirms.push((reply, replies));
        }
        for (reply, replies) in confirms {
            let _ = reply.send(Ok(replies));
        }
        if let Some(promise) = promise {
            self.scribe.write(Writing {
                changes: effects.logs,
                bytes,
                promise,
                _admissions: admissions,
                checkpoint: None,
            });
        }
        self.announce(&effects.events);
        self.shared.retention_alarm.ring_by(now + retention::INTERVAL);
        Ok(())
    }

    fn announce(&self, events: &[Event]) {
        let subject = |event: &Event| match *event {
            Event::Appended(topic) => Some(Subject::Topic(topic)),
            event => event.subscription().map(Subject::Subscription),
        };
        for subject in events.iter().filter_map(subject).dedup().unique() {
            self.shared.signals.wake(subject);
        }
        if events.contains(&Event::CatalogChanged) {
            self.shared.catalog_changed.send_replace(());
        }
    }

    fn keep_checkpoints_going(&mut self) -> Result<()> {
        let must_wait =
            self.backlog.as_ref().is_some_and(|backlog| backlog.exceeds(2, self.table_limit));
        if must_wait || self.writing.as_ref().is_some_and(|(_, index)| *index == self.written) {
            self.finish_checkpoint()?;
        }
        let due = |backlog: &Backlog| {
            backlog.exceeds(1, self.table_limit) || backlog.time_left().is_zero()
        };
        if self.writing.is_none() && self.backlog.as_ref().is_some_and(due) {
            self.start_checkpoint();
        }
        Ok(())
    }

    fn start_checkpoint(&mut self) {
        let mut engine = self.shared.engine.lock();
        let (state, tables) = engine.durable_parts();
        let index = state.applied;
        let stored = state.partitions.values().flat_map(|partition| partition.states.values());
        let state_cache =
            stored.map(|stored| 2 * stored.bytes).sum::<u64>().min(MAX_STATE_CACHE_BYTES);
        self.table_limit = CHECKPOINT_TABLE_BYTES + state_cache as usize;
        let checkpoint = Checkpoint::take(state, tables);
        drop(engine);
        let logs = self.scribe.unsynced();

        let (shared, checkpoints) = (self.shared.clone(), self.checkpoints.clone());
        let thread = crate::spawn("checkpoint", move || {
            let logs = logs.recv().map_err(|_| Error::Failed("the logs were not written".into()));
            let written = logs.and_then(|logs| Ok(checkpoints.write(checkpoint, logs)?));
            shared.inbox.checkpoint_written(index);
            written
        });
        self.writing = Some((thread, index));
        self.backlog = None;
    }

    fn finish_checkpoint(&mut self) -> Result<()> {
        let Some((thread, index)) = self.writing.take() else { return Ok(()) };
        let snapshot = thread.join().expect("a checkpoint does not panic")?;
        self.shared.engine.lock().durable_parts().1.advance(snapshot);
        self.journal.purge_through(index)?;
        tracing::debug!(index, "wrote a checkpoint");
        Ok(())
    }

    fn stop_cleanly(&mut self) -> Result<()> {
        self.finish_checkpoint()?;
        if self.backlog.is_some() {
            self.start_checkpoint();
            self.finish_checkpoint()?;
        }
        Ok(self.journal.mark_clean_stop()?)
    }
}
