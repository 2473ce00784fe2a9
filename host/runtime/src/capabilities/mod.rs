//! All that a guest can reach. It has clocks, random numbers, its own environment, its output and
//! its state, and what it was granted. Files and sockets link, because language runtimes import
//! them, but lead nowhere.

mod emit;
mod http;
mod output;
mod state;
mod streams;
mod waiting;

use std::collections::BTreeMap;
use std::sync::Arc;

use verdict_node::Emit;
use verdict_node::rules::{PartitionId, StateKey, TopicId};
use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker, ResourceTable};
use wasmtime_wasi::p2::bindings::sync::io;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};
use wasmtime_wasi_http::WasiHttpCtx;

pub use output::Output;

use crate::bindings::handler::{Handler, verdict::plugin::types};
use crate::error::Fault;
use crate::leash::Leash;
use crate::logs::Origin;
use crate::memory::Account;
use crate::notebook::Notebook;
use crate::outbound::Outbound;
use crate::terms::Terms;

/// These live in the host's memory, outside the guest's limit.
const MAX_RESOURCES: usize = 10_000;
const MAX_RANDOM_BYTES: u64 = 1 << 20;

/// The host's side of one instance.
pub struct Guest {
    wasi: WasiCtx,
    resources: ResourceTable,
    pub memory: Account,
    pub output: Output,
    pub leash: Leash,
    pub terms: Arc<Terms>,
    http: WasiHttpCtx,
    pub caller: http::Caller,
    emitted: emit::Emitted,
    /// The running call has used `output` or `state`.
    acted: bool,
    pub rehearsal: Rehearsal,
}

/// Where emits and state go when there is no batch.
pub struct Rehearsal {
    pub home: PartitionId,
    pub notebook: Notebook,
    pub keys: BTreeMap<StateKey, Vec<u8>>,
    pub emits: Vec<Emit>,
}

impl Default for Rehearsal {
    fn default() -> Rehearsal {
        Rehearsal {
            home: PartitionId { topic: TopicId(0), index: 0 },
            notebook: Notebook::default(),
            keys: BTreeMap::new(),
            emits: Vec::new(),
        }
    }
}

impl Guest {
    pub fn new(memory: Account, env: &BTreeMap<String, String>, leash: Leash) -> Guest {
        let output = Output::default();
        let mut wasi = WasiCtx::builder();
        wasi.allow_tcp(false).allow_udp(false).allow_ip_name_lookup(false);
        wasi.max_random_size(MAX_RANDOM_BYTES);
        wasi.stdout(output.pipe(Origin::Stdout)).stderr(output.pipe(Origin::Stderr));
        env.iter().for_each(|(name, value)| _ = wasi.env(name, value));
        let mut resources = ResourceTable::new();
        resources.set_max_capacity(MAX_RESOURCES);
        let (terms, emitted, acted, rehearsal) = Default::default();
        let (http, caller) = (http::context(), http::Caller::new(output.clone()));
        Guest {
            wasi: wasi.build(),
            resources,
            memory,
            output,
            leash,
            terms,
            http,
            caller,
            emitted,
            acted,
            rehearsal,
        }
    }

    /// Its start-up code has run with no grants, since no verdict would cover what that did.
    pub fn grant(&mut self, terms: &Arc<Terms>, outbound: &Arc<Outbound>) {
        self.terms = terms.clone();
        if !terms.grants.http.is_empty() {
            outbound.prepare();
            self.caller.permit = Some((terms.clone(), outbound.clone()));
        }
    }

    /// Whether the last call has left nothing to [end](Self::end_call) or to log.
    pub fn did_nothing(&self) -> bool {
        !self.acted && self.output.is_empty()
    }

    pub fn end_call(&mut self, acked: bool) {
        (self.acted, self.emitted) = Default::default();
        if let Some(batch) = &mut self.leash.batch {
            return batch.end_call(acked);
        }
        self.rehearsal.notebook.end_call(acked);
        self.rehearsal.emits.retain(|_| acked);
    }

    fn charge_for_staged(&mut self) -> Result<(), Fault> {
        let staged = self.emitted.bytes + self.notebook().call_bytes;
        self.memory.hold_in_host(staged)
    }
}

impl WasiView for Guest {
    fn ctx(&mut self) -> WasiCtxView<'_> {
        WasiCtxView { ctx: &mut self.wasi, table: &mut self.resources }
    }
}

impl types::Host for Guest {}

pub fn linker(engine: &Engine) -> wasmtime::Result<Linker<Guest>> {
    let mut linker = Linker::new(engine);
    wasmtime_wasi::p2::add_to_linker_sync(&mut linker)?;
    Handler::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
    io::poll::add_to_linker::<_, HasSelf<_>>(linker.allow_shadowing(true), |guest| guest)?;
    io::streams::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
    http::add_to_linker(&mut linker)?;
    Ok(linker)
}
