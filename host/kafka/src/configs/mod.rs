//! Kafka's configs, as the settings of topics and groups that they stand for.

mod group;
mod topic;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use verdict_node::rules::group::KEPT_FOR;

pub use group::{GroupConfigs, of_group};
pub use topic::{max_message_bytes, of_topic, set_on_topic, topic_settings};

use crate::error::{Code, Failure, Result};
use crate::session::{NODE_ID, Session};

// The kinds of resource.
pub const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
pub const GROUP: i8 = 32;

// Where a value comes from.
pub const TOPIC_CONFIG: i8 = 1;
pub const BROKER_CONFIG: i8 = 4;
pub const GROUP_CONFIG: i8 = 8;
const DEFAULT_CONFIG: i8 = 5;

/// Those that have been set, by name.
pub type Configs = BTreeMap<String, String>;

pub struct Config {
    pub name: String,
    pub value: String,
    pub is_set: bool,
}

impl Config {
    pub fn source(&self, if_set: i8) -> i8 {
        if self.is_set { if_set } else { DEFAULT_CONFIG }
    }
}

/// Defaults, with what has been set laid over them.
fn overlay(
    defaults: impl IntoIterator<Item = (&'static str, String)>,
    set: Configs,
) -> Vec<Config> {
    let unset = defaults.into_iter().filter(|(name, _)| !set.contains_key(*name));
    let mut all: Vec<_> =
        unset.map(|(name, value)| Config { name: name.into(), value, is_set: false }).collect();
    all.extend(set.into_iter().map(|(name, value)| Config { name, value, is_set: true }));
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all
}

fn invalid<T>(problem: String) -> Result<T> {
    Err(Failure::new(Code::InvalidConfig, problem))
}

fn number(name: &str, value: &str, range: RangeInclusive<i64>) -> Result<i64> {
    let (min, max) = (range.start(), range.end());
    let problem =
        || invalid(format!("{name} must be a number from {min} to {max}, and not {value:?}"));
    value.trim().parse().ok().filter(|number| range.contains(number)).map_or_else(problem, Ok)
}

/// What tools ask a broker about. None can be changed over this protocol.
pub fn of_broker(session: &Session) -> Vec<Config> {
    let topic = of_topic(session, &Default::default());
    let of_topics = |name: &str| {
        topic.iter().find(|config| config.name == name).map(|config| config.value.clone())
    };
    let inherited = [
        ("log.cleanup.policy", "cleanup.policy"),
        ("log.message.timestamp.type", "message.timestamp.type"),
        ("log.retention.bytes", "retention.bytes"),
        ("log.retention.ms", "retention.ms"),
        ("log.segment.bytes", "segment.bytes"),
        ("message.max.bytes", "max.message.bytes"),
        ("min.insync.replicas", "min.insync.replicas"),
    ];
    let own = [
        ("advertised.listeners", format!("PLAINTEXT://{}:{}", session.host(), session.port())),
        ("auto.create.topics.enable", "true".into()),
        ("broker.id", NODE_ID.0.to_string()),
        ("default.replication.factor", "1".into()),
        ("delete.topic.enable", "true".into()),
        ("node.id", NODE_ID.0.to_string()),
        ("num.partitions", "1".into()),
        ("offsets.retention.minutes", (KEPT_FOR.as_secs() / 60).to_string()),
    ];
    let inherited =
        inherited.into_iter().filter_map(|(name, of_topic)| Some((name, of_topics(of_topic)?)));
    overlay(inherited.chain(own), Configs::new())
}
