//! A lease in use: reading its messages, and reporting what became of them.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use verdict_core::amqp::Cause;
use verdict_core::{
    self as rules, Batch, Copier, Death, HandlerId, Lease, Offer, Offset, PartitionId, Report,
    Round, StateWrite, Timestamp, Verdict, Yield,
};

use crate::commit::Admission;
use crate::message::{Source, skip_to};
use crate::shared::Shared;
use crate::signal::Subject;
use crate::{Commit, Error, Harvest, Message, Messages, Result};

/// How long a partition rests after its log could not be read, or its dead letters stored.
const REST: Duration = Duration::from_secs(10);
/// How much of a lease is read at once to copy dead letters from it.
const READ_BYTES: u64 = 4 << 20;
/// Copies of more than this are committed before any more are made.
const UNAWAITED_BYTES: u64 = 64 << 10;

/// The offsets that a report applied to, and its commit.
type Reported = (Vec<Range<Offset>>, Commit);

/// A lease that is given back when this is dropped, so no exit path can strand its messages.
pub struct Claim {
    pub(crate) shared: Arc<Shared>,
    pub lease: Lease,
    kept: bool,
}

struct Copies<'a> {
    claim: &'a Claim,
    message: &'a Message<'a>,
}

impl Copier for Copies<'_> {
    fn dead_letter(&self, death: Death<'_>) -> Batch {
        self.message.dead_letter(death)
    }

    fn reroute(&self, cause: Cause) -> Vec<(PartitionId, Batch)> {
        let Some((queue, route)) = &self.claim.lease.dead_letter else { return Vec::new() };
        self.message.routed().reroute(&self.claim.shared, (queue, route), cause)
    }
}

impl Claim {
    pub(crate) fn new(shared: &Arc<Shared>, lease: Lease) -> Claim {
        Claim { shared: shared.clone(), lease, kept: false }
    }

    /// A claim for `time`, or else when there may be one even if nothing happens.
    pub(crate) fn try_take(
        shared: &Arc<Shared>,
        consumer: &rules::Consumer,
        max: u64,
        time: Option<Duration>,
    ) -> Result<Result<Claim, Option<Timestamp>>> {
        let offer = shared.dispatch(consumer.subscription, |dispatcher, now| {
            dispatcher.lease(consumer, max, time.map(|time| now + time), now)
        })?;
        Ok(match offer {
            Offer::Lease(lease) => Ok(Claim::new(shared, *lease)),
            Offer::Nothing(until) => Err(until),
        })
    }

    /// A view of a lease that a client holds. Dropping it leaves the lease alone.
    pub(crate) fn borrowed(shared: &Arc<Shared>, lease: Lease) -> Claim {
        Claim { shared: shared.clone(), lease, kept: true }
    }

    /// Leaves the lease with a client, until it is settled or expires.
    pub(crate) fn keep(mut self) {
        self.kept = true;
    }

    /// Reads the first of these leased offsets, about `max_bytes` of them. It may wait for the disk.
    pub(crate) fn read(&self, offsets: &[Range<Offset>], max_bytes: u64) -> Result<Messages> {
        let Lease { topic, partition, redriven, .. } = &self.lease;
        let source =
            Source { topic: topic.clone(), partition: *partition, as_originals: *redriven };
        source.read(&self.shared.logs, offsets, max_bytes).inspect_err(|error| self.give_up(error))
    }

    /// Reads the lease's first messages, and begins a round over them.
    pub fn open(&self, max_bytes: u64) -> Result<(Messages, Round)> {
        let messages = self.read(&self.lease.offsets, max_bytes)?;
        let mut held = HashSet::new();
        if self.lease.may_meet_held_keys() {
            let keys = messages.iter().filter_map(|message| message.ok()?.key);
            held = self
                .shared
                .dispatch(self.lease.subscription, |d, _| d.held_keys(&self.lease, keys))?;
        }
        Ok((messages, Round::new(self.lease.clone(), held)))
    }

    /// What a round needs to make dead letters of this message.
    #[inline]
    pub fn copier<'a>(&'a self, message: &'a Message<'a>) -> impl Copier {
        Copies { claim: self, message }
    }

    /// Offers `take` the messages that may be delivered now, and gives back those after the number
    /// that it returns. Returns those taken, and the commit of any that expired or were lined up.
    pub(crate) fn hand_over(
        &self,
        max_bytes: u64,
        take: impl FnOnce(&[Message<'_>]) -> usize,
    ) -> Result<(Messages, Commit)> {
        let (mut messages, mut round) = self.open(max_bytes)?;
        let (now, mut admitted) = (self.shared.clock.now(), Vec::new());
        for message in messages.iter() {
            let message = message.inspect_err(|error| self.give_up(error))?;
            if round.admit(message.candidate(), now, &self.copier(&message)) {
                admitted.push(message);
            }
        }
        let (_, commit) = self.report(&mut round)?;
        let (taken, left) = admitted.split_at(take(&admitted));
        let rest = left.first().map(|message| message.place).or(messages.end()).unwrap_or(0);
        if self.lease.offsets.last().is_some_and(|last| last.end > rest) {
            self.release_from(rest);
        }
        let taken = taken.iter().map(|message| message.place..message.place + 1).collect();
        messages.keep_only(taken);
        Ok((messages, commit))
    }

    /// Gives one verdict on all the lease's messages. Only an ack needs no reading.
    pub(crate) fn rule_on_all(&self, verdict: &Verdict) -> Result<Reported> {
        if *verdict == Verdict::Ack {
            let mut round = Round::new(self.lease.clone(), HashSet::new());
            self.lease.offsets.iter().cloned().flatten().for_each(|offset| round.ack(offset));
            return self.report(&mut round);
        }
        let now = self.shared.clock.now();
        self.decide_all(|claim, round, message| {
            round.rule(message.candidate(), verdict.clone(), now, &claim.copier(message));
        })
    }

    /// Reads all the lease's messages, a part at a time, and reports what `decide` records for each.
    pub(crate) fn decide_all(
        &self,
        decide: impl Fn(&Claim, &mut Round, &Message<'_>),
    ) -> Result<Reported> {
        let mut round = Round::new(self.lease.clone(), HashSet::new());
        let (mut offsets, mut accepted) = (self.lease.offsets.clone(), Vec::new());
        loop {
            let (messages, mut bytes) = (self.read(&offsets, READ_BYTES)?, 0);
            for message in messages.iter() {
                let message = message.inspect_err(|error| self.give_up(error))?;
                decide(self, &mut round, &message);
                bytes += message.size();
            }
            let (more, commit) = self.report(&mut round)?;
            accepted.extend(more);
            let commit = if bytes > UNAWAITED_BYTES { commit.wait() } else { commit };
            skip_to(&mut offsets, messages.end().unwrap_or(Offset::MAX));
            if offsets.is_empty() {
                return Ok((accepted, commit));
            }
        }
    }

    /// Gives back a lease that cannot be served, and shows why where its subscription is described.
    pub fn give_up(&self, error: &Error) {
        let Lease { topic, partition, subscription, .. } = &self.lease;
        let given_up = self.shared.dispatch(*subscription, |dispatcher, now| {
            Ok(dispatcher.release_and_rest(&self.lease, error.to_string(), now + REST))
        });
        if matches!(given_up, Ok(true)) {
            tracing::error!(%topic, partition = partition.index, %error, "delivery is held up");
            self.shared.signals.wake(Subject::Subscription(*subscription));
        }
    }

    /// Proposes what the round has recorded. Returns the offsets that were still in the lease.
    pub(crate) fn report(&self, round: &mut Round) -> Result<Reported> {
        self.propose(round.take_report(), Ok(None))
    }

    /// Proposes a handler's verdicts, with what its acked calls emitted and stored. It blocks while
    /// the journal is behind.
    pub fn report_calls(
        &self,
        round: &mut Round,
        handler: HandlerId,
        harvest: &mut Harvest,
        mut writes: Vec<StateWrite>,
    ) -> Result<Commit> {
        let (mut report, emits) = (round.take_report(), harvest.batches.take());
        // The caller keeps others from these keys until this returns, and no lane but their own
        // shows them what is proposed.
        let must_wait =
            harvest.has_replies() || writes.iter().any(|w| w.partition != self.lease.partition);
        let mut admission = Ok(None);
        if !emits.is_empty() || !writes.is_empty() || must_wait {
            writes.sort_unstable_by_key(|write| (write.partition, write.key));
            let bytes =
                report.yielded.insert(Yield { handler, emits, writes: writes.into() }).bytes();
            let mut reservations = std::mem::take(&mut harvest.batches.reservations);
            admission = Handle::current()
                .block_on(self.shared.admission(bytes, &mut reservations))
                .map(Some);
        }
        let commit = self.propose(report, admission).map(|(_, commit)| commit);
        if !must_wait {
            return commit;
        }
        harvest.finish_replies(
            commit.is_ok_and(|commit| !commit.is_empty() && commit.outcome().is_ok()),
        );
        Ok(Commit::empty())
    }

    fn propose(
        &self,
        mut report: Report,
        admission: Result<Option<Admission>>,
    ) -> Result<Reported> {
        // Dead letters may use half of the reserve. The rest keeps acks and purges going.
        let room = admission.and_then(|admission| match report.letter_bytes() {
            0 => Ok(admission),
            bytes => self
                .shared
                .check_disk(bytes, self.shared.config.disk_reserve_bytes / 2)
                .map(|()| admission),
        });
        let (admission, room) = match room {
            Ok(admission) => (admission, Ok(())),
            Err(error) => {
                report.stop_short_of_additions();
                (None, Err(error))
            }
        };
        let reported =
            self.shared.propose_admitted(self.lease.subscription, admission, |d, now| {
                d.settle(report, now)
            });
        room.inspect_err(|error| self.give_up(error)).and(reported)
    }

    /// Gives back the lease's messages from `offset` on, with no attempt counted.
    pub fn release_from(&self, offset: Offset) {
        let Lease { id, subscription, .. } = self.lease;
        let _ = self.shared.dispatch(subscription, |d, _| Ok(d.release(id, offset..Offset::MAX)));
        self.shared.signals.wake(Subject::Subscription(subscription));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.kept {
            self.release_from(0);
        }
    }
}
