//! One handler's streams. A task keeps them in line with the catalog: it swaps their code on a
//! redeploy, and rebalances when they or their partitions change.

use std::collections::BTreeSet;
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use verdict_node::Member;
use verdict_node::rules::{Handler, HandlerId, Offset, PartitionId, Source};

use crate::compiler::World;
use crate::leash::Orders;
use crate::locks::Locks;
use crate::logs::Log;
use crate::members;
use crate::pace::Pace;
use crate::stream::{Crew, Stream};
use crate::{Result, Shared, assignor};

/// How long a call in progress may go on once its stream is stopped or its partition moves.
/// After that the message runs again, with no attempt counted.
const GRACE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct GroupStatus {
    /// The version whose streams are running; zero before the first.
    pub version: u32,
    pub members: Vec<Member>,
    /// Why the handler is not running as it should.
    pub problem: Option<String>,
    pub assignor_fault: Option<String>,
}

/// What a handler's streams share, from one version to the next.
#[derive(Default)]
pub struct Group {
    pub log: Log,
    pub locks: Locks,
    pub pace: Pace,
    pub suspects: Suspects,
    status: watch::Sender<GroupStatus>,
}

/// Messages that ran out of memory on an instance that others had used. Each gets a new one next
/// time, and then the fault is its own.
#[derive(Default)]
pub struct Suspects(Mutex<BTreeSet<(PartitionId, Offset)>>);

impl Suspects {
    pub fn add(&self, partition: PartitionId, offset: Offset) {
        self.0.lock().insert((partition, offset));
    }

    pub fn take(&self, partition: PartitionId, offset: Offset) -> bool {
        self.0.lock().remove(&(partition, offset))
    }
}

impl Group {
    pub(crate) fn start(shared: &Arc<Shared>, id: HandlerId) -> Arc<Group> {
        let group = Arc::new(Group::default());
        let supervisor = Supervisor {
            shared: shared.clone(),
            group: group.clone(),
            id_prefix: members::id_prefix(shared.broker.now()),
            streams: BTreeMap::new(),
            retiring: JoinSet::new(),
        };
        tokio::spawn(supervisor.run(id, shared.stopping.subscribe()));
        group
    }

    pub fn status(&self) -> GroupStatus {
        self.status.borrow().clone()
    }

    /// Resolves when this version, or a later one, is running.
    pub async fn reaches(&self, version: u32) {
        let _ = self.status.subscribe().wait_for(|status| status.version >= version).await;
    }

    pub fn report_problem(&self, problem: Option<String>) {
        if self.status.borrow().problem != problem {
            problem.as_ref().inspect(|problem| tracing::warn!(?problem, "a handler is held up"));
            self.status.send_modify(|status| status.problem = problem);
        }
    }
}

struct Supervisor {
    shared: Arc<Shared>,
    group: Arc<Group>,
    id_prefix: String,
    streams: BTreeMap<Arc<str>, RunningStream>,
    retiring: JoinSet<()>,
}

struct RunningStream {
    version: u32,
    task: JoinHandle<()>,
    orders: watch::Sender<Orders>,
}

impl Supervisor {
    async fn run(mut self, id: HandlerId, mut stopping: watch::Receiver<bool>) {
        tokio::select! {
            () = self.follow_catalog(id) => {}
            _ = stopping.wait_for(|&stopping| stopping) => {}
        }
        self.retire(|_, _| true);
        self.retiring.join_all().await;
    }

    /// Returns when the handler is deleted.
    async fn follow_catalog(&mut self, id: HandlerId) {
        let broker = self.shared.broker.clone();
        let mut changes = broker.catalog_changes();
        let mut balanced = None;
        while let Ok(Some((handler, members, partitions))) = broker.catalog(|catalog| {
            Ok(catalog.handlers.get(id).map(|handler| {
                let topics = catalog.subscriptions[handler.subscription].topics.iter();
                let partitions: u32 = topics.map(|&topic| catalog.topics[topic].partitions).sum();
                (handler.clone(), members::members(catalog, handler, &self.id_prefix), partitions)
            }))
        }) {
            let shape = Some((handler.version, partitions));
            if balanced != shape {
                let result = self.rebalance(handler, members).await;
                self.group.report_problem(result.as_ref().err().map(ToString::to_string));
                if result.is_err() {
                    let _ = tokio::time::timeout(RETRY, changes.changed()).await;
                    continue;
                }
                balanced = shape;
            }
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    async fn rebalance(&mut self, handler: Handler, members: Vec<Member>) -> Result<()> {
        self.start_streams(&handler, &members).await?;
        let broker = &self.shared.broker;
        let mut fault = None;
        if let Source::Topics(_) = handler.deployment.source {
            let loads = broker.partition_loads(handler.subscription).await?;
            let plan = assignor::plan(&self.shared, &handler.deployment.assignor, &members, &loads)
                .await?;
            if !plan.moves.is_empty() {
                broker.move_partitions(handler.subscription, plan.moves, GRACE).await?;
            }
            fault = plan.fault;
        }
        tracing::info!(handler = %handler.name, version = handler.version, streams = members.len(), "running");
        self.group.status.send_modify(|status| {
            (status.version, status.members, status.assignor_fault) =
                (handler.version, members, fault);
        });
        Ok(())
    }

    /// A new version's streams take over the ids of the old ones, and so their partitions. Leases
    /// keep them from overtaking a call that is still running.
    async fn start_streams(&mut self, handler: &Handler, members: &[Member]) -> Result<()> {
        let shared = self.shared.clone();
        let hash = &handler.deployment.plugin.hash;
        let code = shared.stored_code(hash);
        let program = shared.sandbox.compiler.load(hash.clone(), World::Handler, code).await?;
        self.retire(|id, stream| {
            stream.version != handler.version || members.iter().all(|member| member.id != *id)
        });
        let terms = shared.terms(&handler.deployment);
        for Member { id, .. } in members {
            let Entry::Vacant(place) = self.streams.entry(id.clone()) else { continue };
            let orders = watch::Sender::default();
            let stream = Stream {
                shared: shared.clone(),
                group: self.group.clone(),
                handler: handler.clone(),
                terms: terms.clone(),
                crew: Crew::default(),
                program: program.clone(),
                consumer: shared.broker.stream(id, handler)?,
                orders: orders.subscribe(),
            };
            place.insert(RunningStream {
                version: handler.version,
                task: tokio::spawn(stream.run()),
                orders,
            });
        }
        Ok(())
    }

    fn retire(&mut self, which: impl Fn(&Arc<str>, &RunningStream) -> bool) {
        while self.retiring.try_join_next().is_some() {}
        for (_, mut stream) in self.streams.extract_if(.., |id, stream| which(id, stream)) {
            stream.orders.send_replace(Orders::Finish);
            self.retiring.spawn(async move {
                if tokio::time::timeout(GRACE, &mut stream.task).await.is_err() {
                    stream.orders.send_replace(Orders::Abort);
                    let _ = stream.task.await;
                }
            });
        }
    }
}
