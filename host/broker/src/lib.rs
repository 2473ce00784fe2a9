//! A running broker: the rules of `verdict-core` over the files of `verdict-store`.
//!
//! [`Broker`] is the one API that front ends and the runtime call. Threads work behind it: they
//! commit, write the logs, expire leases, enforce queues' limits, and apply retention.

mod admin;
mod alarm;
mod batch_fetch;
mod batches;
mod claim;
mod clock;
mod commit;
mod committer;
mod consume;
mod coordinator;
mod deal;
mod describe;
mod describe_group;
mod emit;
mod error;
mod fetch;
mod group;
mod handler_state;
mod listen;
mod message;
mod offsets;
mod produce;
mod publish;
mod pull;
mod push;
mod queue;
mod reaper;
mod rebatch;
mod retention;
mod room;
mod route;
mod scribe;
mod shared;
mod signal;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

pub use admin::Position;
pub use batch_fetch::{BatchFetch, Slice, Wanted};
pub use claim::Claim;
pub use commit::Commit;
pub use consume::Consumer;
pub use coordinator::{Coordinator, Planner};
pub use describe::{HandlerInfo, Hold, PartitionInfo, SubscriptionInfo, TopicInfo};
pub use describe_group::{GroupInfo, GroupPartition};
pub use emit::{Address, Addressed, Emit, Harvest};
pub use error::{Error, Result};
pub use fetch::{Fetch, Fetched};
pub use group::{Member, PartitionLoad, Plan};
pub use handler_state::StateSize;
pub use listen::accept_until;
pub use message::{Message, Messages};
pub use offsets::Reset;
pub use produce::Appending;
pub use publish::{NewMessage, Publisher};
pub use pull::{Pull, Pulled, Receipt};
pub use push::{Credit, Place, Sink};
pub use queue::{Conclusion, QueueCounts};
pub use rebatch::rebatch;
pub use route::{REPLY_QUEUE, Routed, Router, Routing, is_reply_address};
pub use verdict_core as rules;
pub use verdict_store::Buffer;
pub use verdict_store::batch::{Header, Headers, Produced, Unfit, is_compressed};

use shared::Shared;
use verdict_store::Store;

#[derive(Clone, Debug)]
pub struct Config {
    pub data: PathBuf,
    /// The most that a message's key, value and headers may come to.
    pub max_message_bytes: u64,
    /// Publishing stops when less than this is free, so that consumers can still settle.
    pub disk_reserve_bytes: u64,
}

/// A cheap handle on the broker.
#[derive(Clone)]
pub struct Broker {
    shared: Arc<Shared>,
}

/// The broker's threads. Stopping them is what makes a stop clean.
pub struct Workers {
    shared: Arc<Shared>,
    committer: JoinHandle<()>,
    sweepers: [JoinHandle<()>; 3],
}

impl Broker {
    /// Recovers the data folder and starts serving it.
    pub fn open(config: Config) -> Result<(Broker, Workers)> {
        let Store { state, tables, logs, journal, checkpoints, replayed, folder } =
            Store::open(&config.data)?;
        tracing::info!(data = %config.data.display(), replayed, "opened the data folder");
        let (shared, inbox) = Shared::new(config, state, tables, logs, folder);
        let committer = committer::Committer::new(shared.clone(), journal, checkpoints, replayed)?;

        let committer = spawn("commit", move || committer.run(&inbox));
        let sweepers = [
            ("leases", pull::expire_leases as fn(&_)),
            ("reaper", reaper::run),
            ("retention", retention::run),
        ];
        let sweepers = sweepers.map(|(name, sweep)| {
            let shared = shared.clone();
            spawn(name, move || sweep(&shared))
        });
        Ok((Broker { shared: shared.clone() }, Workers { shared, committer, sweepers }))
    }

    /// Removes the queues and exchanges that were not meant to outlast the last run.
    /// Call this before serving any client.
    pub async fn drop_transient(&self) -> Result<()> {
        let any = self.catalog(|catalog| {
            let mut queues = catalog.subscriptions.iter();
            Ok(queues.any(|s| s.queue.spec.is_transient())
                || catalog.transient_exchanges().next().is_some())
        })?;
        if any { self.commit(rules::Command::DropTransient).await.map(drop) } else { Ok(()) }
    }

    pub fn config(&self) -> &Config {
        &self.shared.config
    }

    pub fn now(&self) -> rules::Timestamp {
        self.shared.clock.now()
    }

    /// Looks something up in the catalog.
    pub fn catalog<T>(&self, read: impl FnOnce(&rules::Catalog) -> rules::Result<T>) -> Result<T> {
        self.shared.read(|state, _| read(&state.catalog))
    }

    /// Looks at anything that the journal determines, apart from the tables.
    pub fn look<T>(&self, look: impl FnOnce(&rules::State) -> T) -> T {
        look(self.shared.engine.lock().state())
    }

    /// Hold this from reading settings to committing changed ones, so that no change is overwritten.
    pub async fn changing(&self) -> tokio::sync::MutexGuard<'_, ()> {
        self.shared.changing.lock().await
    }

    /// The same for as long as the data folder lives, and unlike that of any other.
    pub async fn cluster_id(&self) -> Result<u64> {
        loop {
            match self.catalog(|catalog| Ok(catalog.cluster_id))? {
                Some(id) => return Ok(id),
                None => {
                    self.commit(rules::Command::NameCluster { id: fastrand::u64(1..1 << 63) })
                        .await?
                }
            };
        }
    }

    /// Changes whenever a topic, subscription or handler does.
    pub fn catalog_changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.shared.catalog_changed.subscribe()
    }

    /// Resolves if storage fails. The broker then confirms nothing more, and should be stopped.
    pub async fn failed(&self) {
        let _ = self.shared.failure.subscribe().wait_for(Option::is_some).await;
    }

    /// Runs work that may wait for the disk, away from the network threads.
    async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Arc<Shared>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let shared = self.shared.clone();
        tokio::task::spawn_blocking(move || work(&shared)).await.map_err(|_| Error::Stopping)?
    }
}

fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    thread::Builder::new().name(name.into()).spawn(work).expect("the system can start a thread")
}

impl Workers {
    /// Commits what is waiting and writes a checkpoint. Returns the failure, if there was one.
    pub fn stop(self) -> Result<()> {
        self.shared.lease_alarm.cancel();
        self.shared.reaper.alarm.cancel();
        self.shared.retention_alarm.cancel();
        for sweeper in self.sweepers {
            sweeper.join().expect("a sweeper does not panic");
        }
        self.shared.inbox.stop();
        self.committer.join().expect("the committer does not panic");
        self.shared.check_healthy()
    }
}
