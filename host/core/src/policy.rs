//! A subscription's settings: its order, its limits, and how long it retries.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::require;
use crate::{Result, Timestamp};

const DEFAULT_RETRY_FOR: Duration = Duration::from_secs(60 * 60);
const DEFAULT_MAX_FAULTS: u32 = 5;
const LONGEST_BACKOFF: Duration = Duration::from_secs(30 * 24 * 60 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    pub order: Order,
    pub retry: Retry,
    /// Messages older than this are dropped instead of delivered.
    pub ttl: Option<Duration>,
    /// When more messages than this wait, the oldest are dropped.
    pub max_length: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// One message at a time per partition; a retry holds back its partition.
    Partition,
    /// A retry holds back only its key; keyless messages are unordered.
    Key,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retry {
    /// The first wait; it doubles with each attempt.
    pub backoff: Duration,
    pub max_backoff: Duration,
    /// How long nacks are retried. One hour, unless `max_attempts` is the limit.
    pub retry_for: Option<Duration>,
    /// Counts nacks and faults alike, in place of their separate limits.
    pub max_attempts: Option<u32>,
    pub on_dead: OnDead,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnDead {
    /// Copy it to the dead-letter topic.
    Keep,
    Discard,
    /// Hold its place until an operator decides.
    Block,
}

/// The failed deliveries of one message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempts {
    pub count: u32,
    /// Those of them that ended in no verdict: a trap, a time-out, an expired lease.
    pub faults: u32,
    pub first_failed: Option<Timestamp>,
}

impl Policy {
    pub fn new(order: Order) -> Policy {
        Policy { order, retry: Retry::default(), ttl: None, max_length: None }
    }

    pub(crate) fn check(&self) -> Result<()> {
        require!(self.retry.max_attempts != Some(0), "max-attempts must be at least 1");
        require!(self.ttl != Some(Duration::ZERO), "a TTL must be more than zero");
        require!(self.max_length != Some(0), "max-length must be at least 1");
        require!(
            self.retry.backoff.max(self.retry.max_backoff) <= LONGEST_BACKOFF,
            "a backoff can be at most 30 days"
        );
        Ok(())
    }
}

impl Default for Retry {
    fn default() -> Retry {
        Retry {
            backoff: Duration::from_secs(1),
            max_backoff: Duration::from_secs(60),
            retry_for: None,
            max_attempts: None,
            on_dead: OnDead::Keep,
        }
    }
}

impl Retry {
    /// How long nacks are retried, if time is a limit at all.
    pub fn time_limit(&self) -> Option<Duration> {
        self.retry_for.or(self.max_attempts.is_none().then_some(DEFAULT_RETRY_FOR))
    }

    /// Whether the failure that `attempts` ends with was the message's last.
    pub(crate) fn is_spent(&self, attempts: Attempts, nacked: bool, now: Timestamp) -> bool {
        let counted_out = match self.max_attempts {
            Some(max) => attempts.count >= max,
            None => attempts.faults >= DEFAULT_MAX_FAULTS,
        };
        let tried_for = now.since(attempts.first_failed.unwrap_or(now));
        counted_out || (nacked && self.time_limit().is_some_and(|limit| tried_for >= limit))
    }

    /// The wait after the given number of failures. `noise` adds up to a fifth, so that messages
    /// which failed together do not all return together.
    pub(crate) fn delay(&self, failures: u32, noise: u8) -> Duration {
        let longest = self.max_backoff.max(self.backoff);
        let doubled = self.backoff.saturating_mul(1 << failures.saturating_sub(1).min(31));
        let plain = doubled.min(longest);
        (plain + plain * u32::from(noise) / (5 * 255)).min(longest)
    }
}

impl Attempts {
    pub(crate) fn after_failure(self, fault: bool, now: Timestamp) -> Attempts {
        Attempts {
            count: self.count.saturating_add(1),
            faults: self.faults.saturating_add(fault.into()),
            first_failed: self.first_failed.or(Some(now)),
        }
    }
}
