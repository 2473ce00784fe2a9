//! Turns a plugin's bytes into a program, and checks that it fits its world.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use bytesize::ByteSize;
use itertools::Itertools;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;
use wasmtime::component::{Component, InstancePre, Linker};
use wasmtime::{Config, Engine};

use crate::cache::Cache;
use crate::capabilities::{self, Guest};
use crate::{ASSIGNORS, Error, Result};

pub const MAX_PLUGIN_BYTES: u64 = 128 << 20;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum World {
    Handler,
    Assignor,
    Either,
}

impl World {
    /// Its name, and what it exports.
    fn names(self) -> (&'static str, &'static str) {
        if self == World::Assignor { ("assignor", "assign") } else { ("handler", "handle") }
    }

    fn is_of(self, component: &Component) -> bool {
        component.get_export_index(None, self.names().1).is_some()
            || (self == World::Either && World::Assignor.is_of(component))
    }
}

pub struct Compiler {
    pub engine: Engine,
    cache: Option<Cache>,
    linker: Linker<Guest>,
    /// Handlers that run the same code share it.
    loaded: Mutex<HashMap<(String, World), Weak<Loaded>>>,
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

    pub fn fits(&self, world: World) -> bool {
        world.is_of(self.linked().component())
    }

    pub fn linked(&self) -> &InstancePre<Guest> {
        self.0.linked.get().expect("a program is made only once it is linked")
    }
}

fn hash_of(code: &[u8]) -> String {
    format!("{:x}", Sha256::digest(code))
}

/// Runs blocking work, such as compiling, away from the threads that serve.
async fn offload<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    Ok(tokio::task::spawn_blocking(work).await.map_err(|_| verdict_node::Error::Stopping)?)
}

impl Compiler {
    pub fn new(cache_folder: Option<PathBuf>) -> wasmtime::Result<Compiler> {
        let engine = Engine::new(Config::new().epoch_interruption(true))?;
        let (linker, cache) = (
            capabilities::linker(&engine)?,
            cache_folder.map(|folder| Cache::new(folder, &engine)),
        );
        Ok(Compiler { engine, cache, linker, loaded: Mutex::default() })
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
            let (compiler, key) = (self.clone(), hash.clone());
            if let Some(component) = offload(move || compiler.cache.as_ref()?.load(&key)).await? {
                return self.link(&component, world);
            }
            let (compiler, code) = (self.clone(), code.await?);
            offload(move || compiler.compile_and_cache(&hash, &code, world)).await?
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
        self.cache.iter().for_each(|cache| cache.store(hash, &component));
        Ok(linked)
    }

    fn link(&self, component: &Component, world: World) -> Result<InstancePre<Guest>> {
        if !world.is_of(component) {
            let (name, export) = world.names();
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

    /// Forgets compiled code, except for these plugins, those in use, and the bundled assignors.
    pub fn prune_cache(&self, keep: &BTreeSet<String>) {
        let mut kept = keep.clone();
        kept.extend(ASSIGNORS.iter().map(|(_, code)| hash_of(code)));
        let mut loaded = self.loaded.lock();
        loaded.retain(|_, program| program.strong_count() > 0);
        kept.extend(loaded.keys().map(|(hash, _)| hash.clone()));
        self.cache.iter().for_each(|cache| cache.prune(|hash| kept.contains(hash)));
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
