//! What all guests share, and starting one within its limits, on a thread of its own.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use wasmtime::component::Instance;
use wasmtime::{Store, UpdateDeadline};

use crate::capabilities::Guest;
use crate::compiler::{Compiler, Program};
use crate::error::Fault;
use crate::leash::Leash;
use crate::memory::{Account, Budget};
use crate::outbound::Outbound;
use crate::ticker::Ticker;

/// The most that a guest can make the host copy out of it in one call.
const MAX_LIFTED_BYTES: usize = 32 << 20;
/// Start-up code may need longer than a call does, but not for ever.
pub const START_TIMEOUT: Duration = Duration::from_secs(30);
/// However many guests spin, the threads that serve and commit should get the processor first.
#[cfg(target_os = "linux")]
const GUEST_NICENESS: i32 = 5;

pub struct Sandbox {
    pub compiler: Arc<Compiler>,
    pub budget: Arc<Budget>,
    pub ticker: Ticker,
    pub outbound: Arc<Outbound>,
}

/// Runs work that calls guests. It gets a new thread, since a call may keep one for long.
pub async fn on_guest_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Fault> + Send + 'static,
) -> Result<T, Fault> {
    let (runtime, (sender, result)) = (Handle::current(), oneshot::channel());
    let thread = std::thread::Builder::new().name("guest".into()).spawn(move || {
        // On Linux this affects only the calling thread. If it is refused, only latency suffers.
        #[cfg(target_os = "linux")]
        let _ = rustix::process::nice(GUEST_NICENESS);
        let _timers = runtime.enter();
        let _ = sender.send(work());
    });
    thread.map_err(|error| Fault::NoThread(error.to_string()))?;
    result.await.expect("a guest's thread does not panic")
}

impl Sandbox {
    pub fn new(cache_folder: Option<PathBuf>, memory_budget: u64) -> wasmtime::Result<Sandbox> {
        let compiler = Arc::new(Compiler::new(cache_folder)?);
        let ticker = Ticker::start(compiler.engine.weak())?;
        Ok(Sandbox {
            compiler,
            budget: Budget::new(memory_budget),
            ticker,
            outbound: Arc::default(),
        })
    }

    /// Call this [on a guest thread](on_guest_thread).
    pub fn instantiate(
        &self,
        program: &Program,
        memory_limit: u64,
        env: &BTreeMap<String, String>,
        leash: Leash,
    ) -> Result<(Store<Guest>, Instance), Fault> {
        let guest = Guest::new(Account::new(&self.budget, memory_limit), env, leash);
        let mut store = Store::new(&self.compiler.engine, guest);
        store.limiter(|guest| &mut guest.memory);
        store.set_hostcall_fuel(MAX_LIFTED_BYTES);
        store.set_epoch_deadline(1);
        store.epoch_deadline_callback(|mut store| {
            store.data_mut().leash.tick()?;
            Ok(UpdateDeadline::Continue(1))
        });
        let _ticking = self.ticker.keep_ticking();
        let instance = program.linked().instantiate(&mut store)?;
        Ok((store, instance))
    }
}
