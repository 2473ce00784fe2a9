//! The thread that enforces the limits that need a clock or the logs: TTLs, limits in bytes, queues
//! that expire, and dead-lettering what those remove. It looks only at queues that ask for it.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use verdict_core::amqp::Cause;
use verdict_core::{Lease, Offset, PartitionId, SHORTEST_TTL, SubscriptionId, Timestamp};

use crate::alarm::Alarm;
use crate::message::Source;
use crate::shared::Shared;
use crate::{Broker, Claim, Error, Message, Result, retention};

/// A busy queue is looked at no more often than this.
pub const INTERVAL: Duration = Duration::from_millis(10);
const AFTER_FAILURE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Reaper {
    pub alarm: Alarm,
    agenda: Mutex<Agenda>,
    /// Held for a whole review, so that two cannot both cut the same excess.
    scales: Mutex<Scales>,
}

#[derive(Default)]
struct Agenda {
    due: HashMap<SubscriptionId, Timestamp>,
    evictions: Vec<(Lease, Cause)>,
}

/// For each partition of a queue with a limit in bytes, its last run of free messages and their
/// weight. That run only moves forward, so each message is weighed coming and going, and no more.
type Scales = HashMap<SubscriptionId, BTreeMap<PartitionId, (Range<Offset>, u64)>>;

impl Reaper {
    pub fn review_by(&self, id: SubscriptionId, time: Timestamp) {
        self.agenda.lock().due.entry(id).and_modify(|due| *due = time.min(*due)).or_insert(time);
        self.alarm.ring_by(time);
    }

    pub fn evict(&self, evictions: Vec<(Lease, Cause)>) {
        self.agenda.lock().evictions.extend(evictions);
        self.alarm.ring_by(Timestamp(0));
    }
}

pub fn run(shared: &Arc<Shared>) {
    let reaper = &shared.reaper;
    for id in shared.subscription_ids() {
        let _ = shared.dispatch(id, |dispatcher, _| dispatcher.enforce_limits());
    }
    while reaper.alarm.wait(&shared.clock) {
        let (now, mut agenda) = (shared.clock.now(), reaper.agenda.lock());
        let due: Vec<_> = agenda.due.extract_if(|_, time| *time <= now).map(|(id, _)| id).collect();
        agenda.due.values().min().inspect(|&&next| reaper.alarm.ring_by(next));
        let evictions = std::mem::take(&mut agenda.evictions);
        drop(agenda);

        for (lease, cause) in evictions {
            // A failure is shown where the queue is described, and the messages stay.
            let _ = Claim::new(shared, lease).decide_all(|claim, round, message| {
                round.evict(message.place, cause, &claim.copier(message));
            });
        }
        for id in due {
            if let Err(error) = shared.review(id) {
                retention::report(&error);
                if !matches!(error, Error::Refused(_)) {
                    reaper.review_by(id, now + AFTER_FAILURE);
                }
            }
        }
    }
}

impl Broker {
    /// Enforces a queue's limits now, so that what is counted or got next is exact.
    pub(crate) async fn review(&self, id: SubscriptionId) -> Result<()> {
        if self.shared.dispatch(id, |dispatcher, _| Ok(dispatcher.needs_review()))? {
            self.blocking(move |shared| retention::retry_if_gone(|| shared.review(id))).await?;
        }
        Ok(())
    }
}

fn body_bytes(message: &Message<'_>) -> u64 {
    message.value.map_or(0, |body| body.len() as u64)
}

impl Shared {
    fn review(&self, id: SubscriptionId) -> Result<()> {
        let mut scales = self.reaper.scales.lock();
        let look = self.dispatch(id, |d, now| {
            // While consumers have room, what is there is theirs. Their pump asks for another look.
            let lengths = if d.appetite() == 0 { d.lengths()? } else { Vec::new() };
            let excess_goes = !d.subscription.refuses_overflow() && !lengths.is_empty();
            let max_bytes = d.subscription.queue.rules.max_bytes.filter(|_| excess_goes);
            Ok((d.subscription.limits().ttl, max_bytes, d.retire_if_expired(now), lengths))
        });
        let (ttl, max_bytes, mut next, lengths) = look.inspect_err(|_| _ = scales.remove(&id))?;
        let now = self.clock.now();
        for &(_, partition) in lengths.iter().filter(|(length, _)| *length > 0) {
            next = Timestamp::soonest(next, self.expire(id, partition, ttl)?);
        }
        if let Some(max) = max_bytes {
            let mut excess = self.weigh(id, &mut scales)?.saturating_sub(max);
            for (_, partition) in lengths {
                self.drop_head_while(id, partition, Cause::MaxLength, |message| {
                    let over = excess > 0;
                    excess = excess.saturating_sub(body_bytes(message));
                    over
                })?;
            }
        }
        next.inspect(|&next| self.reaper.review_by(id, next.max(now + INTERVAL)));
        Ok(())
    }

    /// Removes a partition's messages that are past their time. Returns when the next will be.
    fn expire(
        &self,
        id: SubscriptionId,
        partition: PartitionId,
        ttl: Option<Duration>,
    ) -> Result<Option<Timestamp>> {
        let now = self.clock.now();
        if let Some(ttl) = ttl {
            // The index finds these, however many there are, without reading them.
            let end = self
                .read(|state, _| Ok(state.partitions.get(&partition).map_or(0, |log| log.end)))?;
            let young = self.first_after(partition, now - ttl.max(SHORTEST_TTL), end)?;
            self.dispatch(id, |d, _| {
                d.drop_oldest(partition, young, u64::MAX, Some(Cause::Expired))
            })?;
        }
        // A message's own TTL counts only once it is at the head.
        let mut next = None;
        self.drop_head_while(id, partition, Cause::Expired, |message| {
            next = message.candidate().expires(ttl);
            next.is_some_and(|expiry| expiry <= now)
        })?;
        Ok(next)
    }

    fn source(&self, partition: PartitionId) -> Result<Source> {
        let name = self.read(|state, _| {
            Ok(state.catalog.topics.get(partition.topic).map(|t| t.name.local.clone()))
        })?;
        Ok(Source {
            topic: name.ok_or(verdict_store::Error::Gone)?,
            partition,
            as_originals: false,
        })
    }

    fn drop_head_while(
        &self,
        id: SubscriptionId,
        partition: PartitionId,
        cause: Cause,
        mut goes: impl FnMut(&Message<'_>) -> bool,
    ) -> Result<()> {
        let free = self.dispatch(id, |d, _| d.oldest_free(partition, Offset::MAX, u64::MAX))?;
        let mut before = 0;
        self.source(partition)?.visit(&self.logs, free, |message| {
            let gone = goes(message);
            before = message.place + u64::from(gone);
            gone
        })?;
        self.dispatch(id, |d, _| d.drop_oldest(partition, before, u64::MAX, Some(cause))).map(drop)
    }

    /// The bytes in the bodies of a queue's free messages.
    pub fn weight_of(&self, id: SubscriptionId) -> Result<u64> {
        retention::retry_if_gone(|| self.weigh(id, &mut self.reaper.scales.lock()))
    }

    fn weigh(&self, id: SubscriptionId, scales: &mut Scales) -> Result<u64> {
        let (mut total, mut known) = (0, scales.remove(&id).unwrap_or_default());
        for (_, partition) in self.dispatch(id, |d, _| d.lengths())? {
            let source = self.source(partition)?;
            let weigh = |offsets: &[Range<Offset>]| -> Result<u64> {
                let mut bytes = 0;
                source.visit(&self.logs, offsets.to_vec(), |message| {
                    bytes += body_bytes(message);
                    true
                })?;
                Ok(bytes)
            };
            let free = self.dispatch(id, |d, _| d.oldest_free(partition, Offset::MAX, u64::MAX))?;
            let Some((last, earlier)) = free.split_last() else { continue };
            let moved = known.remove(&partition).and_then(|(old, bytes)| {
                let overlaps = (old.start..old.end).contains(&last.start) && old.end <= last.end;
                let change = |offsets| weigh(slice::from_ref(&offsets)).ok();
                overlaps.then(|| {
                    Some(bytes + change(old.end..last.end)? - change(old.start..last.start)?)
                })?
            });
            let bytes = moved.map_or_else(|| weigh(slice::from_ref(last)), Ok)?;
            total += bytes + weigh(earlier)?;
            scales.entry(id).or_default().insert(partition, (last.clone(), bytes));
        }
        Ok(total)
    }
}
