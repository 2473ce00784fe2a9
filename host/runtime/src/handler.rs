//! One instance of a handler, and one call into it.

use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tokio::sync::watch;
use verdict_node::Message;
use verdict_node::rules::{Deployment, Verdict};
use wasmtime::Store;

use crate::batch::Batch;
use crate::bindings::{BorrowedHeader, BorrowedMessage, Handle, handler};
use crate::capabilities::{Guest, Rehearsal};
use crate::compiler::Program;
use crate::error::Fault;
use crate::leash::{Leash, Orders};
use crate::sandbox::{START_TIMEOUT, Sandbox};
use crate::terms::Terms;
use crate::{Error, Origin};

const MAX_STDERR_IN_REASON: usize = 300;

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
        terms: &Arc<Terms>,
        orders: Option<watch::Receiver<Orders>>,
    ) -> Result<Instance, Fault> {
        let leash = Leash { orders, ..Leash::with_timeout(START_TIMEOUT) };
        let (mut store, instance) =
            sandbox.instantiate(program, deployment.memory_bytes, &deployment.env, leash)?;
        let handle = instance.get_typed_func(&mut store, "handle").map_err(|error| {
            error.context("its `handle` is not the function that handler.wit describes")
        })?;
        store.data_mut().grant(terms, &sandbox.outbound);
        let Guest { memory, leash, .. } = store.data_mut();
        leash.timeout = deployment.timeout;
        let recycle_at = memory.limit - (memory.limit - memory.used) / 4;
        Ok(Instance { store, handle, recycle_at, used: false })
    }

    /// The same outside any stream, with an error for the user who brought the code.
    pub fn start(
        sandbox: &Sandbox,
        program: &Program,
        deployment: &Deployment,
        terms: &Arc<Terms>,
    ) -> crate::Result<Instance> {
        Instance::new(sandbox, program, deployment, terms, None)
            .map_err(|fault| Error::Unfit(format!("the handler cannot start: {fault}")))
    }

    fn start_slice(&mut self) -> &mut Guest {
        self.store.set_epoch_deadline(1);
        let guest = self.store.data_mut();
        guest.leash.noticed = None;
        guest
    }

    /// Starts a time slice, and leaves the batch where a call can reach it.
    pub fn begin(&mut self, batch: Batch) {
        self.start_slice().leash.batch = Some(batch);
    }

    /// Starts a time slice with no batch, and returns what a call has in its place.
    pub fn rehearse(&mut self) -> &mut Rehearsal {
        &mut self.start_slice().rehearsal
    }

    pub fn batch(&mut self) -> &mut Batch {
        self.store.data_mut().leash.batch()
    }

    pub fn end(&mut self) -> Batch {
        self.store.data_mut().leash.batch.take().expect("a batch has begun")
    }

    /// Calls it with a message of its batch.
    #[inline]
    pub fn call(&mut self, message: &Message<'_>) -> Result<Verdict, Fault> {
        let mut headers = Vec::new();
        for header in message.headers.iter() {
            headers.push(BorrowedHeader::from(header));
        }
        let batch = self.batch();
        batch.running = Some(message.place);
        let attempt = batch.claim.lease.attempt(message.place);
        self.invoke(BorrowedMessage {
            topic: message.topic,
            partition: message.partition,
            offset: message.offset,
            timestamp_ms: message.timestamp_ms,
            attempt,
            key: message.key,
            value: message.value.unwrap_or_default(),
            tombstone: message.value.is_none(),
            headers: &headers,
        })
    }

    /// After a fault, the instance must not be called again.
    #[inline]
    pub fn invoke(&mut self, message: BorrowedMessage<'_>) -> Result<Verdict, Fault> {
        let handle: &Handle<'_> = &self.handle;
        let (verdict,) = handle.call(&mut self.store, (message,))?;
        self.used = true;
        Ok(match verdict {
            handler::Verdict::Ack => Verdict::Ack,
            handler::Verdict::Reject(reason) => Verdict::Reject(reason),
            handler::Verdict::Nack(retry) => Verdict::Nack {
                reason: retry.reason,
                after: retry.after_ms.map(|ms| Duration::from_millis(ms.into())),
            },
        })
    }

    /// Keeps or discards what a call staged. Returns its verdict, or `None` if its message is to run
    /// again at no cost, and what to log.
    pub fn conclude(
        &mut self,
        result: Result<Verdict, Fault>,
    ) -> (Option<Verdict>, Vec<(Origin, String)>) {
        let guest = self.store.data_mut();
        guest.end_call(matches!(result, Ok(Verdict::Ack)));
        let mut lines = guest.output.take();
        let mask = |text: &mut String| *text = guest.terms.mask(std::mem::take(text)).into_owned();
        lines.iter_mut().for_each(|(_, text)| mask(text));

        let mut verdict = match result {
            Ok(verdict) => Some(verdict),
            // These need not be the message's doing.
            Err(Fault::BudgetSpent(_) | Fault::Aborted) => None,
            Err(fault)
                if matches!(fault, Fault::Deadlock)
                    || (self.used && matches!(fault, Fault::OutOfMemory(_))) =>
            {
                lines.push((
                    Origin::Broker,
                    format!("{fault}; running the message again on a new instance"),
                ));
                None
            }
            Err(fault) => {
                let stderr = lines.iter().find(|(origin, _)| *origin == Origin::Stderr);
                let reason = reason_for(&fault, stderr.map_or("", |(_, text)| text));
                lines.push((Origin::Broker, format!("{fault}\n{}", fault.backtrace())));
                Some(Verdict::Fault(reason))
            }
        };
        if let Some(Verdict::Nack { reason, .. } | Verdict::Reject(reason)) = &mut verdict {
            mask(reason);
        }
        (verdict, lines)
    }

    pub fn guest(&self) -> &Guest {
        self.store.data()
    }

    /// Whether the last call waited, or met the end of the time slice.
    pub fn slice_is_over(&self) -> bool {
        self.guest().leash.noticed.is_some()
    }

    pub fn nears_a_limit(&self) -> bool {
        self.guest().memory.used > self.recycle_at || self.guest().caller.nears_limit()
    }
}

/// A panic or an uncaught exception says on stderr what its trap does not.
fn reason_for(fault: &Fault, stderr: &str) -> String {
    let tail =
        &stderr[stderr.ceil_char_boundary(stderr.len().saturating_sub(MAX_STDERR_IN_REASON))..];
    match tail.split_whitespace().join(" ") {
        words if words.is_empty() => fault.to_string(),
        words => format!("{fault}; stderr: {words}"),
    }
}
