//! A stream: lease a batch, call the handler once per message, propose the verdicts, and go on
//! without waiting for them to be synced. It has a thread and an instance only while it has work.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tokio::runtime::Handle;
use tokio::sync::watch;
use tokio::time::timeout;
use verdict_node::rules::{Handler, Offset, PartitionId, Verdict};
use verdict_node::{Claim, Commit, Consumer, Message, Messages};

use crate::Shared;
use crate::compiler::Program;
use crate::error::Fault;
use crate::group::Group;
use crate::handler::Instance;
use crate::leash::{Batch, Orders};
use crate::logs::Origin;
use crate::sandbox::on_guest_thread;

/// A batch also ends with its time slice, and the next is sized to match.
const MAX_BATCH: u64 = 16_384;
const MAX_BATCH_BYTES: u64 = 4 << 20;
/// Batches whose verdicts may be unsynced, which is what a crash makes run again.
const WINDOW: usize = 4;
/// The wait before trying again for memory, a thread or an instance.
const REST: Duration = Duration::from_secs(1);
/// With nothing to do for this long, a stream gives back its thread and its instance.
const IDLE: Duration = Duration::from_secs(60);
const MAX_STDERR_IN_REASON: usize = 300;

pub struct Stream {
    pub shared: Arc<Shared>,
    pub group: Arc<Group>,
    pub handler: Handler,
    pub program: Program,
    pub consumer: Consumer,
    pub orders: watch::Receiver<Orders>,
}

/// What a stream keeps while it has a thread.
#[derive(Default)]
struct Bench {
    instance: Option<Instance>,
    window: VecDeque<Commit>,
    /// In each partition, a message that ran out of memory on an instance that others had used.
    /// It gets a new one next time, and then the fault is its own.
    suspects: HashMap<PartitionId, Offset>,
}

impl Stream {
    /// Runs until it is told to stop, or its subscription is gone.
    pub async fn run(self) {
        let stream = Arc::new(self);
        while let Some(first) = stream.next_claim(1).await {
            let worker = stream.clone();
            match on_guest_thread(move || worker.work_until_idle(first)).await {
                Ok(()) | Err(Fault::Aborted) => {}
                Err(fault) => {
                    stream.group.report_problem(Some(format!("a stream cannot run: {fault}")));
                    let _ = timeout(REST, stream.told_to_stop()).await;
                }
            }
        }
    }

    async fn told_to_stop(&self) {
        let _ = self.orders.clone().wait_for(|&orders| orders != Orders::Run).await;
    }

    async fn next_claim(&self, max: u64) -> Option<Claim> {
        tokio::select! {
            biased;
            () = self.told_to_stop() => None,
            claim = self.consumer.claim(max) => claim.ok(),
        }
    }

    /// It fails if the broker, not a message, is why the handler cannot run.
    fn work_until_idle(&self, first: Claim) -> Result<(), Fault> {
        let mut bench = Bench::default();
        let (mut next, mut batch_size) = (Some(first), 1_u64);
        while let Some(claim) = next {
            let handled = self.work(claim, &mut bench)?;
            self.group.report_problem(None);
            batch_size = (handled * 2).clamp(batch_size.div_ceil(2), MAX_BATCH);
            next = Handle::current().block_on(async {
                for oldest in bench.window.drain(..bench.window.len().saturating_sub(WINDOW)) {
                    // A refusal needs no answer here: the engine has taken back those leases.
                    oldest.replies().await.ok()?;
                }
                timeout(IDLE, self.next_claim(batch_size)).await.ok()?
            });
        }
        Ok(())
    }

    /// Works through one lease, and returns how many messages it got through.
    fn work(&self, claim: Claim, bench: &mut Bench) -> Result<u64, Fault> {
        let Ok((messages, round)) = claim.open(MAX_BATCH_BYTES) else { return Ok(0) };
        let (sandbox, deployment) = (&self.shared.sandbox, &self.handler.deployment);
        let new = || Instance::new(sandbox, &self.program, deployment, Some(self.orders.clone()));
        let partition = claim.lease.partition;
        let first = claim.lease.offsets.first().map(|offsets| offsets.start);
        if first.is_some() && bench.suspects.get(&partition) == first.as_ref() {
            bench.suspects.remove(&partition);
            bench.instance = None;
        }
        let mut instance = bench.instance.take().map_or_else(new, Ok)?;

        let ticking = sandbox.ticker.keep_ticking();
        instance.begin(Batch { claim, round, running: None, gave_way: false, commits: Vec::new() });
        let (handled, fault) = self.call_each(&mut instance, &messages);
        let mut batch = instance.end();
        drop(ticking);

        let watched = batch.claim.lease.probe || fault.is_some();
        let was_suspended = watched && self.consumer.is_suspended();
        batch.report();
        bench.window.extend(batch.commits);
        let name = &self.handler.name;
        match (was_suspended, watched && self.consumer.is_suspended()) {
            (false, true) => tracing::warn!(handler = %name, "suspended after ten faults in a row"),
            (true, false) => tracing::info!(handler = %name, "no longer suspended"),
            _ => {}
        }
        match fault {
            Some(fault @ (Fault::BudgetSpent(_) | Fault::Aborted)) => return Err(fault),
            Some(Fault::OutOfMemory(_)) if instance.used => {
                bench.suspects.extend(batch.running.map(|place| (partition, place)));
            }
            None if !instance.nears_memory_limit() => bench.instance = Some(instance),
            _ => {}
        }
        Ok(handled)
    }

    /// The hot loop. It stops early at a fault, or at the end of its time slice.
    fn call_each(&self, instance: &mut Instance, messages: &Messages) -> (u64, Option<Fault>) {
        let (started, mut handled) = (self.shared.broker.now(), 0);
        for message in messages.iter() {
            let message = match &message {
                Ok(message) => message,
                Err(error) => {
                    instance.batch().claim.give_up(error);
                    break;
                }
            };
            handled += 1;
            let Batch { claim, round, .. } = instance.batch();
            if !round.admit(message.candidate(), started, &claim.copier(message)) {
                continue;
            }
            match instance.call(message) {
                Ok(Verdict::Ack) if instance.guest().output.is_empty() => {
                    instance.batch().round.ack(message.place);
                }
                result => {
                    if let Err(fault) = self.record(instance, message, result) {
                        return (handled, Some(fault));
                    }
                }
            }
            instance.used = true;
            let stopped = instance.batch().round.is_stopped();
            if stopped || instance.slice_is_over() || instance.nears_memory_limit() {
                break;
            }
        }
        (handled, None)
    }

    /// Logs what a call printed, records its verdict or fault, and passes the fault on.
    fn record(
        &self,
        instance: &mut Instance,
        message: &Message<'_>,
        result: Result<Verdict, Fault>,
    ) -> Result<(), Fault> {
        let (log, now) = (&self.group.log, self.shared.broker.now());
        let printed = instance.guest().output.take();
        log.write_printed(now, message, &printed);
        let note = |text: String| log.write(now, message, Origin::Broker, &text);

        let (verdict, outcome) = match result {
            Ok(verdict) => (verdict, Ok(())),
            // These need not be the message's doing, so it goes back at no cost.
            Err(fault @ (Fault::BudgetSpent(_) | Fault::Aborted)) => return Err(fault),
            Err(fault @ Fault::OutOfMemory(_)) if instance.used => {
                note(format!("{fault}; running the message again on a new instance"));
                return Err(fault);
            }
            Err(fault) => {
                note(format!("{fault}\n{}", fault.backtrace()));
                (Verdict::Fault(reason_for(&fault, &printed.stderr)), Err(fault))
            }
        };
        let Batch { claim, round, .. } = instance.batch();
        round.rule(message.candidate(), verdict, now, &claim.copier(message));
        outcome
    }
}

/// A panic or an uncaught exception says on stderr what its trap does not.
fn reason_for(fault: &Fault, stderr: &[u8]) -> String {
    let tail = &stderr[stderr.len().saturating_sub(MAX_STDERR_IN_REASON)..];
    match String::from_utf8_lossy(tail).split_whitespace().join(" ") {
        words if words.is_empty() => fault.to_string(),
        words => format!("{fault}; stderr: {words}"),
    }
}
