//! Where a message goes: exchanges, their bindings, and the queues at the end.

mod exchange;
mod policy;
mod queue;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use exchange::{Binding, Destination, Exchange, ExchangeKind, ExchangeSpec};
pub use policy::{AppliesTo, NamedPolicy};
pub use queue::{DeadLetterRoute, Overflow, Queue, QueueRules, QueueSpec};

use crate::amqp::{Properties, Value};
use crate::{Catalog, Error, Kind, Name, PartitionId, Result, Role, SubscriptionId, Topic};

/// The copies of a message are committed together, so they all pass through memory at once.
pub const MAX_FAN_OUT_BYTES: u64 = 512 << 20;

/// A separate namespace.
#[derive(Default, Serialize, Deserialize)]
pub struct Vhost {
    pub exchanges: BTreeMap<Arc<str>, Exchange>,
    pub policies: BTreeMap<String, NamedPolicy>,
    pub quorum_by_default: bool,
}

/// A topic that a message is routed to, and the queue that it belongs to, if any.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    pub partition: PartitionId,
    pub queue: Option<SubscriptionId>,
    pub refuses_overflow: bool,
}

/// What routing looks at.
#[derive(Clone, Copy)]
pub struct Routable<'a> {
    pub exchange: &'a str,
    /// The routing key, then any from the headers `CC` and `BCC`.
    pub keys: &'a [&'a str],
    /// Picks the partition of an ordinary topic.
    pub message_key: Option<&'a [u8]>,
    /// Unlike a dead letter, it may not go to an internal exchange.
    pub by_client: bool,
    pub properties: &'a Properties<'a>,
}

impl Vhost {
    pub(crate) fn with_standard_exchanges() -> Vhost {
        use ExchangeKind::{Direct, Fanout, Headers, Topic};
        let standard = [("direct", Direct), ("fanout", Fanout), ("topic", Topic)];
        let standard = standard.into_iter().chain([("headers", Headers), ("match", Headers)]);
        let exchange =
            |(name, kind)| (format!("amq.{name}").into(), Exchange::new(ExchangeSpec::new(kind)));
        Vhost { exchanges: standard.map(exchange).collect(), ..Vhost::default() }
    }

    /// Gives a queue that names no type the default one, if it can have that.
    pub fn complete(&self, mut spec: QueueSpec) -> QueueSpec {
        if self.quorum_by_default
            && spec.is_lasting()
            && spec.arguments.get("x-queue-type").is_none()
        {
            spec.arguments.set("x-queue-type", "quorum");
        }
        spec
    }
}

impl Properties<'_> {
    /// The routing keys in a header such as `CC`.
    pub fn extra_keys(&self, header: &str) -> impl Iterator<Item = &str> {
        let keys = if let Some(Value::Array(keys)) = self.header(header) { &keys[..] } else { &[] };
        keys.iter().filter_map(Value::as_str).filter(|key| key.len() <= u8::MAX.into())
    }
}

impl Catalog {
    pub fn vhost(&self, name: &str) -> Result<&Vhost> {
        self.vhosts.get(name).ok_or_else(|| Error::NotFound(Kind::Vhost, name.into()))
    }

    pub fn exchange(&self, name: &Name) -> Result<&Exchange> {
        let exchange = self.vhost(&name.vhost)?.exchanges.get(&name.local);
        exchange.ok_or_else(|| Error::NotFound(Kind::Exchange, name.clone()))
    }

    pub fn transient_exchanges(&self) -> impl Iterator<Item = Name> {
        self.vhosts.iter().flat_map(|(vhost, Vhost { exchanges, .. })| {
            exchanges
                .iter()
                .filter(|(_, e)| !e.spec.durable)
                .map(|(name, _)| Name::new(vhost, name))
        })
    }

    /// Whether a client may publish to this exchange.
    pub fn check_publishable(&self, vhost: &Arc<str>, exchange: &str) -> Result<()> {
        let name = || Name::new(vhost, exchange);
        if exchange.is_empty() {
            return Ok(());
        }
        match self.vhost(vhost)?.exchanges.get(exchange) {
            None => Err(Error::NotFound(Kind::Exchange, name())),
            Some(exchange) if exchange.spec.internal => Err(Error::Forbidden(format!(
                "cannot publish to the internal exchange {:?}",
                name()
            ))),
            Some(_) => Ok(()),
        }
    }

    /// Fills `targets`, each once. `spread` picks the partition for a message with no key.
    pub fn route(
        &self,
        vhost: &Arc<str>,
        message: Routable<'_>,
        spread: u32,
        targets: &mut Vec<Target>,
    ) -> Result<()> {
        targets.clear();
        let mut add = |topic: &Topic| {
            let queue = topic.queue;
            let refuses_overflow =
                queue.is_some_and(|id| self.subscriptions[id].refuses_overflow());
            let index =
                topic.partition_for(message.message_key, message.properties.priority(), spread);
            targets.push(Target {
                partition: PartitionId { topic: topic.id, index },
                queue,
                refuses_overflow,
            });
        };
        let exchanges = &self.vhost(vhost)?.exchanges;
        if message.by_client {
            self.check_publishable(vhost, message.exchange)?;
        }

        // Exchanges may be bound in a circle, so each is visited once.
        let (mut reached, mut visited) = (Vec::new(), BTreeSet::new());
        let mut next = Some(message.exchange);
        while let Some(name) = next {
            if name.is_empty() {
                for topic in message.keys.iter().filter_map(|key| self.topics.find(vhost, key)) {
                    if topic.role != Role::DeadLetters {
                        add(topic);
                    }
                }
            } else if let Some(exchange) = exchanges.get(name) {
                let mut matched = false;
                exchange.matches(message, &mut |destination| {
                    matched = true;
                    match destination {
                        Destination::Queue(id) => {
                            add(&self.topics[self.subscriptions[*id].topics[0]]);
                        }
                        Destination::Exchange(name) => reached.push(&**name),
                    }
                });
                reached.extend(exchange.alternate.as_deref().filter(|_| !matched));
            }
            next = std::iter::from_fn(|| reached.pop())
                .find(|&name| name != message.exchange && visited.insert(name));
        }
        targets.sort_unstable();
        targets.dedup();
        Ok(())
    }
}
