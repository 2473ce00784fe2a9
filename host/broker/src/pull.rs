//! Pull consumers: they lease messages for a time, and give their verdicts by receipt.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tokio::time::{Instant, timeout_at};
use verdict_core::{
    self as rules, Lease, LeaseId, Offset, PartitionId, SubscriptionId, Timestamp, Verdict,
};

use crate::message::Budget;
use crate::shared::Shared;
use crate::signal::Subject;
use crate::{Broker, Claim, Commit, Consumer, Message, Messages, Result};

/// How often a request whose wait is over may still line up more messages, to find a free key.
const LATE_PASSES: u32 = 16;
/// How many redriven letters of other partitions a request looks past.
const MAX_PASSED_OVER: usize = 1000;
/// One message keeps its whole batch in memory, so a request takes no more once those come to this.
const MAX_INFLATED_BYTES: usize = 32 << 20;

#[derive(Clone, Debug)]
pub struct Pull {
    /// Shown to operators as the holder of the messages.
    pub consumer: Arc<str>,
    pub max: u64,
    pub max_bytes: u64,
    pub lease_for: Duration,
    /// How long to wait if no message is ready.
    pub wait: Duration,
    /// It takes messages of no other partitions, whether they are redriven or not.
    pub only: Option<Arc<BTreeSet<PartitionId>>>,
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
    /// It passed over a redriven letter. Giving that back wakes it, so it must not look again.
    met_foreign_letter: bool,
}

impl Broker {
    pub async fn pull(&self, subscription: SubscriptionId, pull: Pull) -> Result<Vec<Pulled>> {
        let deadline = Instant::now() + pull.wait;
        let identity = rules::Consumer::named(&pull.consumer, subscription);
        let consumer = Consumer::attach(&self.shared, identity)?;
        let mut identity = consumer.identity.clone();
        if let Some(only) = &pull.only {
            let dead = self.shared.dispatch(subscription, |d, _| Ok(d.subscription.dead))?;
            identity.only = Some(Arc::new(only.iter().copied().chain([dead]).collect()));
        }
        let mut late_passes = 0;
        while late_passes < LATE_PASSES {
            let changed = consumer.listener.next_change();
            let (gatherer, request) = (identity.clone(), pull.clone());
            let Gathered { claims, commit, until, met_foreign_letter } =
                self.blocking(move |shared| gather(shared, gatherer, &request)).await?;
            if met_foreign_letter {
                identity.only = pull.only.clone();
            }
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
            } else if timeout_at(deadline, self.shared.wait(changed, until)).await.is_err() {
                break;
            }
        }
        Ok(Vec::new())
    }

    /// Gives one verdict on many messages. Returns, once it is durable, how many it applied to, and
    /// the other receipts: their leases had ended, or they had a verdict already.
    pub async fn settle(
        &self,
        subscription: SubscriptionId,
        mut receipts: Vec<Receipt>,
        verdict: Verdict,
    ) -> Result<(usize, Vec<Receipt>)> {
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
                rulings.push((id, Claim::borrowed(shared, lease).rule_on_all(&verdict)?));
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

    /// Lets a lease run for `time` from now. Returns false if it has ended.
    pub fn renew(&self, subscription: SubscriptionId, lease: LeaseId, time: Duration) -> bool {
        self.shared
            .dispatch(subscription, |d, now| Ok(d.extend(lease, now + time)))
            .unwrap_or(false)
    }

    /// Puts messages back in their place. That counts as a return, but not as an attempt.
    pub fn give_back(&self, subscription: SubscriptionId, receipts: impl Iterator<Item = Receipt>) {
        let _ = self.shared.dispatch(subscription, |dispatcher, _| {
            for Receipt { lease, place } in receipts {
                dispatcher.put_back(lease, std::slice::from_ref(&(place..place + 1)));
            }
            Ok(())
        });
        self.shared.signals.wake(Subject::Subscription(subscription));
    }
}

impl Pull {
    /// The claim's first offset, if that is a redriven letter which it does not cover.
    fn foreign_head(&self, shared: &Shared, claim: &Claim) -> Result<Option<Offset>> {
        if !claim.lease.redriven || self.only.is_none() {
            return Ok(None);
        }
        let letters = claim.read(&claim.lease.offsets, 0)?;
        let first = letters.iter().next().transpose().inspect_err(|error| claim.give_up(error))?;
        Ok(first.filter(|letter| !self.covers(shared, letter)).map(|letter| letter.place))
    }

    /// Whether it reads the partition that a redriven letter came from.
    fn covers(&self, shared: &Shared, letter: &Message<'_>) -> bool {
        let Some(only) = &self.only else { return true };
        let origin = shared.read(|state, _| {
            state.catalog.topic(&letter.topic.into())?.partition(letter.partition)
        });
        origin.is_ok_and(|origin| only.contains(&origin))
    }
}

fn contains(ranges: &[Range<Offset>], offset: Offset) -> bool {
    let candidate = ranges.partition_point(|range| range.end <= offset);
    ranges.get(candidate).is_some_and(|range| range.contains(&offset))
}

/// Leases from one partition after another, until the request is filled or nothing is ready.
fn gather(shared: &Arc<Shared>, mut consumer: rules::Consumer, pull: &Pull) -> Result<Gathered> {
    let mut gathered = Gathered::default();
    let (mut wanted, mut budget) = (pull.max, Budget::new(pull.max_bytes));
    let (mut inflated, mut passed_over) = (0, Vec::new());
    while wanted > 0 && !budget.exhausted && inflated < MAX_INFLATED_BYTES {
        let claim = match Claim::try_take(shared, &consumer, wanted, Some(pull.lease_for))? {
            Ok(claim) => claim,
            Err(until) => return Ok(Gathered { until, ..gathered }),
        };
        shared.lease_alarm.ring_by(shared.clock.now() + pull.lease_for);
        if let Some(place) = pull.foreign_head(shared, &claim)? {
            claim.release_from(place + 1);
            passed_over.push(claim);
            gathered.met_foreign_letter = true;
            if passed_over.len() == MAX_PASSED_OVER {
                consumer.only = pull.only.clone();
            }
            continue;
        }
        let handed = claim.hand_over(budget.bytes, |all| {
            let own = |message: &Message<'_>| !claim.lease.redriven || pull.covers(shared, message);
            all.iter().take_while(|message| own(message) && budget.spend(message)).count()
        });
        let (messages, commit) = match handed {
            Err(_) if !gathered.claims.is_empty() => break,
            handed => handed?,
        };
        if !commit.is_empty() {
            gathered.commit = Some(commit);
        }
        if messages.count() > 0 {
            wanted -= messages.count();
            inflated += messages.inflated_bytes();
            gathered.claims.push((claim, messages));
        }
    }
    Ok(gathered)
}

/// The thread that counts an attempt against each message whose lease runs out.
pub(crate) fn expire_leases(shared: &Arc<Shared>) {
    let expired = Verdict::Fault("the lease expired".into());
    while shared.lease_alarm.wait(&shared.clock) {
        let look = |id| shared.dispatch(id, |dispatcher, now| Ok(dispatcher.expired(now))).ok();
        for (leases, next) in shared.subscription_ids().into_iter().filter_map(look).collect_vec() {
            next.inspect(|&next| shared.lease_alarm.ring_by(next));
            for lease in leases {
                // It fails only if the lease is gone, or was given up.
                let _ = Claim::borrowed(shared, lease).rule_on_all(&expired);
            }
        }
    }
}
