//! `wasi:io/poll`, through which a guest sleeps or waits. The epoch cannot interrupt a host call, so
//! these take the place of wasmtime's own, to wait on the leash.

use wasmtime::Result;
use wasmtime::component::Resource;
use wasmtime_wasi::p2::DynPollable;
use wasmtime_wasi::p2::bindings::io::poll as unleashed;
use wasmtime_wasi::p2::bindings::sync::io::poll::{Host, HostPollable};

use super::Guest;

impl Host for Guest {
    fn poll(&mut self, pollables: Vec<Resource<DynPollable>>) -> Result<Vec<u32>> {
        self.leash.wait(unleashed::Host::poll(&mut self.resources, pollables))?
    }
}

impl HostPollable for Guest {
    fn block(&mut self, pollable: Resource<DynPollable>) -> Result<()> {
        self.leash.wait(unleashed::HostPollable::block(&mut self.resources, pollable))?
    }

    fn ready(&mut self, pollable: Resource<DynPollable>) -> Result<bool> {
        HostPollable::ready(&mut self.resources, pollable)
    }

    fn drop(&mut self, pollable: Resource<DynPollable>) -> Result<()> {
        HostPollable::drop(&mut self.resources, pollable)
    }
}
