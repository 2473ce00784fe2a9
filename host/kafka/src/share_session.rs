//! A share consumer's session: the partitions that it fetches, and the records that it holds.
//! Kafka names a record by its offset, so this keeps the receipt for each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::time::Instant;
use verdict_node::rules::{Offset, PartitionId, SubscriptionId, Verdict};
use verdict_node::{Broker, Receipt};

use crate::error::{Code, Failure, Result};

// The epochs that have a meaning of their own.
pub const OPENING: i32 = 0;
pub const CLOSING: i32 = -1;

// What a consumer can say of a record.
const GAP: i8 = 0;
const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
const REJECT: i8 = 3;
const RENEW: i8 = 4;

/// A group and a member.
pub type Key = (String, String);
type Shared = Arc<tokio::sync::Mutex<ShareSession>>;

/// Each with the connection that opened it, and that it ends with.
#[derive(Default)]
pub struct ShareSessions(Mutex<HashMap<Key, (SocketAddr, Shared)>>);

pub struct ShareSession {
    pub subscription: SubscriptionId,
    pub partitions: Arc<BTreeSet<PartitionId>>,
    next_epoch: i32,
    /// Each with the time that its lock runs out.
    held: BTreeMap<(PartitionId, Offset), (Receipt, Instant)>,
    /// When `held` is next rid of those that ran out.
    next_sweep: Instant,
}

/// Verdicts on a run of offsets: one for all, or one for each.
pub struct Acknowledgement<'a> {
    pub first: i64,
    pub last: i64,
    pub kinds: &'a [i8],
}

impl ShareSessions {
    /// The session that a request of this epoch belongs to.
    pub async fn enter(
        &self,
        key: Key,
        epoch: i32,
        peer: SocketAddr,
        subscription: SubscriptionId,
    ) -> Result<tokio::sync::OwnedMutexGuard<ShareSession>> {
        let new = || {
            let (partitions, held, next_sweep) = (Arc::default(), BTreeMap::new(), Instant::now());
            Arc::new(
                ShareSession { subscription, partitions, next_epoch: 0, held, next_sweep }.into(),
            )
        };
        let session = match (epoch, &mut *self.0.lock()) {
            (OPENING, all) => {
                let (owner, session) = all.entry(key).or_insert_with(|| (peer, new()));
                *owner = peer;
                Some(session.clone())
            }
            (CLOSING, all) => all.remove(&key).map(|(_, session)| session),
            (_, all) => all.get(&key).map(|(_, session)| session.clone()),
        };
        let missing = || Failure::new(Code::ShareSessionNotFound, "the member has no session");
        let mut session = session.ok_or_else(missing)?.lock_owned().await;
        match epoch {
            OPENING => (session.subscription, session.partitions) = (subscription, Arc::default()),
            _ if session.subscription != subscription => return Err(missing()),
            CLOSING => {}
            _ if epoch == session.next_epoch => {}
            _ => {
                return Err(Failure::new(
                    Code::InvalidShareSessionEpoch,
                    "it is not the session's next",
                ));
            }
        }
        session.next_epoch = epoch.checked_add(1).unwrap_or(1);
        Ok(session)
    }

    /// Ends the sessions of a connection that is gone. What they held counts as a failed delivery,
    /// since it may be what killed the consumer.
    pub async fn lose(&self, broker: &Broker, peer: SocketAddr) {
        let lost = self.0.lock().extract_if(|_, (owner, _)| *owner == peer).collect_vec();
        for (_, (_, session)) in lost {
            let session = session.lock().await;
            let receipts = session.held.values().map(|(receipt, _)| *receipt).collect();
            let verdict = Verdict::Fault("its consumer was lost".into());
            // If this fails, the leases run out by themselves.
            let _ = broker.settle(session.subscription, receipts, verdict).await;
        }
    }
}

impl ShareSession {
    pub fn hold(
        &mut self,
        records: impl Iterator<Item = ((PartitionId, Offset), Receipt)>,
        lock: Duration,
    ) {
        let now = Instant::now();
        if now >= self.next_sweep {
            self.held.retain(|_, (_, until)| *until > now);
            self.next_sweep = now + lock;
        }
        self.held.extend(records.map(|(record, receipt)| (record, (receipt, now + lock))));
    }

    /// Gives back what it has said nothing about, with no attempt counted.
    pub fn close(&mut self, broker: &Broker) {
        let held = std::mem::take(&mut self.held);
        broker.give_back(self.subscription, held.into_values().map(|(receipt, _)| receipt));
    }

    /// Returns, once the verdicts are durable, why some did not count, by partition.
    pub async fn acknowledge(
        &mut self,
        broker: &Broker,
        acknowledgements: Vec<(PartitionId, Acknowledgement<'_>)>,
        lock: Duration,
    ) -> HashMap<PartitionId, Failure> {
        let (mut failures, mut receipts) = (HashMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (partition, acknowledgement) in acknowledgements {
            let take = |kind, receipt| receipts.entry((partition, kind)).or_default().push(receipt);
            if let Err(failure) = self.sort_out(partition, acknowledgement, take) {
                failures.insert(partition, failure);
            }
        }
        // A lease is renewed as a whole.
        let renewed =
            receipts.iter().filter(|((_, kind), _)| *kind == RENEW).flat_map(|(_, all)| all);
        let (renewed, now): (BTreeSet<_>, _) =
            (renewed.map(|receipt| receipt.lease).collect(), Instant::now());
        let held = self.held.values_mut().take_while(|_| !renewed.is_empty());
        held.filter(|(receipt, _)| renewed.contains(&receipt.lease))
            .for_each(|(_, until)| *until = now + lock);

        let subscription = self.subscription;
        let carried_out = receipts.into_iter().map(|((partition, kind), receipts)| async move {
            (partition, carry_out(broker, subscription, kind, receipts, lock).await)
        });
        let outcomes = join_all(carried_out).await.into_iter();
        failures
            .extend(outcomes.filter_map(|(partition, outcome)| Some((partition, outcome.err()?))));
        failures
    }

    /// Hands `take` each record's receipt, with what is said of it.
    fn sort_out(
        &mut self,
        partition: PartitionId,
        Acknowledgement { first, last, kinds }: Acknowledgement<'_>,
        mut take: impl FnMut(i8, Receipt),
    ) -> Result<()> {
        let count = (0 <= first && first <= last).then(|| last.abs_diff(first) + 1);
        let fits = count.is_some_and(|count| [1, count].contains(&(kinds.len() as u64)));
        if !fits || !kinds.iter().all(|kind| (GAP..=RENEW).contains(kind)) {
            return Err(Failure::invalid("the acknowledgements do not match their offsets"));
        }
        let (first, mut found) = (first as u64, 0);
        let records = (partition, first)..=(partition, last as u64);
        let concluded = self.held.extract_if(records, |(_, offset), (receipt, _)| {
            let kind = *kinds.get((offset - first) as usize).unwrap_or(&kinds[0]);
            take(kind, *receipt);
            found += 1;
            kind != RENEW
        });
        concluded.for_each(drop);
        if Some(found) == count { Ok(()) } else { Err(not_held()) }
    }
}

fn not_held() -> Failure {
    Failure::new(
        Code::InvalidRecordState,
        "the consumer does not hold the record, or its lock ran out",
    )
}

async fn carry_out(
    broker: &Broker,
    subscription: SubscriptionId,
    kind: i8,
    receipts: Vec<Receipt>,
    lock: Duration,
) -> Result<()> {
    let verdict = match kind {
        GAP | ACCEPT => Verdict::Ack,
        RELEASE => Verdict::Nack { reason: "released by its consumer".into(), after: None },
        REJECT => Verdict::Reject("rejected by its consumer".into()),
        _ => {
            let leases = receipts.iter().map(|receipt| receipt.lease).dedup();
            let ended = leases.filter(|&lease| !broker.renew(subscription, lease, lock)).count();
            return if ended == 0 { Ok(()) } else { Err(not_held()) };
        }
    };
    let (_, stale) = broker.settle(subscription, receipts, verdict).await?;
    if stale.is_empty() { Ok(()) } else { Err(not_held()) }
}
