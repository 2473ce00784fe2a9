//! A stream: lease a batch, call the handler once per message, propose the verdicts, and go on
//! without waiting for them to be synced.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use itertools::Itertools;
use tokio::sync::watch;
use verdict_node::rules::{Handler, Round, Verdict};
use verdict_node::{Claim, Commit, Consumer, Message, Messages};

use crate::Shared;
use crate::compiler::Program;
use crate::error::Fault;
use crate::group::Group;
use crate::handler::{self, Answer, Instance};
use crate::logs::Origin;
use crate::sandbox::within;

/// A batch also ends with its time slice, and the next is sized to match.
const MAX_BATCH: u64 = 16_384;
const MAX_BATCH_BYTES: u64 = 4 << 20;
/// Batches whose verdicts may be unsynced, which is what a crash makes run again.
const WINDOW: usize = 4;
/// A call that takes this long stops holding up the rest of its batch.
const SLOW_CALL: Duration = Duration::from_millis(10);
/// The wait before trying again for memory or an instance.
const REST: Duration = Duration::from_secs(1);
/// An instance with nothing to do for this long gives its memory back.
const IDLE: Duration = Duration::from_secs(60);
const MAX_STDERR_IN_REASON: usize = 300;

pub struct Setting {
    pub shared: Arc<Shared>,
    pub group: Arc<Group>,
    pub handler: Handler,
    pub program: Program,
}

struct Stream {
    setting: Setting,
    consumer: Consumer,
    /// Made when there is work, so an idle handler holds no guest memory.
    instance: Option<Instance>,
    window: VecDeque<Commit>,
}

/// One lease, being worked through.
struct Batch {
    claim: Claim,
    round: Round,
    instance: Instance,
    /// Earlier calls may have left something in the instance's memory.
    instance_used: bool,
    /// How many messages it has got through.
    handled: u64,
    fault: Option<Fault>,
}

/// Runs until `stop` is closed. It may also be aborted: what it holds then goes back.
pub async fn run(setting: Setting, id: Arc<str>, mut stop: watch::Receiver<()>) {
    let Ok(consumer) = setting.shared.broker.stream(id, &setting.handler) else { return };
    let mut stream = Stream { setting, consumer, instance: None, window: VecDeque::new() };
    let mut batch_size = 1;
    loop {
        let claim = tokio::select! {
            biased;
            _ = stop.changed() => return,
            claim = stream.consumer.claim(batch_size) => claim,
            () = tokio::time::sleep(IDLE), if stream.instance.is_some() => {
                stream.instance = None;
                continue;
            }
        };
        // The subscription is gone, or the broker is.
        let Ok(claim) = claim else { return };
        let worked = stream.work(claim).await;
        let problem = worked.as_ref().err().map(|fault| format!("a stream cannot run: {fault}"));
        stream.setting.group.report_problem(problem);
        match worked {
            Ok(handled) => batch_size = (handled * 2).clamp(batch_size.div_ceil(2), MAX_BATCH),
            Err(_) => drop(tokio::time::timeout(REST, stop.changed()).await),
        }
        while stream.window.len() > WINDOW
            && let Some(oldest) = stream.window.pop_front()
        {
            // A refusal needs no answer here: the engine has already taken back those leases.
            if oldest.replies().await.is_err() {
                return;
            }
        }
        tokio::task::yield_now().await;
    }
}

impl Stream {
    /// Returns how many messages it got through. It fails if the broker, not a message, is why the
    /// handler cannot run.
    async fn work(&mut self, claim: Claim) -> Result<u64, Fault> {
        let Setting { shared, handler, program, .. } = &self.setting;
        let instance_used = self.instance.is_some();
        let instance = match self.instance.take() {
            Some(instance) => instance,
            None => Instance::new(&shared.sandbox, program, &handler.deployment).await?,
        };
        let Ok((messages, round)) = claim.open(MAX_BATCH_BYTES) else { return Ok(0) };
        let mut batch = Batch { claim, round, instance, instance_used, handled: 0, fault: None };
        self.call_each(&mut batch, &messages).await;

        let Batch { claim, mut round, instance, handled, fault, .. } = batch;
        let watched = claim.lease.probe || fault.is_some();
        let was_suspended = watched && self.consumer.is_suspended();
        self.report(&claim, &mut round);
        let name = &self.setting.handler.name;
        match (was_suspended, watched && self.consumer.is_suspended()) {
            (false, true) => tracing::warn!(handler = %name, "suspended after ten faults in a row"),
            (true, false) => tracing::info!(handler = %name, "no longer suspended"),
            _ => {}
        }
        match fault {
            Some(fault @ Fault::BudgetSpent(_)) => return Err(fault),
            None if !instance.nears_memory_limit() => self.instance = Some(instance),
            _ => {}
        }
        Ok(handled)
    }

    /// The hot loop. It stops early at a fault, or when a call has had to give up the thread.
    async fn call_each(&mut self, batch: &mut Batch, messages: &Messages) {
        let shared = self.setting.shared.clone();
        let _ticking = shared.sandbox.ticker.keep_ticking();
        batch.instance.wake();
        let (started, mut headers) = (shared.broker.now(), Vec::new());
        for message in messages.iter() {
            let message = match &message {
                Ok(message) => message,
                Err(error) => return batch.claim.give_up(error),
            };
            batch.handled += 1;
            if !batch.round.admit(message.candidate(), started) {
                continue;
            }
            handler::borrow_headers(message, &mut headers);
            let attempt = batch.claim.lease.attempt(message.place);
            let (mut yielded, mut unusual) = (false, None);
            {
                let mut call = pin!(batch.instance.call(message, &headers, attempt));
                // Nearly every call acks at its first poll, and never needs a timer.
                match poll_fn(|context| Poll::Ready(call.as_mut().poll(context))).await {
                    Poll::Ready(answer) if handler::is_ack(&answer) => {}
                    Poll::Ready(answer) => unusual = Some(handler::verdict_of(answer)),
                    Poll::Pending => {
                        let rest = self.finish_call(call, message, &batch.claim, &mut batch.round);
                        (yielded, unusual) =
                            (true, Some(handler::verdict_of(Box::pin(rest).await)));
                    }
                }
            }
            match unusual {
                None if batch.instance.output().is_empty() => batch.round.ack(message.place),
                result => self.record(batch, message, result.unwrap_or(Ok(Verdict::Ack))),
            }
            batch.instance_used = true;
            let stopped = batch.fault.is_some() || batch.round.is_stopped();
            if yielded || stopped || batch.instance.nears_memory_limit() {
                return;
            }
        }
    }

    async fn finish_call(
        &mut self,
        mut call: Pin<&mut impl Future<Output = Answer>>,
        message: &Message<'_>,
        claim: &Claim,
        round: &mut Round,
    ) -> Answer {
        let timeout = self.setting.handler.deployment.timeout;
        let finish = async {
            if let Ok(answer) = tokio::time::timeout(SLOW_CALL, &mut call).await {
                return answer;
            }
            self.report(claim, round);
            claim.release_from(message.place + 1);
            call.await
        };
        within(timeout, finish).await
    }

    /// Logs what a call printed, and records its verdict or fault.
    fn record(&self, batch: &mut Batch, message: &Message<'_>, result: Result<Verdict, Fault>) {
        let (log, now) = (&self.setting.group.log, self.setting.shared.broker.now());
        let printed = batch.instance.output().take();
        log.write_printed(now, message, &printed);
        let note = |text: String| log.write(now, message, Origin::Broker, &text);

        let verdict = match result.map_err(|fault| &*batch.fault.insert(fault)) {
            Ok(verdict) => verdict,
            // These two need not be the message's doing, so it goes back at no cost.
            Err(Fault::BudgetSpent(_)) => return,
            Err(fault @ Fault::OutOfMemory(_)) if batch.instance_used => {
                return note(format!("{fault}; running the message again on a new instance"));
            }
            Err(fault) => {
                note(format!("{fault}\n{}", fault.backtrace()));
                Verdict::Fault(reason_for(fault, &printed.stderr))
            }
        };
        batch.round.rule(message.candidate(), verdict, now, |death| message.dead_letter(death));
    }

    fn report(&mut self, claim: &Claim, round: &mut Round) {
        let commit = claim.report(round).map(|(_, commit)| commit);
        self.window.extend(commit.ok().filter(|commit| !commit.is_empty()));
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
