//! Pull consumers: they lease messages for a time, and give their verdicts by receipt.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tokio::time::{Instant, timeout_at};
use verdict_core::{self as rules, Lease, LeaseId, Offset, Round, Timestamp, Verdict};

use crate::message::{Budget, skip_to};
use crate::shared::Shared;
use crate::{Broker, Claim, Commit, Consumer, Messages, Result};

/// How much of a lease is read at once to copy dead letters from it.
const READ_BYTES: u64 = 8 << 20;
const UNAWAITED_BYTES: u64 = 64 << 10;
/// How often a request whose wait is over may still line up more messages, to find a free key.
const LATE_PASSES: u32 = 16;

#[derive(Clone, Debug)]
pub struct Pull {
    /// Shown to operators as the holder of the messages.
    pub consumer: Arc<str>,
    pub max: u64,
    pub max_bytes: u64,
    pub lease_for: Duration,
    /// How long to wait if no message is ready.
    pub wait: Duration,
}

pub struct Pulled {
    pub lease: Lease,
    pub messages: Messages,
}

/// Names one delivery of one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Receipt {
    pub lease: LeaseId,
    pub place: Offset,
}

#[derive(Default)]
struct Gathered {
    claims: Vec<(Claim, Messages)>,
    /// Messages were expired or lined up by key, so there may be more once this is applied.
    commit: Option<Commit>,
    until: Option<Timestamp>,
}

impl Broker {
    pub async fn pull(&self, queue: &str, pull: Pull) -> Result<Vec<Pulled>> {
        let deadline = Instant::now() + pull.wait;
        let subscription = self.catalog(|catalog| Ok(catalog.queue(queue)?.id))?;
        let identity = rules::Consumer { name: pull.consumer.clone(), subscription, handler: None };
        let consumer = Arc::new(Consumer::attach(&self.shared, identity)?);
        let mut late_passes = 0;
        while late_passes < LATE_PASSES {
            let changed = consumer.listener.next_change();
            let (gatherer, request) = (consumer.clone(), pull.clone());
            let Gathered { claims, commit, until } =
                self.blocking(move |shared| gather(shared, &gatherer, &request)).await?;
            if !claims.is_empty() {
                let hand_over = |(claim, messages): (Claim, Messages)| {
                    let lease = claim.lease.clone();
                    claim.keep();
                    Pulled { lease, messages }
                };
                return Ok(claims.into_iter().map(hand_over).collect());
            }
            if let Some(commit) = commit {
                commit.replies().await?;
                late_passes += u32::from(Instant::now() >= deadline);
            } else if timeout_at(deadline, consumer.wait(changed, until)).await.is_err() {
                break;
            }
        }
        Ok(Vec::new())
    }

    /// Gives one verdict on many messages. Returns, once it is durable, how many it applied to, and
    /// the other receipts: their leases had ended, or they had a verdict already.
    pub async fn settle(
        &self,
        queue: &str,
        mut receipts: Vec<Receipt>,
        verdict: Verdict,
    ) -> Result<(usize, Vec<Receipt>)> {
        let subscription = self.catalog(|catalog| Ok(catalog.queue(queue)?.id))?;
        receipts.sort_unstable();
        receipts.dedup();
        let rule = move |shared: &Arc<Shared>| {
            let mut rulings = Vec::new();
            for of_lease in receipts.chunk_by(|a, b| a.lease == b.lease) {
                let id = of_lease[0].lease;
                let Some(mut lease) = shared.dispatch(subscription, |d, _| Ok(d.remaining(id)))?
                else {
                    continue;
                };
                let open =
                    of_lease.iter().map(|r| r.place).filter(|&p| contains(&lease.offsets, p));
                lease.offsets = open.map(|place| place..place + 1).collect();
                rulings.push((id, rule_on_all(shared, lease, &verdict)?));
            }
            Ok((receipts, rulings))
        };
        let (mut stale, rulings) = self.blocking(rule).await?;

        let mut settled = HashSet::new();
        for (lease, (accepted, commit)) in rulings {
            if commit.replies().await?.iter().all(Result::is_ok) {
                settled.extend(accepted.into_iter().flatten().map(|place| (lease, place)));
            }
        }
        stale.retain(|receipt| !settled.contains(&(receipt.lease, receipt.place)));
        Ok((settled.len(), stale))
    }
}

fn contains(ranges: &[Range<Offset>], offset: Offset) -> bool {
    let candidate = ranges.partition_point(|range| range.end <= offset);
    ranges.get(candidate).is_some_and(|range| range.contains(&offset))
}

/// Leases from one partition after another, until the request is filled or nothing is ready.
fn gather(shared: &Shared, consumer: &Consumer, pull: &Pull) -> Result<Gathered> {
    let mut gathered = Gathered::default();
    let (mut wanted, mut budget) = (pull.max, Budget::new(pull.max_bytes));
    while wanted > 0 && !budget.exhausted {
        let claim = match consumer.try_claim(wanted, Some(pull.lease_for))? {
            Ok(claim) => claim,
            Err(until) => return Ok(Gathered { until, ..gathered }),
        };
        let now = shared.clock.now();
        shared.lease_alarm.ring_by(now + pull.lease_for);
        let (mut messages, mut round) = match claim.open(budget.bytes) {
            Err(_) if !gathered.claims.is_empty() => break,
            opened => opened?,
        };
        let (mut admitted, mut rest) = (Vec::new(), 0);
        for message in messages.iter() {
            let message = message?;
            if round.admit(message.candidate(), now) {
                if !budget.spend(&message) {
                    break;
                }
                admitted.push(message.place);
            }
            rest = message.place + 1;
        }
        let (_, commit) = claim.report(&mut round)?;
        claim.release_from(rest);
        if !commit.is_empty() {
            gathered.commit = Some(commit);
        }
        if !admitted.is_empty() {
            wanted -= admitted.len() as u64;
            messages.keep_only(admitted.into_iter());
            gathered.claims.push((claim, messages));
        }
    }
    Ok(gathered)
}

/// Gives one verdict on all the offsets that `lease` names.
fn rule_on_all(
    shared: &Arc<Shared>,
    lease: Lease,
    verdict: &Verdict,
) -> Result<(Vec<Range<Offset>>, Commit)> {
    let mut offsets = lease.offsets.clone();
    let mut round = Round::new(lease.clone(), HashSet::new());
    let claim = Claim::borrowed(shared, lease);
    if *verdict == Verdict::Ack {
        offsets.drain(..).flatten().for_each(|offset| round.ack(offset));
    }
    let (now, mut copied) = (shared.clock.now(), 0);
    while !offsets.is_empty() {
        let messages = claim.read(&offsets, READ_BYTES)?;
        for message in messages.iter() {
            let message = message.inspect_err(|error| claim.give_up(error))?;
            round.rule(message.candidate(), verdict.clone(), now, |death| {
                copied += message.size();
                message.dead_letter(death)
            });
        }
        skip_to(&mut offsets, messages.end().unwrap_or(Offset::MAX));
    }
    let (accepted, commit) = claim.report(&mut round)?;
    // The caller may go on to many more leases, and must not copy faster than the disk takes it.
    Ok((accepted, if copied > UNAWAITED_BYTES { commit.wait() } else { commit }))
}

/// The thread that counts an attempt against each message whose lease runs out.
pub(crate) fn expire_leases(shared: &Arc<Shared>) {
    let expired = Verdict::Fault("the lease expired".into());
    while shared.lease_alarm.wait(&shared.clock) {
        let look = |id| shared.dispatch(id, |dispatcher, now| Ok(dispatcher.expired(now))).ok();
        for (leases, next) in shared.subscription_ids().into_iter().filter_map(look).collect_vec() {
            next.inspect(|&next| shared.lease_alarm.ring_by(next));
            for lease in leases {
                // It fails only if the lease is gone, or was given up as resting.
                let _ = rule_on_all(shared, lease, &expired);
            }
        }
    }
}
