//! A worker: a thread and an instance. It calls the handler once for each message of a lease,
//! proposes the verdicts, and goes on without waiting for them to be synced.

use std::collections::VecDeque;
use std::pin::pin;

use futures_util::future::select;
use tokio::runtime::Handle;
use verdict_node::rules::Verdict;
use verdict_node::{Claim, Commit, Message, Messages};

use crate::batch::Batch;
use crate::error::Fault;
use crate::handler::Instance;
use crate::notebook::Notebook;
use crate::stream::{Job, Stream};

/// A batch also ends with its time slice, and the next is sized to match.
const MAX_BATCH: u64 = 16_384;
const MAX_BATCH_BYTES: u64 = 4 << 20;
/// Batches whose verdicts may be unsynced while the next runs, which a crash makes run again.
/// A handler that may call HTTP gets none, since its requests would be repeated.
const WINDOW: usize = 4;

pub struct Worker<'a> {
    stream: &'a Stream,
    instance: Option<Instance>,
    window: VecDeque<Commit>,
    batch_size: u64,
}

impl Worker<'_> {
    /// Works until it is idle. It fails if the broker, not a message, is why the handler cannot run.
    pub fn run(stream: &Stream, first: Job) -> Result<(), Fault> {
        let mut worker = Worker { stream, instance: None, window: VecDeque::new(), batch_size: 1 };
        let window = if stream.handler.deployment.may_call_http() { 0 } else { WINDOW };
        let mut next = Some(first);
        while let Some(Job { claim, place }) = next {
            worker.work(claim)?;
            stream.group.report_problem(None);
            next = Handle::current().block_on(async {
                for oldest in worker.window.drain(..worker.window.len().saturating_sub(window)) {
                    // A refusal needs no answer here: the engine has taken back those leases.
                    oldest.replies().await.ok()?;
                }
                stream.next_job(place, worker.batch_size).await
            });
        }
        Ok(())
    }

    fn work(&mut self, claim: Claim) -> Result<(), Fault> {
        let Ok((messages, round)) = claim.open(MAX_BATCH_BYTES) else { return Ok(()) };
        let Stream { shared, group, handler, terms, program, consumer, orders, .. } = self.stream;
        let (partition, home) = (claim.lease.partition, claim.lease.home);
        if claim
            .lease
            .offsets
            .first()
            .is_some_and(|first| group.suspects.take(partition, first.start))
        {
            self.instance = None;
        }
        let new = || {
            Instance::new(
                &shared.sandbox,
                program,
                &handler.deployment,
                terms,
                Some(orders.clone()),
            )
        };
        let mut instance = self.instance.take().map_or_else(new, Ok)?;

        let ticking = shared.sandbox.ticker.keep_ticking();
        instance.begin(Batch {
            broker: shared.broker.clone(),
            handler: handler.id,
            gave_way: claim.lease.count() == 1,
            claim,
            round,
            running: None,
            home,
            emits: Vec::new(),
            harvest: shared.broker.harvest(handler.name.vhost.clone()),
            notebook: Notebook::default(),
            locks: group.locks.clone(),
            lost_to: None,
            vacancy: self.stream.vacancy(),
            commits: Vec::new(),
        });
        let (handled, fault) = self.call_each(&mut instance, &messages);
        let mut batch = instance.end();
        drop(ticking);
        self.resize(&batch, handled);

        let watched = batch.claim.lease.probe || fault.is_some();
        let was_suspended = watched && consumer.is_suspended();
        batch.report();
        if let Some(winner) = batch.lost_to.take() {
            batch.start_waiting();
            Handle::current().block_on(select(winner, pin!(self.stream.told_to_stop())));
        }
        group.locks.finish(batch.claim.lease.id);
        self.window.extend(batch.commits);
        let name = &handler.name;
        match (was_suspended, watched && consumer.is_suspended()) {
            (false, true) => tracing::warn!(handler = %name, "suspended after ten faults in a row"),
            (true, false) => tracing::info!(handler = %name, "no longer suspended"),
            _ => {}
        }
        match fault {
            Some(fault @ (Fault::BudgetSpent(_) | Fault::Aborted)) => return Err(fault),
            Some(Fault::OutOfMemory(_)) if instance.used => {
                batch.running.inspect(|&place| group.suspects.add(partition, place));
            }
            None if !instance.nears_a_limit() => self.instance = Some(instance),
            _ => {}
        }
        Ok(())
    }

    fn resize(&mut self, batch: &Batch, handled: u64) {
        let made_way_for_others =
            batch.vacancy.is_none() && self.stream.handler.deployment.concurrency() > 1;
        if made_way_for_others {
            self.batch_size = 1;
        } else if !batch.claim.lease.lines_up() {
            self.batch_size = (handled * 2).clamp(self.batch_size.div_ceil(2), MAX_BATCH);
        }
    }

    /// The hot loop. It stops early at a fault, or at the end of its time slice. Returns how many
    /// messages it got through.
    fn call_each(&self, instance: &mut Instance, messages: &Messages) -> (u64, Option<Fault>) {
        let Stream { shared, group, handler, .. } = self.stream;
        let (started, mut handled) = (shared.broker.now(), 0);
        for message in messages.iter() {
            let message = match &message {
                Ok(message) => message,
                Err(error) => {
                    instance.batch().claim.give_up(error);
                    break;
                }
            };
            handled += 1;
            let Batch { claim, round, home, .. } = instance.batch();
            if !round.admit(message.candidate(), started, &claim.copier(message)) {
                continue;
            }
            if handler.deployment.rate.is_some_and(|rate| !group.pace.admit(rate)) {
                break;
            }
            if claim.lease.redriven {
                let Ok(original) = claim.home_of(message) else { break };
                *home = original;
            }
            match instance.call(message) {
                Ok(Verdict::Ack) if instance.guest().did_nothing() => {
                    instance.batch().round.ack(message.place)
                }
                result => match self.record(instance, message, result) {
                    Err(fault) => return (handled, Some(fault)),
                    Ok(()) if instance.batch().is_full() => break,
                    Ok(()) => {}
                },
            }
            let Batch { round, gave_way, .. } = instance.batch();
            if round.is_stopped()
                || *gave_way
                || instance.slice_is_over()
                || instance.nears_a_limit()
            {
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
        let Stream { shared, group, .. } = self.stream;
        let fault = result.as_ref().err().cloned();
        let (verdict, lines) = instance.conclude(result);
        let Batch { claim, round, .. } = instance.batch();
        if verdict == Some(Verdict::Ack) && lines.is_empty() {
            round.ack(message.place);
            return Ok(());
        }
        let now = shared.broker.now();
        lines.iter().for_each(|(origin, text)| group.log.write(now, message, *origin, text));
        if let Some(verdict) = verdict {
            round.rule(message.candidate(), verdict, now, &claim.copier(message));
        }
        fault.map_or(Ok(()), Err)
    }
}
