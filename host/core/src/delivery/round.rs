//! Working through one lease: which messages may run, and what each verdict comes to.
//! A round needs no access to the engine, so a stream runs a whole batch without a lock.

use std::collections::HashSet;
use std::time::Duration;

use super::Lease;
use crate::amqp::Cause;
use crate::routing::MAX_FAN_OUT_BYTES;
use crate::{
    Attempts, Batch, Fate, KeyHash, LeaseId, Offset, OnDead, Order, Outcome, PartitionId,
    Timestamp, Until, Waiting, Yield,
};

/// A dead-letter exchange can multiply a small report, so its verdicts are journaled in parts.
pub(super) const LETTER_BYTES_PER_COMMAND: u64 = 16 << 20;
const MAX_REASON_BYTES: usize = 1024;
/// A TTL of zero means "only if a consumer is ready". This is a handler's time to get there.
pub const SHORTEST_TTL: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Ack,
    Nack {
        reason: String,
        after: Option<Duration>,
    },
    Reject(String),
    /// The consumer gave no answer: it trapped, timed out, or let its lease expire.
    Fault(String),
}

/// What the rules need to know of a leased message.
#[derive(Clone, Copy, Debug)]
pub struct Candidate<'a> {
    pub offset: Offset,
    pub key: Option<&'a [u8]>,
    pub appended: Timestamp,
    /// Its own TTL.
    pub expiration: Option<Duration>,
}

impl Candidate<'_> {
    /// When it is too old, under the shorter of its own TTL and its subscription's.
    pub fn expires(&self, ttl: Option<Duration>) -> Option<Timestamp> {
        let ttl = ttl.into_iter().chain(self.expiration).min()?;
        Some(self.appended + ttl.max(SHORTEST_TTL))
    }
}

/// Makes copies of the message being ruled on, which the rules cannot read themselves.
pub trait Copier {
    fn dead_letter(&self, death: Death<'_>) -> Batch;
    /// One for each partition that the lease's dead-letter exchange routes it to.
    fn reroute(&self, cause: Cause) -> Vec<(PartitionId, Batch)>;
}

/// What a dead letter records besides the message.
#[derive(Clone, Copy, Debug)]
pub struct Death<'a> {
    pub attempts: u32,
    pub reason: &'a str,
}

#[derive(Debug)]
pub struct Report {
    pub(super) lease: LeaseId,
    pub(super) outcomes: Vec<Outcome>,
    /// The consumer answered at least once, which shows that it works.
    pub(super) answered: bool,
    /// The last outcome is a handler's fault, for this reason.
    pub(super) fault: Option<String>,
    letter_bytes: u64,
    /// It counts only together with all the outcomes.
    pub yielded: Option<Yield>,
}

pub struct Round {
    lease: Lease,
    /// Keys that an earlier message is still waiting on.
    held: HashSet<KeyHash>,
    stopped: bool,
    report: Report,
}

impl Report {
    fn new(lease: LeaseId) -> Report {
        Report {
            lease,
            outcomes: Vec::new(),
            answered: false,
            fault: None,
            letter_bytes: 0,
            yielded: None,
        }
    }

    /// What its dead letters will add to the store.
    pub fn letter_bytes(&self) -> u64 {
        self.letter_bytes
    }

    /// Forgets the first outcome that would add to the store, and everything after that.
    pub fn stop_short_of_additions(&mut self) {
        let plain = self.outcomes.iter().take_while(|outcome| outcome.letter_bytes() == 0);
        let kept = if self.yielded.take().is_some() { 0 } else { plain.count() };
        self.outcomes.truncate(kept);
        self.fault = None;
    }
}

impl Round {
    pub fn new(lease: Lease, held: HashSet<KeyHash>) -> Round {
        Round { report: Report::new(lease.id), lease, held, stopped: false }
    }

    /// Nothing more of this lease may run.
    pub fn is_stopped(&self) -> bool {
        self.stopped
    }

    /// Whether the next message may be delivered now. If not, this records what happens instead.
    #[inline]
    pub fn admit(&mut self, message: Candidate<'_>, now: Timestamp, copier: &impl Copier) -> bool {
        if self.stopped {
            return false;
        }
        if !self.lease.redriven
            && message.expires(self.lease.policy.ttl).is_some_and(|at| at <= now)
            && (!self.lease.awaited || self.lease.is_redelivery(message.offset))
        {
            self.evict(message.offset, Cause::Expired, copier);
            return false;
        }
        self.lease.policy.order != Order::Key || self.admit_by_key(message)
    }

    fn admit_by_key(&mut self, message: Candidate<'_>) -> bool {
        let unread = self.lease.waited.is_none();
        let key = || message.key.map(KeyHash::of);
        let must_wait = self.lease.lines_up()
            || (!self.held.is_empty() && key().is_some_and(|key| self.held.contains(&key)));
        if must_wait && unread {
            let (attempts, reason) = (Attempts::default(), String::new());
            let waiting = Waiting { until: Until::Turn, key: key(), attempts, reason };
            self.push(message.offset, Fate::Wait(waiting));
        }
        !must_wait
    }

    #[inline]
    pub fn ack(&mut self, offset: Offset) {
        self.report.answered = true;
        self.push(offset, Fate::Acked);
    }

    /// Records a verdict, whoever gave it.
    pub fn rule(
        &mut self,
        message: Candidate<'_>,
        verdict: Verdict,
        now: Timestamp,
        copier: &impl Copier,
    ) {
        let retry = self.lease.policy.retry;
        let faulted = matches!(verdict, Verdict::Fault(_));
        let cause =
            if let Verdict::Reject(_) = verdict { Cause::Rejected } else { Cause::DeliveryLimit };
        let before = self.lease.attempts(message.offset);
        let mut attempts = before.after_failure(faulted, now);
        let noise = xxhash_rust::xxh3::xxh3_64_with_seed(&message.offset.to_le_bytes(), now.0);
        let backoff = retry.delay(attempts.count, noise as u8);

        let (mut reason, delay) = match verdict {
            Verdict::Ack => return self.ack(message.offset),
            Verdict::Reject(reason) => (reason, None),
            Verdict::Fault(reason) if self.lease.probe => {
                attempts = before;
                (reason, Some(Duration::ZERO))
            }
            Verdict::Fault(reason) => {
                (reason, (!retry.is_spent(attempts, false, now)).then_some(backoff))
            }
            Verdict::Nack { reason, after } => {
                (reason, (!retry.is_spent(attempts, true, now)).then(|| after.unwrap_or(backoff)))
            }
        };
        reason.truncate(reason.floor_char_boundary(MAX_REASON_BYTES));
        reason.shrink_to_fit();

        self.report.answered |= !faulted;
        if faulted && self.lease.in_turn {
            self.report.fault = Some(reason.clone());
            self.stopped = true;
        }
        let fate = match (delay, retry.on_dead) {
            // All that consumers return are due at one time, so they go out in their order.
            (Some(_), _) if self.lease.pushed => {
                self.wait(message, Until::Time(Timestamp(0)), attempts, reason)
            }
            (Some(delay), _) => self.wait(message, Until::Time(now + delay), attempts, reason),
            (None, OnDead::Block) => self.wait(message, Until::Operator, attempts, reason),
            (None, OnDead::Discard) => Fate::Dead(None),
            (None, OnDead::Keep) => self.rerouted(cause, copier).unwrap_or_else(|| {
                // An AMQP consumer that rejects has said what it wants. Any other death is kept.
                let kept = !self.lease.pushed || cause != Cause::Rejected;
                Fate::Dead(kept.then(|| {
                    copier.dead_letter(Death { attempts: attempts.count, reason: &reason })
                }))
            }),
        };
        self.push(message.offset, fate);
    }

    fn rerouted(&self, cause: Cause, copier: &impl Copier) -> Option<Fate> {
        self.lease.dead_letter.as_ref()?;
        let copies = copier.reroute(cause);
        match copies.iter().map(|(_, copy)| copy.bytes.len() as u64).sum() {
            0 => None,
            1..=MAX_FAN_OUT_BYTES => Some(Fate::Routed(copies)),
            _ => {
                let reason = "its copies for the dead-letter exchange would be too large";
                Some(Fate::Dead(Some(copier.dead_letter(Death { attempts: 0, reason }))))
            }
        }
    }

    /// Records that a TTL or a length limit has taken a message.
    pub fn evict(&mut self, offset: Offset, cause: Cause, copier: &impl Copier) {
        self.push(offset, self.rerouted(cause, copier).unwrap_or(Fate::Dropped));
    }

    /// Records an operator's decision to dead-letter a message, whatever the policy says.
    pub fn bury(&mut self, offset: Offset, reason: &str, copier: &impl Copier) {
        let letter =
            copier.dead_letter(Death { attempts: self.lease.attempts(offset).count, reason });
        self.push(offset, Fate::Dead(Some(letter)));
    }

    fn wait(
        &mut self,
        message: Candidate<'_>,
        until: Until,
        attempts: Attempts,
        reason: String,
    ) -> Fate {
        // The key is kept under any order, since a redeploy may change the order.
        let key = message.key.map(KeyHash::of);
        match self.lease.policy.order {
            Order::Partition => self.stopped = true,
            Order::Key => self.held.extend(key),
            Order::None => {}
        }
        Fate::Wait(Waiting { until, key, attempts, reason })
    }

    #[inline]
    fn push(&mut self, offset: Offset, fate: Fate) {
        if let Some(last) = self.report.outcomes.last_mut()
            && last.offsets.end == offset
            && matches!(
                (&last.fate, &fate),
                (Fate::Acked, Fate::Acked) | (Fate::Dropped, Fate::Dropped)
            )
        {
            last.offsets.end += 1;
        } else {
            let outcome = Outcome { offsets: offset..offset + 1, fate };
            self.report.letter_bytes += self.report.outcomes.push_mut(outcome).letter_bytes();
            // A handler's report may have to be journaled whole.
            self.stopped |=
                self.lease.in_turn && self.report.letter_bytes >= LETTER_BYTES_PER_COMMAND;
        }
    }

    /// What has been recorded since the last report.
    pub fn take_report(&mut self) -> Report {
        std::mem::replace(&mut self.report, Report::new(self.lease.id))
    }
}
