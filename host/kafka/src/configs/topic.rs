//! A topic's configs. One that would change what a client sees, and that is not honoured, is refused.

use std::time::Duration;

use verdict_node::rules::TopicSettings;

use super::{Config, Configs, invalid, number, overlay};
use crate::error::Result;
use crate::session::Session;

const MAX_MESSAGE_BYTES: &str = "max.message.bytes";
const MAX_VALUE_BYTES: usize = 255;

/// Each with the only value that it can have, and why.
const FIXED: [(&str, &str, &str); 4] = [
    ("cleanup.policy", "delete", "Verdict does not support compacted topics"),
    ("message.timestamp.type", "CreateTime", "batches are stored as they are sent"),
    ("min.insync.replicas", "1", "there is one broker"),
    ("remote.storage.enable", "false", "Verdict has no tiered storage"),
];

/// These tune Kafka's own machinery. They are kept and shown, and change nothing.
const INERT: [&str; 17] = [
    "compression.gzip.level",
    "compression.lz4.level",
    "compression.type",
    "compression.zstd.level",
    "delete.retention.ms",
    "file.delete.delay.ms",
    "flush.messages",
    "flush.ms",
    "index.interval.bytes",
    "max.compaction.lag.ms",
    "min.cleanable.dirty.ratio",
    "min.compaction.lag.ms",
    "preallocate",
    "segment.index.bytes",
    "segment.jitter.ms",
    "segment.ms",
    "unclean.leader.election.enable",
];

/// The configs that are settings of Verdict's own.
fn own(settings: &TopicSettings) -> [(&'static str, String); 3] {
    let or_none =
        |limit: Option<u128>| limit.map_or(-1, |n| n.try_into().unwrap_or(i64::MAX)).to_string();
    [
        ("retention.bytes", or_none(settings.retention_bytes.map(u128::from))),
        ("retention.ms", or_none(settings.retention.map(|age| age.as_millis()))),
        ("segment.bytes", settings.segment_bytes.to_string()),
    ]
}

/// What Kafka clients have set, and what has been changed in other ways.
pub fn set_on_topic(settings: &TopicSettings) -> Configs {
    let mut set = settings.kafka_configs.clone();
    for ((name, value), (_, default)) in
        own(settings).into_iter().zip(own(&TopicSettings::default()))
    {
        if value != default || set.contains_key(name) {
            set.insert(name.into(), value);
        }
    }
    set
}

pub fn of_topic(session: &Session, settings: &TopicSettings) -> Vec<Config> {
    let fixed = FIXED.map(|(name, value, _)| (name, value.to_owned()));
    let others = [
        ("compression.type", "producer".into()),
        (MAX_MESSAGE_BYTES, session.broker().batch_limits().batch_bytes.to_string()),
    ];
    overlay(
        own(&TopicSettings::default()).into_iter().chain(fixed).chain(others),
        set_on_topic(settings),
    )
}

/// The largest batch that the topic takes, as it is sent.
pub fn max_message_bytes(settings: &TopicSettings) -> Option<u64> {
    settings.kafka_configs.get(MAX_MESSAGE_BYTES)?.parse().ok()
}

pub fn topic_settings(configs: Configs) -> Result<TopicSettings> {
    let mut settings = TopicSettings::default();
    for (name, value) in configs {
        let value = value.trim();
        let limit = || number(&name, value, -1..=i64::MAX).map(|limit| u64::try_from(limit).ok());
        match name.as_str() {
            "retention.ms" => settings.retention = limit()?.map(Duration::from_millis),
            "retention.bytes" => settings.retention_bytes = limit()?,
            "segment.bytes" => {
                settings.segment_bytes = number(&name, value, 1 << 10..=1 << 30)? as u64
            }
            _ => check_other(&name, value)?,
        }
        settings.kafka_configs.insert(name, value.into());
    }
    Ok(settings)
}

fn check_other(name: &str, value: &str) -> Result<()> {
    match FIXED.iter().find(|(fixed, ..)| *fixed == name) {
        Some((_, only, _)) if value == *only => Ok(()),
        Some((_, only, why)) => invalid(format!("{why}, so {name} can only be {only}")),
        None if name == MAX_MESSAGE_BYTES => number(name, value, 0..=i32::MAX.into()).map(drop),
        None if !INERT.contains(&name) => invalid(format!("Verdict has no topic config {name:?}")),
        None if value.len() > MAX_VALUE_BYTES => {
            invalid(format!("the value of {name} is too long"))
        }
        None => Ok(()),
    }
}
