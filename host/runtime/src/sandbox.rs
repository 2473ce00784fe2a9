//! Compiling components, checking that they fit their world, and instantiating them within limits.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use itertools::Itertools;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;
use wasmtime::component::{Component, Instance, InstancePre, Linker};
use wasmtime::{Config, Engine, Store, UpdateDeadline};

use crate::cache::Cache;
use crate::capabilities::{self, Guest};
use crate::error::Fault;
use crate::memory::{Account, Budget};
use crate::ticker::Ticker;
use crate::{ASSIGNORS, Error, Result};

pub const MAX_PLUGIN_BYTES: u64 = 128 << 20;
/// The most that a guest can make the host copy out of it in one call.
const MAX_LIFTED_BYTES: usize = 32 << 20;
/// Start-up code may need longer than a call does, but not for ever.
const START_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum World {
    Handler,
    Assignor,
}

pub struct Sandbox {
    engine: Engine,
    linker: Linker<Guest>,
    cache: Cache,
    /// Handlers that run the same code share it.
    loaded: Mutex<HashMap<(String, World), Weak<Loaded>>>,
    pub budget: Arc<Budget>,
    pub ticker: Ticker,
}

struct Loaded {
    hash: String,
    linked: OnceCell<InstancePre<Guest>>,
}

/// A component that is compiled and linked.
#[derive(Clone)]
pub struct Program(Arc<Loaded>);

impl Program {
    pub fn hash(&self) -> &str {
        &self.0.hash
    }
}

fn hash_of(code: &[u8]) -> String {
    format!("{:x}", Sha256::digest(code))
}

/// Runs blocking work, such as compiling, away from the threads that serve.
async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(|_| verdict_node::Error::Stopping)?)
}

/// Ends `work` after `limit`, also if it is waiting inside a host call.
pub async fn within<T>(
    limit: Option<Duration>,
    work: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    match limit {
        Some(limit) => {
            tokio::time::timeout(limit, work).await.unwrap_or(Err(Fault::TimedOut(limit)))
        }
        None => work.await,
    }
}

impl Sandbox {
    pub fn new(cache_folder: PathBuf, memory_budget: u64) -> Result<Sandbox> {
        let engine = Engine::new(Config::new().epoch_interruption(true)).map_err(Error::Host)?;
        Ok(Sandbox {
            linker: capabilities::linker(&engine).map_err(Error::Host)?,
            cache: Cache::new(cache_folder, &engine),
            loaded: Mutex::default(),
            budget: Budget::new(memory_budget),
            ticker: Ticker::start(&engine).map_err(|error| Error::Host(error.into()))?,
            engine,
        })
    }

    pub async fn compile(self: &Arc<Self>, code: Bytes, world: World) -> Result<Program> {
        check_is_component(&code)?;
        let (hash, code) = offload(move || (hash_of(&code), code)).await?;
        self.load(hash, world, async { Ok(code) }).await
    }

    /// The program with this hash. `code` is awaited only if it has to be compiled.
    pub async fn load(
        self: &Arc<Self>,
        hash: String,
        world: World,
        code: impl Future<Output = Result<Bytes>>,
    ) -> Result<Program> {
        let loaded = {
            let mut all = self.loaded.lock();
            let slot = all.entry((hash.clone(), world)).or_default();
            let new = || Arc::new(Loaded { hash: hash.clone(), linked: OnceCell::new() });
            let loaded = slot.upgrade().unwrap_or_else(new);
            *slot = Arc::downgrade(&loaded);
            loaded
        };
        let prepare = async || {
            let (sandbox, key) = (self.clone(), hash.clone());
            if let Some(component) = offload(move || sandbox.cache.load(&key)).await? {
                return self.link(&component, world);
            }
            let (sandbox, code) = (self.clone(), code.await?);
            offload(move || sandbox.compile_and_cache(&hash, &code, world)).await?
        };
        loaded.linked.get_or_try_init(prepare).await?;
        Ok(Program(loaded))
    }

    fn compile_and_cache(
        &self,
        hash: &str,
        code: &[u8],
        world: World,
    ) -> Result<InstancePre<Guest>> {
        let component = Component::from_binary(&self.engine, code)
            .map_err(|error| Error::Unfit(format!("the component is not valid: {error:#}")))?;
        let linked = self.link(&component, world)?;
        self.cache.store(hash, &component);
        Ok(linked)
    }

    fn link(&self, component: &Component, world: World) -> Result<InstancePre<Guest>> {
        let (name, export) = match world {
            World::Handler => ("handler", "handle"),
            World::Assignor => ("assignor", "assign"),
        };
        if component.get_export_index(None, export).is_none() {
            let kind = component.component_type();
            let exports =
                kind.exports(&self.engine).map(|(name, _)| format!("`{name}`")).join(", ");
            return Err(Error::Unfit(format!(
                "the component does not export the function `{export}`, so it was not built for the \
                 world `verdict:plugin/{name}`; it exports {}",
                if exports.is_empty() { "nothing" } else { &exports }
            )));
        }
        self.linker.instantiate_pre(component).map_err(|error| {
            Error::Unfit(format!("the component needs what the broker does not provide: {error:#}"))
        })
    }

    pub async fn instantiate(
        &self,
        program: &Program,
        memory_limit: u64,
        env: &BTreeMap<String, String>,
    ) -> Result<(Store<Guest>, Instance), Fault> {
        let guest = Guest::new(Account::new(&self.budget, memory_limit), env);
        let mut store = Store::new(&self.engine, guest);
        store.limiter(|guest| &mut guest.memory);
        store.set_hostcall_fuel(MAX_LIFTED_BYTES);
        store.set_epoch_deadline(1);
        // Tokio's own yield goes to the back of the queue, and lets its timers run.
        store.epoch_deadline_callback(|_| {
            Ok(UpdateDeadline::YieldCustom(1, Box::pin(tokio::task::yield_now())))
        });

        let _ticking = self.ticker.keep_ticking();
        let linked = program.0.linked.get().expect("a program is made only once it is linked");
        let start = async { Ok(linked.instantiate_async(&mut store).await?) };
        let instance = within(Some(START_TIMEOUT), start).await?;
        Ok((store, instance))
    }

    /// Forgets compiled code, except for these plugins, those in use, and the bundled assignors.
    pub fn prune_cache(&self, keep: &BTreeSet<String>) {
        let mut kept = keep.clone();
        kept.extend(ASSIGNORS.iter().map(|(_, code)| hash_of(code)));
        let mut loaded = self.loaded.lock();
        loaded.retain(|_, program| program.strong_count() > 0);
        kept.extend(loaded.keys().map(|(hash, _)| hash.clone()));
        self.cache.prune(|hash| kept.contains(hash));
    }
}

/// Explains the usual mistakes better than a parser's error would.
fn check_is_component(code: &[u8]) -> Result<()> {
    let problem = match code {
        _ if code.len() as u64 > MAX_PLUGIN_BYTES => {
            format!("the plugin is larger than the limit of {}", ByteSize(MAX_PLUGIN_BYTES))
        }
        [0, b'a', b's', b'm', 1, 0, 0, 0, ..] => {
            "this is a core WebAssembly module, not a component. \
            Build it for the target wasm32-wasip2, or wrap it: `wasm-tools component embed wit \
            --world handler core.wasm | wasm-tools component new -o plugin.wasm`"
                .into()
        }
        [0, b'a', b's', b'm', ..] => return Ok(()),
        _ => "this is not a WebAssembly file: it does not start with the bytes \\0asm".into(),
    };
    Err(Error::Unfit(problem))
}
