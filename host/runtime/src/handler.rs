//! One instance of a handler, and one call into it.

use std::time::Duration;

use tokio::sync::watch;
use verdict_node::Message;
use verdict_node::rules::{Deployment, Verdict};
use wasmtime::Store;

use crate::bindings::{BorrowedHeader, BorrowedMessage, Handle, handler};
use crate::capabilities::Guest;
use crate::compiler::Program;
use crate::error::Fault;
use crate::leash::{Batch, Leash, Orders};
use crate::sandbox::{START_TIMEOUT, Sandbox};

pub struct Instance {
    store: Store<Guest>,
    handle: Handle<'static>,
    /// Past this much memory it is replaced, before a slow leak can fail a call.
    recycle_at: u64,
    /// Earlier calls may have left something in its memory.
    pub used: bool,
}

impl Instance {
    pub fn new(
        sandbox: &Sandbox,
        program: &Program,
        deployment: &Deployment,
        orders: Option<watch::Receiver<Orders>>,
    ) -> Result<Instance, Fault> {
        let leash = Leash { orders, ..Leash::with_timeout(START_TIMEOUT) };
        let (mut store, instance) =
            sandbox.instantiate(program, deployment.memory_bytes, &deployment.env, leash)?;
        let handle = instance.get_typed_func(&mut store, "handle").map_err(|error| {
            error.context("its `handle` is not the function that handler.wit describes")
        })?;
        let Guest { memory, leash, .. } = store.data_mut();
        leash.timeout = deployment.timeout;
        let recycle_at = memory.limit - (memory.limit - memory.used) / 4;
        Ok(Instance { store, handle, recycle_at, used: false })
    }

    /// Starts a time slice, and leaves the batch where a slow call can reach it.
    pub fn begin(&mut self, batch: Batch) {
        self.store.set_epoch_deadline(1);
        let leash = &mut self.store.data_mut().leash;
        (leash.noticed, leash.batch) = (None, Some(batch));
    }

    pub fn batch(&mut self) -> &mut Batch {
        self.store.data_mut().leash.batch.as_mut().expect("a batch has begun")
    }

    pub fn end(&mut self) -> Batch {
        self.store.data_mut().leash.batch.take().expect("a batch has begun")
    }

    /// After a fault, the instance must not be called again.
    #[inline]
    pub fn call(&mut self, message: &Message<'_>) -> Result<Verdict, Fault> {
        let mut headers = Vec::new();
        for header in message.headers.iter() {
            headers.push(BorrowedHeader {
                name: header.name,
                value: header.value.unwrap_or_default(),
            });
        }
        let batch = self.batch();
        batch.running = Some(message.place);
        let message = BorrowedMessage {
            topic: message.topic,
            partition: message.partition,
            offset: message.offset,
            timestamp_ms: message.timestamp_ms,
            attempt: batch.claim.lease.attempt(message.place),
            key: message.key,
            value: message.value.unwrap_or_default(),
            tombstone: message.value.is_none(),
            headers: &headers,
        };
        let handle: &Handle<'_> = &self.handle;
        Ok(match handle.call(&mut self.store, (message,))?.0 {
            handler::Verdict::Ack => Verdict::Ack,
            handler::Verdict::Reject(reason) => Verdict::Reject(reason),
            handler::Verdict::Nack(retry) => Verdict::Nack {
                reason: retry.reason,
                after: retry.after_ms.map(|ms| Duration::from_millis(ms.into())),
            },
        })
    }

    pub fn guest(&self) -> &Guest {
        self.store.data()
    }

    /// Whether the last call waited, or met the end of the time slice.
    pub fn slice_is_over(&self) -> bool {
        self.guest().leash.noticed.is_some()
    }

    pub fn nears_memory_limit(&self) -> bool {
        self.guest().memory.used > self.recycle_at
    }
}
