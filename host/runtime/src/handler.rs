//! One instance of a handler, and one call into it.

use std::time::Duration;

use verdict_node::Message;
use verdict_node::rules::{Deployment, Verdict};
use wasmtime::Store;

use crate::bindings::{BorrowedHeader, BorrowedMessage, Handle, handler};
use crate::capabilities::{Guest, Output};
use crate::compiler::Program;
use crate::error::Fault;
use crate::sandbox::Sandbox;

pub type Answer = wasmtime::Result<(handler::Verdict,)>;

pub struct Instance {
    store: Store<Guest>,
    handle: Handle<'static>,
    /// Past this much memory it is replaced, before a slow leak can fail a call.
    recycle_at: u64,
}

impl Instance {
    pub async fn new(
        sandbox: &Sandbox,
        program: &Program,
        deployment: &Deployment,
    ) -> Result<Instance, Fault> {
        let (mut store, instance) =
            sandbox.instantiate(program, deployment.memory_bytes, &deployment.env).await?;
        let handle = instance.get_typed_func(&mut store, "handle").map_err(|error| {
            error.context("its `handle` is not the function that handler.wit describes")
        })?;
        let memory = &store.data().memory;
        let recycle_at = memory.limit - (memory.limit - memory.used) / 4;
        Ok(Instance { store, handle, recycle_at })
    }

    /// Gives it a full time slice.
    pub fn wake(&mut self) {
        self.store.set_epoch_deadline(1);
    }

    /// After a fault, or if this is cancelled, the instance must be dropped.
    ///
    /// It hands out wasmtime's own future, since each layer of `async` would copy the message.
    #[inline]
    pub fn call<'a>(
        &'a mut self,
        message: &Message<'a>,
        headers: &'a [BorrowedHeader<'a>],
        attempt: u32,
    ) -> impl Future<Output = Answer> + use<'a> {
        let message = BorrowedMessage {
            topic: message.topic,
            partition: message.partition,
            offset: message.offset,
            timestamp_ms: message.timestamp_ms,
            attempt,
            key: message.key,
            value: message.value.unwrap_or_default(),
            tombstone: message.value.is_none(),
            headers,
        };
        let handle: &Handle<'a> = &self.handle;
        handle.call_async(&mut self.store, (message,))
    }

    pub fn output(&self) -> &Output {
        &self.store.data().output
    }

    pub fn nears_memory_limit(&self) -> bool {
        self.store.data().memory.used > self.recycle_at
    }
}

#[inline]
pub fn borrow_headers<'a>(message: &Message<'a>, headers: &mut Vec<BorrowedHeader<'a>>) {
    headers.clear();
    for header in message.headers.iter() {
        headers.push(BorrowedHeader { name: header.name, value: header.value.unwrap_or_default() });
    }
}

pub fn is_ack(answer: &Answer) -> bool {
    matches!(answer, Ok((handler::Verdict::Ack,)))
}

pub fn verdict_of(answer: Answer) -> Result<Verdict, Fault> {
    Ok(match answer?.0 {
        handler::Verdict::Ack => Verdict::Ack,
        handler::Verdict::Reject(reason) => Verdict::Reject(reason),
        handler::Verdict::Nack(retry) => Verdict::Nack {
            reason: retry.reason,
            after: retry.after_ms.map(|ms| Duration::from_millis(ms.into())),
        },
    })
}
