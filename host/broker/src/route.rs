//! Publishing through exchanges, for clients and for dead letters.

use std::borrow::Cow;
use std::sync::Arc;

use itertools::Itertools;
use verdict_core::amqp::{Cause, DeathRecord, ENVELOPE_HEADER, Envelope, Properties, Value};
use verdict_core::routing::{DeadLetterRoute, Overflow, Routable, Target};
use verdict_core::{Batch, Name, PartitionId, SubscriptionId};
use verdict_store::batch::{Builder, Header};

use crate::batches::{Batches, Record};
use crate::room::{Amount, Turn};
use crate::shared::Shared;
use crate::{Broker, Commit, Result};

pub const KEY_HEADER: &str = "x-key";
/// AMQP has no null body, so an empty one with this header stands for it.
pub const TOMBSTONE_HEADER: &str = "x-tombstone";
pub(crate) const ROUTE_HEADERS: [&str; 2] = ["amqp.exchange", "amqp.routing-key"];
/// Consuming from this gives a channel an address for direct replies, which have no queue.
pub const REPLY_QUEUE: &str = "amq.rabbitmq.reply-to";

/// Writes a direct reply to the channel of this vhost that its routing key names, if it is open.
pub(crate) type ReplySender = Box<dyn Fn(&Arc<str>, &Routed<'_>) + Send + Sync>;

pub fn is_reply_address(name: &str) -> bool {
    name.strip_prefix(REPLY_QUEUE).is_some_and(|rest| rest.starts_with('.'))
}

/// A message as AMQP has it.
#[derive(Clone)]
pub struct Routed<'a> {
    pub exchange: &'a str,
    pub routing_key: &'a str,
    pub properties: Properties<'a>,
    pub body: &'a [u8],
    /// It has been dead-lettered since it was published.
    pub died: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routing {
    Accepted,
    /// No queue is bound for it.
    Nowhere,
    /// A full queue turned it away. The others that it was routed to have it.
    Refused,
}

/// Publishes a stream of messages to any exchanges of one vhost. What is flushed together is
/// committed atomically.
pub struct Router {
    broker: Broker,
    vhost: Arc<str>,
    batches: Batches,
    targets: Vec<Target>,
    spread: u32,
    /// Held from the first message for a queue that refuses overflow, until the flush.
    turn: Option<Turn>,
}

impl Routed<'_> {
    /// The header `x-key`, or else the routing key if an exchange of its own was used.
    fn key(&self) -> Option<Cow<'_, [u8]>> {
        match self.properties.header(KEY_HEADER) {
            Some(Value::Text(key) | Value::Bytes(key)) => Some(key.into()),
            Some(other) => Some(other.to_string().into_bytes().into()),
            None if self.exchange.is_empty() || self.routing_key.is_empty() => None,
            None => Some(self.routing_key.as_bytes().into()),
        }
    }

    fn is_tombstone(&self) -> bool {
        let flag = || self.properties.header(TOMBSTONE_HEADER);
        self.body.is_empty() && flag().is_some_and(|flag| flag.to_string() == "true")
    }

    pub(crate) fn route(
        &self,
        shared: &Shared,
        vhost: &Arc<str>,
        spread: u32,
        by_client: bool,
        targets: &mut Vec<Target>,
    ) -> Result<()> {
        let Routed { exchange, properties, .. } = self;
        let extra = properties.extra_keys("CC").chain(properties.extra_keys("BCC"));
        let (keys, key) = ([self.routing_key].into_iter().chain(extra).collect_vec(), self.key());
        let message =
            Routable { exchange, keys: &keys, message_key: key.as_deref(), by_client, properties };
        shared.read(|state, _| state.catalog.route(vhost, message, spread, targets))
    }

    /// Lends it out as it is stored: the envelope for AMQP, then text headers for everyone else.
    pub(crate) fn with_record<T>(&self, store: impl FnOnce(Record<'_>) -> T) -> T {
        let &Routed { exchange, routing_key, ref properties, body, died } = self;
        let expiration = properties.expiration().unwrap_or(None);
        let mut envelope = Vec::with_capacity(128);
        Envelope { exchange, routing_key, expiration, died, properties: &[] }.encode(&mut envelope);
        properties.encode(&mut envelope);

        let texts = properties.text_headers().collect_vec();
        let texts = texts.iter().map(|(name, value)| (*name, value.as_deref()));
        let route = ROUTE_HEADERS.into_iter().zip([exchange, routing_key]);
        let route = route.map(|(name, text)| (name, Some(text.as_bytes())));
        let headers =
            [(ENVELOPE_HEADER, Some(&envelope[..]))].into_iter().chain(texts).chain(route);
        let headers = &headers.map(|(name, value)| Header { name, value }).collect_vec();
        store(Record {
            key: self.key().as_deref(),
            value: Some(body).filter(|_| !self.is_tombstone()),
            headers,
            expiring: expiration.is_some(),
        })
    }

    /// What it becomes when `queue` dead-letters it, and the partitions that that reaches.
    fn dead_letter<'a>(
        &'a self,
        shared: &Shared,
        (queue, route): (&Name, &'a DeadLetterRoute),
        cause: Cause,
    ) -> (Routed<'a>, Vec<PartitionId>) {
        let keys =
            [self.routing_key].into_iter().chain(self.properties.extra_keys("CC")).collect_vec();
        let (exchange, time) = (self.exchange, shared.clock.now());
        let mut letter = Routed { exchange: &route.exchange, died: true, ..self.clone() };
        if !self.died {
            letter.properties.forget_deaths();
        }
        letter.properties.record_death(&DeathRecord {
            cause,
            queue: &queue.local,
            exchange,
            routing_keys: &keys,
            time,
        });
        if let Some(key) = &route.routing_key {
            letter.routing_key = key;
            letter.properties.headers.as_mut().map(|headers| headers.remove("CC"));
        }

        // An exchange that does not exist routes nowhere.
        let mut targets = Vec::new();
        let _ = letter.route(shared, &queue.vhost, fastrand::u32(..), false, &mut targets);
        let engine = shared.engine.lock();
        let queues = &engine.state().catalog.subscriptions;
        let cycles =
            |id| queues.get(id).is_some_and(|to| letter.properties.would_cycle(&to.name.local));
        targets.retain(|target| !target.queue.is_some_and(cycles));
        drop(engine);
        (letter, targets.into_iter().map(|target| target.partition).collect())
    }

    /// Its copies for the dead-letter exchange of `queue`.
    pub(crate) fn reroute(
        &self,
        shared: &Shared,
        queue: (&Name, &DeadLetterRoute),
        cause: Cause,
    ) -> Vec<(PartitionId, Batch)> {
        let (letter, partitions) = self.dead_letter(shared, queue, cause);
        let mut copy = Builder::new(shared.clock.now().0 as i64);
        letter.with_record(|record| record.write_to(&mut copy));
        partitions.into_iter().zip(std::iter::repeat(copy.finish())).collect()
    }
}

impl Broker {
    /// Says how handlers' direct replies reach their clients.
    pub fn send_replies_with(&self, send: impl Fn(&Arc<str>, &Routed<'_>) + Send + Sync + 'static) {
        let _ = self.shared.reply_sender.set(Box::new(send));
    }

    pub fn router(&self, vhost: Arc<str>) -> Router {
        let (broker, spread) = (self.clone(), fastrand::u32(..));
        Router {
            broker,
            vhost,
            batches: Batches::default(),
            targets: Vec::new(),
            spread,
            turn: None,
        }
    }
}

impl Router {
    /// Routes a message, and buffers it for each queue that takes it.
    pub async fn push(&mut self, message: &mut Routed<'_>) -> Result<Routing> {
        self.spread = self.spread.wrapping_add(1);
        message.route(&self.broker.shared, &self.vhost, self.spread, true, &mut self.targets)?;
        if self.targets.is_empty() {
            return Ok(Routing::Nowhere);
        }
        message.properties.headers.as_mut().map(|headers| headers.remove("BCC"));

        let mut routing = Routing::Accepted;
        for at in (0..self.targets.len()).rev() {
            if let Target { queue: Some(queue), refuses_overflow: true, .. } = self.targets[at]
                && !self.take_room(queue, message.body.len() as u64).await?
            {
                routing = Routing::Refused;
                self.targets.remove(at);
                self.dead_letter_refused(queue, message);
            }
        }
        let Router { broker, batches, targets, .. } = self;
        let partitions = targets.iter().map(|target| target.partition);
        message.with_record(|record| batches.fan_out(&broker.shared, partitions, record))?;
        Ok(routing)
    }

    async fn take_room(&mut self, queue: SubscriptionId, bytes: u64) -> Result<bool> {
        let turn = match &mut self.turn {
            Some(turn) => turn,
            none => none.insert(Turn::await_next(&self.broker).await),
        };
        turn.take(queue, Amount { messages: 1, bytes }).await
    }

    fn dead_letter_refused(&mut self, queue: SubscriptionId, message: &Routed<'_>) {
        let shared = &self.broker.shared;
        let route = self.broker.catalog(|catalog| {
            let queue = catalog.subscriptions.get(queue);
            let queue =
                queue.filter(|queue| queue.queue.rules.overflow == Overflow::RejectPublishDlx);
            Ok(queue.and_then(|queue| {
                Some((queue.name.clone(), queue.queue.rules.dead_letter.clone()?))
            }))
        });
        if let Ok(Some((name, route))) = route {
            let (letter, partitions) =
                message.dead_letter(shared, (&name, &route), Cause::MaxLength);
            // If its copies are too large, the publisher still has it: it is not confirmed.
            let _ = letter
                .with_record(|record| self.batches.fan_out(shared, partitions.into_iter(), record));
        }
    }

    /// Forgets what is buffered.
    pub fn discard(&mut self) {
        self.batches = Batches::default();
        self.turn = None;
    }

    /// Whether other publishers are waiting for it to flush.
    pub fn holds_others_up(&self) -> bool {
        self.turn.is_some()
    }

    pub fn buffered_bytes(&self) -> u64 {
        self.batches.bytes
    }

    /// Sends what is buffered to the journal. After an error it is still buffered.
    pub async fn flush(&mut self) -> Result<Commit> {
        self.batches.reservations.extend(self.turn.take().map(Turn::end));
        self.batches.propose(&self.broker.shared).await
    }
}
