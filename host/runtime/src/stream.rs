//! A stream: lease a batch, call the handler once per message, propose the verdicts, and go on
//! without waiting for them to be synced.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use itertools::Itertools;
use tokio::sync::watch;
use verdict_node::rules::{Handler, Round, Verdict};
use verdict_node::{Broker, Claim, Commit, Consumer, Message};

use crate::capabilities::Printed;
use crate::error::Fault;
use crate::group::Group;
use crate::handler::Instance;
use crate::logs::Origin;
use crate::sandbox::{Program, Sandbox, within};

/// A batch also ends with its time slice, and the next is sized to match.
const MAX_BATCH: u64 = 8192;
const MAX_BATCH_BYTES: u64 = 4 << 20;
/// Batches whose verdicts may be unsynced, which is what a crash makes run again.
const WINDOW: usize = 4;
/// A call that takes this long stops holding up the rest of its batch.
const SLOW_CALL: Duration = Duration::from_millis(10);
/// The wait before trying again for memory or an instance.
const REST: Duration = Duration::from_secs(1);
const MAX_STDERR_IN_REASON: usize = 300;

/// What all the streams of one version of a handler have in common.
pub struct Version {
    pub broker: Broker,
    pub sandbox: Arc<Sandbox>,
    pub group: Arc<Group>,
    pub handler: Handler,
    pub program: Program,
}

struct Stream<'a> {
    version: &'a Version,
    consumer: Consumer,
    /// Made when there is work, so an idle handler holds no guest memory.
    instance: Option<Instance>,
    window: VecDeque<Commit>,
}

/// Runs until `stop` is closed. It may also be aborted: what it holds then goes back.
pub async fn run(version: Arc<Version>, id: Arc<str>, mut stop: watch::Receiver<()>) {
    let Ok(consumer) = version.broker.stream(id, &version.handler) else { return };
    let mut stream =
        Stream { version: &version, consumer, instance: None, window: VecDeque::new() };
    let mut batch_size = 1;
    loop {
        let claim = tokio::select! {
            biased;
            _ = stop.changed() => return,
            claim = stream.consumer.claim(batch_size) => claim,
        };
        // The subscription is gone, or the broker is.
        let Ok(claim) = claim else { return };
        match stream.work(claim).await {
            Ok(handled) => batch_size = (handled * 2).clamp(batch_size.div_ceil(2), MAX_BATCH),
            Err(fault) => {
                version.group.report_problem(Some(format!("a stream cannot run: {fault}")));
                let _ = tokio::time::timeout(REST, stop.changed()).await;
            }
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

impl Stream<'_> {
    /// Returns how many messages it got through. It fails if the broker, not a message, is why the
    /// handler cannot run.
    async fn work(&mut self, claim: Claim) -> Result<u64, Fault> {
        let Version { sandbox, program, handler, group, broker } = self.version;
        let mut instance = match self.instance.take() {
            Some(instance) => instance,
            None => Instance::new(sandbox, program, &handler.deployment).await?,
        };
        let Ok((messages, mut round)) = claim.open(MAX_BATCH_BYTES) else { return Ok(0) };
        let _ticking = sandbox.ticker.keep_ticking();
        instance.wake();

        let started = broker.now();
        let (mut handled, mut failure, mut answered) = (0, None, false);
        for message in messages.iter() {
            let Ok(message) = message.inspect_err(|error| claim.give_up(error)) else { break };
            handled += 1;
            if !round.admit(message.candidate(), started) {
                continue;
            }
            let (result, yielded) = self.call(&mut instance, &message, &claim, &mut round).await;
            let printed = instance.take_printed();
            if let Some(printed) = &printed {
                group.log.write_printed(broker.now(), &message, printed);
            }
            answered |= result.is_ok();
            let verdict = match result {
                Ok(Verdict::Ack) => {
                    round.ack(message.place);
                    None
                }
                Ok(verdict) => Some(verdict),
                Err(fault) => self.judge(failure.insert(fault), &instance, &message, printed),
            };
            if let Some(verdict) = verdict {
                round.rule(message.candidate(), verdict, broker.now(), |d| message.dead_letter(d));
            }
            if yielded || failure.is_some() || round.is_stopped() || instance.nears_memory_limit() {
                break;
            }
        }

        let was_suspended =
            claim.lease.probe || (failure.is_some() && self.consumer.is_suspended());
        self.report(&claim, &mut round);
        match &failure {
            None if claim.lease.probe && answered => {
                tracing::info!(handler = %handler.name, "recovered")
            }
            Some(fault) if !was_suspended && self.consumer.is_suspended() => {
                tracing::warn!(handler = %handler.name, fault = ?fault.to_string(), "suspended");
            }
            _ => {}
        }
        if let Some(fault @ Fault::BudgetSpent(_)) = failure {
            return Err(fault);
        }
        group.report_problem(None);
        self.instance = (failure.is_none() && !instance.nears_memory_limit()).then_some(instance);
        Ok(handled)
    }

    /// Calls the handler. Also returns whether the call gave up the thread, which ends the batch.
    async fn call(
        &mut self,
        instance: &mut Instance,
        message: &Message<'_>,
        claim: &Claim,
        round: &mut Round,
    ) -> (Result<Verdict, Fault>, bool) {
        let attempt = claim.lease.attempt(message.place);
        let mut call = pin!(instance.call(message, attempt));
        // Nearly every call is done at its first poll, and never needs a timer.
        let first_poll = std::future::poll_fn(|context| Poll::Ready(call.as_mut().poll(context)));
        if let Poll::Ready(result) = first_poll.await {
            return (result, false);
        }
        let timeout = self.version.handler.deployment.timeout;
        let rest = async {
            if let Ok(result) = tokio::time::timeout(SLOW_CALL, &mut call).await {
                return result;
            }
            self.report(claim, round);
            claim.release_from(message.place + 1);
            call.await
        };
        (Box::pin(within(timeout, rest)).await, true)
    }

    /// Logs a fault, and returns it as a verdict if the message is to pay for it.
    fn judge(
        &self,
        fault: &Fault,
        instance: &Instance,
        message: &Message<'_>,
        printed: Option<Printed>,
    ) -> Option<Verdict> {
        let log = |text: &str| {
            self.version.group.log.write(self.version.broker.now(), message, Origin::Broker, text);
        };
        match fault {
            Fault::BudgetSpent(_) => return None,
            Fault::OutOfMemory(_) if instance.has_history() => {
                log(&format!("{fault}; running the message again on a new instance"));
                return None;
            }
            Fault::Trap { cause, backtrace } => log(&format!("{cause}\n{backtrace}")),
            Fault::OutOfMemory(_) | Fault::TimedOut(_) => log(&fault.to_string()),
        }
        // A panic or an uncaught exception says on stderr what the trap does not.
        let stderr = printed.map(|printed| printed.stderr).unwrap_or_default();
        let tail =
            String::from_utf8_lossy(&stderr[stderr.len().saturating_sub(MAX_STDERR_IN_REASON)..]);
        Some(Verdict::Fault(match tail.split_whitespace().join(" ") {
            words if words.is_empty() => fault.to_string(),
            words => format!("{fault}; stderr: {words}"),
        }))
    }

    fn report(&mut self, claim: &Claim, round: &mut Round) {
        let commit = claim.report(round).map(|(_, commit)| commit);
        self.window.extend(commit.ok().filter(|commit| !commit.is_empty()));
    }
}
