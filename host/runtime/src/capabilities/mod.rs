//! All that a guest can reach. It has clocks, random numbers, its own environment and its output.
//! Files and sockets link, because language runtimes import them, but lead nowhere.

mod emit;
mod output;
mod state;
mod waiting;

use std::collections::BTreeMap;

use wasmtime::Engine;
use wasmtime::component::{HasSelf, Linker, ResourceTable};
use wasmtime_wasi::p2::bindings::sync::io::poll;
use wasmtime_wasi::{WasiCtx, WasiCtxView, WasiView};

pub use output::{Output, Printed};

use crate::bindings::handler::{Handler, verdict::plugin::types};
use crate::leash::Leash;
use crate::logs::Origin;
use crate::memory::Account;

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
        Guest { wasi: wasi.build(), resources, memory, output, leash }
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
    poll::add_to_linker::<_, HasSelf<_>>(linker.allow_shadowing(true), |guest| guest)?;
    Ok(linker)
}
