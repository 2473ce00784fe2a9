//! Runs handlers and assignors as sandboxed WebAssembly components.
//!
//! Guests are called synchronously, which is a third quicker than on a fiber, each on a thread of its
//! own. So one that spins or sleeps stalls neither the network nor another handler. The catalog says
//! what should run; this crate watches it, and keeps one group of streams going for each handler.

mod assignor;
mod bare;
mod batch;
mod bindings;
mod bundled;
mod cache;
mod capabilities;
mod compiler;
mod error;
mod group;
mod handler;
mod leash;
mod locks;
mod logs;
mod members;
mod memory;
mod notebook;
mod outbound;
mod pace;
mod sandbox;
mod stream;
mod terms;
mod ticker;
mod trial;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use parking_lot::Mutex;
use tokio::sync::watch;
use verdict_node::rules::{Deployment, HandlerId, Name};
use verdict_node::{Broker, Position};

pub use bare::bare_call_rate;
pub use bindings::assignor::{Member as TrialMember, Partition as TrialPartition};
pub use bundled::{ASSIGNORS, HANDLERS, bundled, bundled_assignor};
pub use compiler::MAX_PLUGIN_BYTES;
pub use error::{Error, Result};
pub use group::GroupStatus;
pub use logs::{Line, Origin};
pub use trial::{HandlerTrial, Sample, Trial, Tried};

use compiler::{Program, World};
use group::Group;
use sandbox::{Sandbox, on_guest_thread};

/// How long a deploy waits for its streams to get their partitions before it answers anyway.
const START_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Runtime(Arc<Shared>);

pub(crate) struct Shared {
    broker: Broker,
    sandbox: Sandbox,
    groups: Mutex<HashMap<HandlerId, Arc<Group>>>,
    /// The assignors that have been used, which stay loaded.
    assignors: Mutex<HashMap<String, Program>>,
    stopping: watch::Sender<bool>,
}

/// A component that compiles, links, and exports `handle`.
pub struct HandlerCode {
    bytes: Bytes,
    program: Program,
}

impl HandlerCode {
    pub fn hash(&self) -> &str {
        self.program.hash()
    }
}

impl Runtime {
    /// Starts every deployed handler, in the background of the present Tokio runtime.
    /// All instances share `memory_budget` bytes.
    pub fn start(broker: Broker, memory_budget: u64) -> Result<Runtime> {
        let cache_folder = broker.config().data.join("compiled");
        let sandbox = Sandbox::new(Some(cache_folder), memory_budget).map_err(Error::Host)?;
        let (groups, assignors, stopping) = Default::default();
        let runtime = Runtime(Arc::new(Shared { broker, sandbox, groups, assignors, stopping }));
        tokio::spawn(runtime.clone().follow_catalog());
        Ok(runtime)
    }

    async fn follow_catalog(self) {
        let mut changes = self.0.broker.catalog_changes();
        let mut kept = None;
        while let Ok(handlers) = self.0.broker.catalog(|catalog| {
            // Under the engine's lock, so that no handler is deployed between look and removal.
            self.0.groups.lock().retain(|&id, _| catalog.handlers.get(id).is_some());
            Ok(catalog.handlers.iter().cloned().collect::<Vec<_>>())
        }) {
            handlers.iter().for_each(|handler| drop(self.group(handler.id)));
            let deployments =
                handlers.iter().flat_map(|h| h.previous.iter().chain([&h.deployment]));
            let hashes = deployments.map(|deployment| deployment.plugin.hash.clone()).collect();
            if kept.as_ref() != Some(&hashes) {
                self.0.sandbox.compiler.prune_cache(kept.insert(hashes));
            }
            if changes.changed().await.is_err() {
                return;
            }
        }
    }

    fn group(&self, id: HandlerId) -> Arc<Group> {
        self.0.groups.lock().entry(id).or_insert_with(|| Group::start(&self.0, id)).clone()
    }

    fn group_named(&self, name: &Name) -> Result<Arc<Group>> {
        Ok(self.group(self.0.broker.catalog(|catalog| Ok(catalog.handler(name)?.id))?))
    }

    pub async fn compile_handler(&self, bytes: Bytes) -> Result<HandlerCode> {
        let program = self.0.sandbox.compiler.compile(bytes.clone(), World::Handler).await?;
        Ok(HandlerCode { bytes, program })
    }

    /// The code of a plugin that a handler runs, or could roll back to.
    pub async fn stored_code(&self, hash: &str) -> Result<Bytes> {
        self.0.stored_code(hash).await
    }

    /// Tries the code in the sandbox that it will get, and only then deploys it.
    /// Returns how many messages it has to run.
    pub async fn deploy(
        &self,
        name: &Name,
        code: HandlerCode,
        deployment: Deployment,
        from: Option<Position>,
    ) -> Result<u64> {
        deployment.check().map_err(verdict_node::Error::from)?;
        bundled_assignor(&deployment.assignor)?;
        let (wanted, budget) = (deployment.memory_bytes, self.0.sandbox.budget.total);
        if wanted > budget {
            let (wanted, budget) = (ByteSize(wanted), ByteSize(budget));
            let problem =
                format!("a memory limit of {wanted} is more than all plugins share ({budget})");
            return Err(Error::Unfit(problem));
        }
        let (shared, program, trial) = (self.0.clone(), code.program.clone(), deployment.clone());
        let start = move || {
            Ok(handler::Instance::start(&shared.sandbox, &program, &trial, &shared.terms(&trial))
                .map(drop))
        };
        on_guest_thread(start).await.map_err(|fault| Error::Unfit(fault.to_string()))??;

        let backlog = self.0.broker.deploy(name, deployment, code.bytes, from).await?;
        self.await_start(name).await;
        Ok(backlog)
    }

    /// Waits until the handler's present version has its streams and partitions.
    pub async fn await_start(&self, name: &Name) {
        let handler = self.0.broker.catalog(|c| c.handler(name).map(|h| (h.id, h.version)));
        if let Ok((id, version)) = handler {
            let _ = tokio::time::timeout(START_WAIT, self.group(id).reaches(version)).await;
        }
    }

    pub fn status(&self, handler: HandlerId) -> GroupStatus {
        self.0.groups.lock().get(&handler).map(|group| group.status()).unwrap_or_default()
    }

    /// The handler's output from line number `from` on, waiting up to `wait` for there to be some.
    pub async fn logs(&self, name: &Name, from: u64, wait: Duration) -> Result<Vec<Line>> {
        Ok(self.group_named(name)?.log.read(from, wait).await)
    }

    /// Lets calls in progress finish, within a few seconds, and proposes their verdicts.
    pub async fn stop(&self) {
        self.0.stopping.send_replace(true);
        // Each group listens until its last stream has ended.
        self.0.stopping.closed().await;
    }
}

impl Shared {
    fn terms(&self, deployment: &Deployment) -> Arc<terms::Terms> {
        terms::Terms::of(deployment, self.broker.config().max_message_bytes).into()
    }

    async fn stored_code(&self, hash: &str) -> Result<Bytes> {
        let code = self.broker.plugin_code(hash.into()).await?;
        code.ok_or_else(|| Error::Unfit("that version's code is no longer stored".into()))
    }
}
