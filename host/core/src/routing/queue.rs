//! A queue as AMQP declares it, and the rules that its arguments and its policy come to.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::amqp::{MAX_TTL_MS, Table, Value};
use crate::error::require;
use crate::{Error, Result};

const QUORUM_DELIVERY_LIMIT: u64 = 20;

/// What a policy can set. As a queue's argument, each has `x-` in front.
pub(super) const SETTINGS: [&str; 9] = [
    "message-ttl",
    "expires",
    "max-length",
    "max-length-bytes",
    "overflow",
    "dead-letter-exchange",
    "dead-letter-routing-key",
    "delivery-limit",
    "consumer-timeout",
];

/// These say where or how RabbitMQ keeps a queue. Every queue here is on disk, and dead-lettering is
/// always atomic, so they hold as they are.
pub(super) const HINTS: [&str; 9] = [
    "queue-mode",
    "queue-version",
    "queue-leader-locator",
    "queue-master-locator",
    "quorum-initial-group-size",
    "target-group-size",
    "dead-letter-strategy",
    "max-in-memory-length",
    "max-in-memory-bytes",
];

/// Arguments of streams and of plugins.
const UNSUPPORTED: [&str; 5] = [
    "x-max-age",
    "x-stream-max-segment-size-bytes",
    "x-stream-filter-size-bytes",
    "x-initial-cluster-size",
    "x-message-deduplication",
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueSpec {
    pub durable: bool,
    /// The connection that alone may use it, and with which it goes.
    pub exclusive: Option<u64>,
    /// It goes when its last consumer does.
    pub auto_delete: bool,
    pub arguments: Table,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Queue {
    pub spec: QueueSpec,
    pub rules: QueueRules,
    /// The policy that applies to it.
    pub policy: Option<String>,
    /// The exchanges that it is bound to, and by which keys.
    pub(crate) bound: BTreeSet<(Arc<str>, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueRules {
    pub message_ttl: Option<Duration>,
    /// It is deleted when nothing has used it for this long.
    pub expires: Option<Duration>,
    pub max_length: Option<u64>,
    /// Of the bodies of its ready messages.
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_letter: Option<Arc<DeadLetterRoute>>,
    /// How often a message may be returned.
    pub delivery_limit: Option<u32>,
    pub consumer_timeout: Option<Duration>,
    pub max_priority: u8,
    pub single_active_consumer: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Overflow {
    #[default]
    DropHead,
    RejectPublish,
    /// What is refused is also dead-lettered.
    RejectPublishDlx,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetterRoute {
    pub exchange: String,
    /// In place of the message's own.
    pub routing_key: Option<String>,
}

impl Default for QueueSpec {
    fn default() -> QueueSpec {
        QueueSpec {
            durable: true,
            exclusive: None,
            auto_delete: false,
            arguments: Table::default(),
        }
    }
}

/// Reads settings from a queue's arguments, or from a policy's definition.
struct Settings<'a> {
    table: &'a Table,
    prefix: &'static str,
}

impl<'a> Settings<'a> {
    fn read<T>(
        &self,
        name: &str,
        wanted: &str,
        read: impl Fn(&'a Value) -> Option<T>,
    ) -> Result<Option<T>> {
        let name = format!("{}{name}", self.prefix);
        let invalid =
            |value| Error::Invalid(format!("invalid arg '{name}': '{value}' is not {wanted}"));
        self.table.get(&name).map(|value| read(value).ok_or_else(|| invalid(value))).transpose()
    }

    fn number(&self, name: &str, min: u64, max: u64) -> Result<Option<u64>> {
        let within =
            |value: &Value| value.as_integer()?.try_into().ok().filter(|n| (min..=max).contains(n));
        self.read(name, &format!("an integer from {min} to {max}"), within)
    }

    fn duration(&self, name: &str, min_ms: u64) -> Result<Option<Duration>> {
        Ok(self.number(name, min_ms, MAX_TTL_MS)?.map(Duration::from_millis))
    }

    fn text(&self, name: &str) -> Result<Option<&'a str>> {
        self.read(name, "text of up to 255 bytes", |value| {
            value.as_str().filter(|t| t.len() <= 255)
        })
    }

    fn overflow(&self) -> Result<Option<Overflow>> {
        self.read(
            "overflow",
            "drop-head, reject-publish or reject-publish-dlx",
            |value| match value.as_str()? {
                "drop-head" => Some(Overflow::DropHead),
                "reject-publish" => Some(Overflow::RejectPublish),
                "reject-publish-dlx" => Some(Overflow::RejectPublishDlx),
                _ => None,
            },
        )
    }

    /// A negative limit means none.
    fn delivery_limit(&self) -> Result<Option<u64>> {
        self.read("delivery-limit", "an integer", |value| {
            Some(value.as_integer()?.try_into().unwrap_or(u64::MAX))
        })
    }
}

impl QueueSpec {
    fn settings(&self) -> Settings<'_> {
        Settings { table: &self.arguments, prefix: "x-" }
    }

    pub fn is_transient(&self) -> bool {
        !self.durable || self.exclusive.is_some()
    }

    pub(super) fn is_lasting(&self) -> bool {
        !self.is_transient() && !self.auto_delete
    }

    pub fn kind(&self) -> &str {
        self.arguments.get("x-queue-type").and_then(Value::as_str).unwrap_or("classic")
    }

    /// The existing topic that it reads, in place of one of its own.
    pub(crate) fn topic(&self) -> Result<Option<&str>> {
        self.settings().text("topic")
    }

    pub(crate) fn check(&self) -> Result<()> {
        let unsupported = UNSUPPORTED.iter().find(|name| self.arguments.get(name).is_some());
        require!(
            unsupported.is_none(),
            "the argument '{}' is not supported",
            unsupported.unwrap_or(&"")
        );
        let known = |value: &Value| matches!(value.as_str()?, "classic" | "quorum").then_some(());
        self.settings().read("queue-type", "supported; there are classic and quorum", known)?;
        require!(
            self.kind() != "quorum" || self.is_lasting(),
            "a quorum queue must be durable, and neither exclusive nor auto-delete"
        );
        let has = |name| self.arguments.get(name).is_some();
        require!(
            has("x-dead-letter-exchange") || !has("x-dead-letter-routing-key"),
            "invalid arg 'x-dead-letter-routing-key': it needs x-dead-letter-exchange"
        );
        require!(
            !has("x-max-priority") || (self.kind() != "quorum" && !has("x-topic")),
            "invalid arg 'x-max-priority': it is only for a classic queue with a topic of its own"
        );
        self.rules(&Table::default()).map(drop)
    }

    /// Where both set a limit the lower holds, and otherwise the arguments win.
    pub(crate) fn rules(&self, policy: &Table) -> Result<QueueRules> {
        let (own, policy) = (self.settings(), Settings { table: policy, prefix: "" });
        fn lower<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
            a.into_iter().chain(b).min()
        }
        let count = |name| {
            Ok(lower(own.number(name, 0, u64::MAX >> 1)?, policy.number(name, 0, u64::MAX >> 1)?))
        };
        let time =
            |name, min_ms| Ok(lower(own.duration(name, min_ms)?, policy.duration(name, min_ms)?));
        let text = |name| Ok(own.text(name)?.or(policy.text(name)?).map(String::from));

        let routing_key = text("dead-letter-routing-key")?;
        let route = |exchange| Arc::new(DeadLetterRoute { exchange, routing_key });
        let delivery_limit = lower(own.delivery_limit()?, policy.delivery_limit()?);
        let delivery_limit =
            delivery_limit.or((self.kind() == "quorum").then_some(QUORUM_DELIVERY_LIMIT));
        let flag = |value: &Value| if let Value::Bool(flag) = value { Some(*flag) } else { None };
        Ok(QueueRules {
            message_ttl: time("message-ttl", 0)?,
            expires: time("expires", 1)?,
            max_length: count("max-length")?,
            max_bytes: count("max-length-bytes")?,
            overflow: own.overflow()?.or(policy.overflow()?).unwrap_or_default(),
            dead_letter: text("dead-letter-exchange")?.map(route),
            delivery_limit: delivery_limit.and_then(|limit| limit.try_into().ok()),
            consumer_timeout: time("consumer-timeout", 1)?,
            max_priority: own.number("max-priority", 0, 255)?.unwrap_or(0) as u8,
            single_active_consumer: own
                .read("single-active-consumer", "a boolean", flag)?
                .unwrap_or(false),
        })
    }

    /// What declaring this over `current` would contradict.
    pub fn difference(&self, current: &QueueSpec) -> Option<String> {
        let settings = |spec: &QueueSpec| {
            let mut settings = spec.arguments.clone();
            // An exclusive queue never outlasts the broker, whatever it was declared as.
            settings.set("durable", Value::Bool(!spec.is_transient()));
            settings.set("auto_delete", Value::Bool(spec.auto_delete));
            settings.set("x-queue-type", spec.kind());
            settings
        };
        let fixed = [
            "durable",
            "auto_delete",
            "x-queue-type",
            "x-max-priority",
            "x-single-active-consumer",
            "x-topic",
        ];
        let compared =
            fixed.map(String::from).into_iter().chain(SETTINGS.map(|name| format!("x-{name}")));
        difference(&settings(self), &settings(current), compared)
    }
}

/// The first of these settings in which two declarations differ, in RabbitMQ's words.
pub(super) fn difference(
    received: &Table,
    current: &Table,
    names: impl IntoIterator<Item = impl AsRef<str>>,
) -> Option<String> {
    names.into_iter().find_map(|name| {
        let name = name.as_ref();
        let (received, current) = match (received.get(name), current.get(name)) {
            (None, None) => return None,
            (Some(a), Some(b)) if a.is_equivalent(b) => return None,
            different => different,
        };
        let [received, current] =
            [received, current].map(|v| v.map_or("none".into(), |v| format!("'{v}'")));
        Some(format!("inequivalent arg '{name}': received {received} but current is {current}"))
    })
}
