//! The configs of consumer groups in the KIP-848 protocol, and of share groups.

use std::ops::RangeInclusive;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use verdict_node::Position;
use verdict_node::rules::group::Protocol;
use verdict_node::rules::{Order, Policy, Retry, Timestamp};

use super::{Config, Configs, invalid, number, overlay};
use crate::error::Result;
use crate::session::Session;

const START: &str = "share.auto.offset.reset";
const ISOLATION: &str = "share.isolation.level";
const DELIVERY_LIMIT: &str = "share.delivery.count.limit";
const LOCK: &str = "share.record.lock.duration.ms";
const HOUR_MS: i64 = 60 * 60 * 1000;

/// Each with its default and its range.
const NUMBERS: [(&str, i64, RangeInclusive<i64>); 6] = [
    ("consumer.heartbeat.interval.ms", 1000, 10..=HOUR_MS),
    ("consumer.session.timeout.ms", 45_000, 100..=HOUR_MS),
    ("share.heartbeat.interval.ms", 1000, 10..=HOUR_MS),
    ("share.session.timeout.ms", 45_000, 100..=HOUR_MS),
    (DELIVERY_LIMIT, 5, 1..=i16::MAX as i64),
    (LOCK, 30_000, 100..=12 * HOUR_MS),
];

/// What has been set for one group.
pub struct GroupConfigs(pub Configs);

pub fn of_group(GroupConfigs(set): GroupConfigs) -> Vec<Config> {
    let numbers = NUMBERS.map(|(name, default, _)| (name, default.to_string()));
    let words = [(START, "latest".into()), (ISOLATION, "read_uncommitted".into())];
    overlay(numbers.into_iter().chain(words), set)
}

fn position(text: &str, now: Timestamp) -> Option<Position> {
    match text.trim().split_once(':') {
        None if text.trim() == "earliest" => Some(Position::Earliest),
        None if text.trim() == "latest" => Some(Position::Latest),
        Some(("by_duration", span)) => {
            let ago = span.parse::<Span>().ok()?.to_duration(SpanRelativeTo::days_are_24_hours());
            Some(Position::Time(now - Duration::try_from(ago.ok()?).ok()?))
        }
        _ => None,
    }
}

impl GroupConfigs {
    pub fn of(session: &Session, group: &str) -> GroupConfigs {
        GroupConfigs(
            session.look(|state| state.group_configs.get(group).cloned()).unwrap_or_default(),
        )
    }

    pub fn check(&self) -> Result<()> {
        for (name, value) in &self.0 {
            match (name.as_str(), NUMBERS.iter().find(|(known, ..)| known == name)) {
                (_, Some((.., range))) => _ = number(name, value, range.clone())?,
                (START, _) if position(value, Timestamp(0)).is_some() => {}
                (START, _) => {
                    invalid(format!("{name} must be earliest, latest or such as by_duration:PT1H"))?
                }
                // With no transactions, both mean the same.
                (ISOLATION, _)
                    if ["read_committed", "read_uncommitted"].contains(&value.as_str()) => {}
                (ISOLATION, _) => {
                    invalid(format!("{name} must be read_committed or read_uncommitted"))?
                }
                _ => invalid(format!("Verdict has no group config {name:?}"))?,
            }
        }
        for protocol in [Protocol::Consumer, Protocol::Share] {
            if self.heartbeat_interval(protocol) >= self.session_timeout(protocol) {
                return invalid(
                    "the heartbeat interval must be shorter than the session time-out".into(),
                );
            }
        }
        Ok(())
    }

    fn number(&self, name: &str) -> u64 {
        let default =
            NUMBERS.iter().find(|(known, ..)| *known == name).map_or(0, |(_, default, _)| *default);
        self.0.get(name).and_then(|value| value.trim().parse().ok()).unwrap_or(default as u64)
    }

    fn time(&self, protocol: Protocol, name: &str) -> Duration {
        let prefix = if protocol == Protocol::Share { "share" } else { "consumer" };
        Duration::from_millis(self.number(&format!("{prefix}.{name}")))
    }

    pub fn heartbeat_interval(&self, protocol: Protocol) -> Duration {
        self.time(protocol, "heartbeat.interval.ms")
    }

    pub fn session_timeout(&self, protocol: Protocol) -> Duration {
        self.time(protocol, "session.timeout.ms")
    }

    pub fn lock_duration(&self) -> Duration {
        Duration::from_millis(self.number(LOCK))
    }

    pub fn delivery_limit(&self) -> u32 {
        self.number(DELIVERY_LIMIT) as u32
    }

    /// Where a share group starts on a topic that is new to it.
    pub fn start(&self, now: Timestamp) -> Position {
        self.0.get(START).and_then(|text| position(text, now)).unwrap_or(Position::Latest)
    }

    /// As in Kafka, a record that is released is ready again at once.
    pub fn policy(&self) -> Policy {
        let (backoff, max_attempts) = (Duration::ZERO, Some(self.delivery_limit()));
        Policy {
            retry: Retry { backoff, max_attempts, ..Retry::default() },
            ..Policy::new(Order::None)
        }
    }
}
