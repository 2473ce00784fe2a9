//! What the broker's threads and handles share, and the only ways into the engine.

use std::sync::{Arc, OnceLock, mpsc};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};
use verdict_core::{
    Command, Dispatcher, Engine, Outbox, Reply, State, SubscriptionId, Tables, Timestamp,
};
use verdict_store::{Folder, Logs, PagedTables};

use crate::alarm::Alarm;
use crate::clock::Clock;
use crate::commit::{Admission, Inbox, Work};
use crate::push::Rosters;
use crate::reaper::{self, Reaper};
use crate::room::{Reservation, Reservations};
use crate::route::ReplySender;
use crate::signal::Signals;
use crate::{Commit, Config, Error, Result};

/// Publishers wait while this many bytes of messages are on their way to their segments.
const ADMITTED_BYTES: u64 = 40 << 20;

pub struct Shared {
    pub config: Config,
    pub clock: Clock,
    /// Never held while reading a log or waiting for a sync.
    pub engine: Mutex<Engine<PagedTables>>,
    pub logs: Logs,
    pub inbox: Inbox,
    pub signals: Signals,
    pub catalog_changed: watch::Sender<()>,
    pub changing: tokio::sync::Mutex<()>,
    pub lease_alarm: Alarm,
    pub retention_alarm: Alarm,
    pub reaper: Reaper,
    pub rosters: Rosters,
    pub reservations: Reservations,
    pub reply_sender: OnceLock<ReplySender>,
    pub failure: watch::Sender<Option<String>>,
    room: Arc<Semaphore>,
    folder: Folder,
}

impl Shared {
    pub fn new(
        config: Config,
        state: State,
        tables: PagedTables,
        logs: Logs,
        folder: Folder,
    ) -> (Arc<Shared>, mpsc::Receiver<Work>) {
        let clock = Clock::starting_no_earlier_than(state.now);
        let (sender, receiver) = mpsc::channel();
        let shared = Shared {
            config,
            engine: Mutex::new(Engine::new(state, tables, clock.now())),
            clock,
            logs,
            inbox: Inbox(sender),
            signals: Signals::default(),
            catalog_changed: watch::Sender::default(),
            changing: Default::default(),
            lease_alarm: Alarm::default(),
            retention_alarm: Alarm::default(),
            reaper: Reaper::default(),
            rosters: Rosters::default(),
            reservations: Reservations::default(),
            reply_sender: OnceLock::new(),
            failure: watch::Sender::default(),
            room: Arc::new(Semaphore::new(ADMITTED_BYTES as usize)),
            folder,
        };
        (Arc::new(shared), receiver)
    }

    /// Records that the state can no longer be trusted or stored, and stops committing.
    pub fn fail(&self, cause: impl std::fmt::Display) -> Error {
        tracing::error!(%cause, "storage failed");
        self.failure.send_modify(|failure| {
            failure.get_or_insert_with(|| cause.to_string());
        });
        self.inbox.stop();
        Error::Failed(cause.to_string())
    }

    pub fn check_healthy(&self) -> Result<()> {
        self.failure.borrow().clone().map_or(Ok(()), |cause| Err(Error::Failed(cause)))
    }

    pub fn checked<T>(&self, result: verdict_core::Result<T>) -> Result<T> {
        result.map_err(|error| match error {
            verdict_core::Error::Storage(cause) => self.fail(cause),
            refusal => refusal.into(),
        })
    }

    pub fn read<T>(
        &self,
        read: impl FnOnce(&State, &dyn Tables) -> verdict_core::Result<T>,
    ) -> Result<T> {
        let engine = self.engine.lock();
        self.checked(read(engine.state(), engine.tables()))
    }

    /// Works on a subscription's leases, and sends what that proposes to the journal. Sending under
    /// the lock keeps the journal in the order of the sequence numbers.
    pub fn propose<T>(
        &self,
        subscription: SubscriptionId,
        work: impl FnOnce(&mut Dispatcher<'_>, Timestamp) -> verdict_core::Result<T>,
    ) -> Result<(T, Commit)> {
        self.propose_admitted(subscription, None, work)
    }

    /// The same, for work that has been given room.
    pub fn propose_admitted<T>(
        &self,
        subscription: SubscriptionId,
        admission: Option<Admission>,
        work: impl FnOnce(&mut Dispatcher<'_>, Timestamp) -> verdict_core::Result<T>,
    ) -> Result<(T, Commit)> {
        let mut engine = self.engine.lock();
        let result =
            engine.dispatcher(subscription).and_then(|mut d| work(&mut d, self.clock.now()));
        let result = self.checked(result);
        let commit = self.send_outbox(&mut engine, admission);
        Ok((result?, commit))
    }

    /// Passes on what the engine has asked for.
    pub fn send_outbox(
        &self,
        engine: &mut Engine<PagedTables>,
        mut admission: Option<Admission>,
    ) -> Commit {
        let Outbox { proposals, evictions, to_review } = engine.take_outbox();
        if !evictions.is_empty() {
            self.reaper.evict(evictions);
        }
        to_review
            .into_iter()
            .for_each(|id| self.reaper.review_by(id, self.clock.now() + reaper::INTERVAL));
        // Each is an entry, so that none grows too large. The last is applied after the others.
        let commits = proposals.into_iter().map(|command| {
            let yields = matches!(command, Command::Settle { yielded: Some(_), .. });
            self.inbox.propose(vec![command], admission.take_if(|_| yields))
        });
        commits.reduce(|_, later| later).unwrap_or_else(Commit::empty)
    }

    /// Waits for `changed`, or until a time that a dispatcher named.
    pub async fn wait(&self, changed: impl Future<Output = ()>, until: Option<Timestamp>) {
        match until {
            Some(time) => drop(tokio::time::timeout(time.since(self.clock.now()), changed).await),
            None => changed.await,
        }
    }

    /// Like [`propose`](Self::propose), for callers that do not wait for the outcome.
    pub fn dispatch<T>(
        &self,
        subscription: SubscriptionId,
        work: impl FnOnce(&mut Dispatcher<'_>, Timestamp) -> verdict_core::Result<T>,
    ) -> Result<T> {
        Ok(self.propose(subscription, work)?.0)
    }

    pub fn subscription_ids(&self) -> Vec<SubscriptionId> {
        let engine = self.engine.lock();
        engine.state().catalog.subscriptions.iter().map(|subscription| subscription.id).collect()
    }

    /// Blocks this thread until the command is applied.
    pub fn commit_now(&self, command: Command) -> Result<Reply> {
        self.inbox.propose(vec![command], None).outcome()
    }

    /// Proposes commands that add to the store, once there is room in memory and on disk.
    pub async fn admit(
        &self,
        commands: Vec<Command>,
        mut reservations: Vec<Reservation>,
    ) -> Result<Commit> {
        let admission = self
            .admission(commands.iter().map(Command::payload_bytes).sum(), &mut reservations)
            .await?;
        Ok(self.inbox.propose(commands, Some(admission)))
    }

    /// Waits for room in memory, and checks for room on disk. Only then are the reservations taken.
    pub async fn admission(
        &self,
        bytes: u64,
        reservations: &mut Vec<Reservation>,
    ) -> Result<Admission> {
        let room = self.room.clone().acquire_many_owned(bytes.min(ADMITTED_BYTES) as u32).await;
        let room = room.expect("the semaphore is never closed");
        let admitted = ADMITTED_BYTES - self.room.available_permits() as u64;
        if bytes > 0 {
            self.check_disk(admitted.max(bytes), self.config.disk_reserve_bytes)?;
        }
        Ok(Admission { _memory: room, reservations: std::mem::take(reservations) })
    }

    /// Fails if storing `bytes` would leave less than `reserve` free.
    pub fn check_disk(&self, bytes: u64, reserve: u64) -> Result<()> {
        let free = self.folder.free_bytes()?;
        // Every byte is written twice: to the journal, then to its segment.
        if free < reserve.saturating_add(2 * bytes) {
            Err(Error::DiskFull { free })
        } else {
            Ok(())
        }
    }
}
