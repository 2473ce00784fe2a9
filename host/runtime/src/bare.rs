//! The yardstick for delivery: calling a handler in a loop, with no broker and no time limit.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use wasmtime::component::Component;
use wasmtime::{Engine, Store};

use crate::bindings::{BorrowedMessage, Handle};
use crate::capabilities::{self, Guest};
use crate::leash::Leash;
use crate::memory::{Account, Budget};
use crate::{Error, Result};

/// Calls a second, over all threads.
pub fn bare_call_rate(code: &[u8], value: &[u8], threads: usize, time: Duration) -> Result<f64> {
    let engine = Engine::default();
    let component = Component::from_binary(&engine, code).map_err(Error::Host)?;
    let call_for_a_while = || -> wasmtime::Result<f64> {
        let guest =
            Guest::new(Account::new(&Budget::new(0), 0), &BTreeMap::new(), Leash::default());
        let mut store = Store::new(&engine, guest);
        let instance = capabilities::linker(&engine)?.instantiate(&mut store, &component)?;
        let handle: Handle<'_> = instance.get_typed_func(&mut store, "handle")?;
        let message = BorrowedMessage {
            topic: "bench",
            partition: 0,
            offset: 0,
            timestamp_ms: 0,
            attempt: 1,
            key: None,
            value,
            tombstone: false,
            headers: &[],
        };
        let (started, mut calls) = (Instant::now(), 0_u32);
        while started.elapsed() < time {
            (0..1000).try_for_each(|_| handle.call(&mut store, (message,)).map(drop))?;
            calls += 1000;
        }
        Ok(f64::from(calls) / started.elapsed().as_secs_f64())
    };
    std::thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(call_for_a_while)).collect();
        let rates =
            running.into_iter().map(|thread| thread.join().expect("the loop does not panic"));
        rates.sum::<wasmtime::Result<f64>>().map_err(Error::Host)
    })
}
