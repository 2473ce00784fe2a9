//! One handler's streams. A task keeps them in line with the catalog: it swaps their code on a
//! redeploy, and rebalances when they or their partitions change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use verdict_node::rules::{Handler, HandlerId, Source};

use crate::compiler::World;
use crate::logs::Log;
use crate::members::{self, Member};
use crate::stream::{self, Setting};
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

pub struct Group {
    pub log: Log,
    status: watch::Sender<GroupStatus>,
}

impl Group {
    pub(crate) fn start(shared: &Arc<Shared>, id: HandlerId) -> Arc<Group> {
        let group = Arc::new(Group { log: Log::default(), status: watch::Sender::default() });
        let supervisor = Supervisor {
            shared: shared.clone(),
            group: group.clone(),
            id_prefix: members::id_prefix(shared.broker.now()),
            streams: BTreeMap::new(),
            retiring: JoinSet::new(),
        };
        shared.threads.spawn(supervisor.run(id, shared.stopping.subscribe()));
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
    /// Dropping it asks the stream to stop.
    stop: watch::Sender<()>,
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
        let Shared { broker, sandbox, .. } = &*self.shared;
        let mut fault = None;
        if let Source::Topics(_) = handler.deployment.source {
            let loads = broker.partition_loads(handler.subscription).await?;
            let plan =
                assignor::plan(sandbox, &handler.deployment.assignor, &members, &loads).await?;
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
        let mut programs = Vec::new();
        for number in (handler.id.0 as usize..).take(members.len()) {
            let compiler = shared.sandbox.compiler(number);
            programs
                .push(compiler.load(hash.clone(), World::Handler, shared.stored_code(hash)).await?);
        }
        self.retire(|id, stream| {
            stream.version != handler.version || members.iter().all(|member| member.id != *id)
        });
        for (Member { id, .. }, program) in members.iter().zip(programs) {
            self.streams.entry(id.clone()).or_insert_with(|| {
                let (shared, group) = (shared.clone(), self.group.clone());
                let setting = Setting { shared, group, handler: handler.clone(), program };
                let (stop, stopped) = watch::channel(());
                let task = tokio::spawn(stream::run(setting, id.clone(), stopped));
                RunningStream { version: handler.version, task, stop }
            });
        }
        Ok(())
    }

    fn retire(&mut self, which: impl Fn(&Arc<str>, &RunningStream) -> bool) {
        while self.retiring.try_join_next().is_some() {}
        for (_, RunningStream { mut task, stop, .. }) in
            self.streams.extract_if(.., |id, s| which(id, s))
        {
            drop(stop);
            self.retiring.spawn(async move {
                if tokio::time::timeout(GRACE, &mut task).await.is_err() {
                    task.abort();
                    let _ = task.await;
                }
            });
        }
    }
}
