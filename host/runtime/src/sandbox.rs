//! What all guests share, and starting one within its limits.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use wasmtime::component::Instance;
use wasmtime::{Store, UpdateDeadline};

use crate::ASSIGNORS;
use crate::capabilities::Guest;
use crate::compiler::{Compiler, Program, hash_of};
use crate::error::Fault;
use crate::memory::{Account, Budget};
use crate::ticker::Ticker;

const MAX_ENGINES: usize = 16;
/// The most that a guest can make the host copy out of it in one call.
const MAX_LIFTED_BYTES: usize = 32 << 20;
/// Start-up code may need longer than a call does, but not for ever.
const START_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Sandbox {
    /// One for each core. Every call counts a reference to its engine, and two cores that do so on
    /// the same one spend a quarter of their time passing that count back and forth.
    compilers: Vec<Arc<Compiler>>,
    pub budget: Arc<Budget>,
    pub ticker: Ticker,
}

/// Ends `work` after `limit`, also if it is waiting inside a host call.
pub async fn within<T>(
    limit: Option<Duration>,
    work: impl Future<Output = wasmtime::Result<T>>,
) -> wasmtime::Result<T> {
    let Some(limit) = limit else { return work.await };
    tokio::time::timeout(limit, work).await.map_err(|_| Fault::TimedOut(limit))?
}

impl Sandbox {
    pub fn new(cache_folder: &Path, memory_budget: u64) -> wasmtime::Result<Sandbox> {
        let compilers = (0..crate::cores().min(MAX_ENGINES))
            .map(|_| Compiler::new(cache_folder.into()).map(Arc::new))
            .collect::<wasmtime::Result<Vec<_>>>()?;
        let ticker = Ticker::start(compilers.iter().map(|c| c.engine.weak()).collect())?;
        Ok(Sandbox { compilers, budget: Budget::new(memory_budget), ticker })
    }

    /// Guests that run at the same time should ask with consecutive numbers.
    pub fn compiler(&self, number: usize) -> &Arc<Compiler> {
        &self.compilers[number % self.compilers.len()]
    }

    pub async fn instantiate(
        &self,
        program: &Program,
        memory_limit: u64,
        env: &BTreeMap<String, String>,
    ) -> Result<(Store<Guest>, Instance), Fault> {
        let guest = Guest::new(Account::new(&self.budget, memory_limit), env);
        let mut store = Store::new(program.linked().engine(), guest);
        store.limiter(|guest| &mut guest.memory);
        store.set_hostcall_fuel(MAX_LIFTED_BYTES);
        store.set_epoch_deadline(1);
        // Tokio's own yield goes to the back of the queue, and lets its timers run.
        store.epoch_deadline_callback(|_| {
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });

        let _ticking = self.ticker.keep_ticking();
        let instance =
            within(Some(START_TIMEOUT), program.linked().instantiate_async(&mut store)).await?;
        Ok((store, instance))
    }

    /// Forgets compiled code, except for these plugins, those in use, and the bundled assignors.
    pub fn prune_cache(&self, keep: &BTreeSet<String>) {
        let mut kept = keep.clone();
        kept.extend(ASSIGNORS.iter().map(|(_, code)| hash_of(code)));
        kept.extend(self.compilers.iter().flat_map(|compiler| compiler.in_use()));
        self.compiler(0).cache.prune(|hash| kept.contains(hash));
    }
}
