//! What handlers publish. Each message is addressed while its call runs, so that the call hears of
//! any problem, and is gathered into batches once the call has acked.

use std::sync::Arc;

use itertools::Itertools;
use verdict_core::amqp::Properties;
use verdict_core::routing::Target;
use verdict_core::{self as rules, Grants, Name, PartitionId, Topic};
use verdict_store::batch::{Header, message_size};

use crate::batches::{Batches, Record};
use crate::message::{AMQP_HEADER_BYTES, amqp_header_cost};
use crate::room::{Amount, Reservation, Turn};
use crate::route::{ROUTE_HEADERS, is_reply_address};
use crate::{Broker, Error, Result, Routed};

pub struct Emit {
    pub to: Address,
    pub value: Vec<u8>,
    pub headers: Vec<(String, Vec<u8>)>,
}

pub enum Address {
    Topic { name: String, key: Option<Vec<u8>> },
    Exchange { name: String, routing_key: String },
}

/// An emit, and where it goes.
pub struct Addressed {
    emit: Emit,
    /// None for a direct reply.
    partitions: Vec<PartitionId>,
    reservation: Option<Reservation>,
}

/// The emits of acked calls that are yet to be proposed.
pub struct Harvest {
    broker: Broker,
    vhost: Arc<str>,
    /// The topics that were emitted to, as they were then.
    topics: Vec<(Topic, bool)>,
    spread: u32,
    pub(crate) batches: Batches,
    replies: Vec<Emit>,
    reply_bytes: u64,
}

impl Emit {
    fn headers(&self) -> impl Iterator<Item = Header<'_>> {
        self.headers.iter().map(|(name, value)| Header { name, value: Some(value) })
    }

    pub fn size(&self) -> u64 {
        let key = match &self.to {
            Address::Topic { key, .. } => key.as_deref(),
            Address::Exchange { routing_key, .. } => Some(routing_key.as_bytes()),
        };
        message_size(key, Some(&self.value), self.headers())
    }

    /// Whether a handler with these grants may publish it, whatever topics and exchanges there are.
    pub fn check(&self, grants: &Grants, limit: u64) -> Result<()> {
        if self.size() > limit {
            return Err(Error::TooLarge { limit });
        }
        Header::check_all(self.headers()).map_err(Error::invalid)?;
        let routed = match &self.to {
            Address::Topic { name, .. } => return Ok(grants.check_emit(name)?),
            Address::Exchange { name, routing_key } => self.routed(name, routing_key),
        };
        grants.check_route(routed.exchange)?;
        let mut names = self.headers().map(|header| header.name).chain([routed.routing_key]);
        if names.any(|name| name.len() > u8::MAX.into()) {
            return Err(Error::invalid(
                "AMQP allows 255 bytes for a routing key or a header's name",
            ));
        }
        if self.headers().map(|h| amqp_header_cost(h.name, h.value)).sum::<usize>()
            > AMQP_HEADER_BYTES
        {
            return Err(Error::invalid("AMQP allows 112 KiB for a message's headers"));
        }
        let invalid = |text| {
            Error::invalid(format!("amqp.expiration is {text:?}, and not a number of milliseconds"))
        };
        routed.properties.expiration().map(drop).map_err(invalid)
    }

    /// Headers that were passed on from another message must not say where this one went.
    fn routed<'a>(&'a self, exchange: &'a str, routing_key: &'a str) -> Routed<'a> {
        let headers = self.headers().filter(|header| !ROUTE_HEADERS.contains(&header.name));
        let properties = Properties::from_text_headers(headers.map(|h| (h.name, h.value)));
        Routed { exchange, routing_key, properties, body: &self.value, died: false }
    }
}

impl Addressed {
    pub fn copies(&self) -> u64 {
        self.partitions.len().max(1) as u64
    }
}

impl Broker {
    pub fn harvest(&self, vhost: Arc<str>) -> Harvest {
        let (topics, batches, replies, reply_bytes) = Default::default();
        Harvest {
            broker: self.clone(),
            vhost,
            topics,
            spread: fastrand::u32(..),
            batches,
            replies,
            reply_bytes,
        }
    }
}

impl Harvest {
    /// Finds where a [checked](Emit::check) emit goes. It may block.
    pub fn address(&mut self, emit: Emit, grants: &Grants) -> Result<Addressed> {
        self.spread = self.spread.wrapping_add(1);
        let targets = match &emit.to {
            Address::Topic { name, key } => vec![self.target_in(name, key.as_deref())?],
            Address::Exchange { name, routing_key }
                if name.is_empty() && is_reply_address(routing_key) =>
            {
                Vec::new()
            }
            Address::Exchange { name, routing_key } => {
                self.route(&emit.routed(name, routing_key), grants)?
            }
        };
        let reservation = match targets.iter().any(|target| target.refuses_overflow) {
            true => {
                Some(tokio::runtime::Handle::current().block_on(self.reserve(&targets, &emit))?)
            }
            false => None,
        };
        Ok(Addressed {
            emit,
            partitions: targets.into_iter().map(|target| target.partition).collect(),
            reservation,
        })
    }

    fn target_in(&mut self, name: &str, key: Option<&[u8]>) -> Result<Target> {
        let (topic, refuses_overflow) =
            match self.topics.iter().position(|(topic, _)| *topic.name.local == *name) {
                Some(known) => &self.topics[known],
                None => self.topics.push_mut(self.broker.catalog(|catalog| {
                    let topic = catalog.topic(&Name::new(&self.vhost, name))?;
                    topic
                        .check_writable()
                        .map(|()| (topic.clone(), catalog.strict_queue(topic).is_some()))
                })?),
            };
        let partition =
            PartitionId { topic: topic.id, index: topic.partition_for(key, 0, self.spread) };
        Ok(Target { partition, queue: topic.queue, refuses_overflow: *refuses_overflow })
    }

    fn route(&self, message: &Routed<'_>, grants: &Grants) -> Result<Vec<Target>> {
        let (&Routed { exchange, routing_key, .. }, mut targets) = (message, Vec::new());
        message.route(&self.broker.shared, &self.vhost, self.spread, true, &mut targets)?;
        if targets.is_empty() {
            return Err(Error::invalid(match exchange {
                "" => format!("there is no queue named {routing_key:?}"),
                _ => format!("no queue is bound to {exchange:?} for {routing_key:?}"),
            }));
        }
        // The default exchange also reaches topics by name, which takes the grant for that.
        if targets.iter().any(|target| target.queue.is_none()) {
            grants.check_emit(routing_key)?;
        }
        Ok(targets)
    }

    async fn reserve(&self, targets: &[Target], emit: &Emit) -> Result<Reservation> {
        let mut turn = Turn::await_next(&self.broker).await;
        for queue in targets.iter().filter(|t| t.refuses_overflow).filter_map(|t| t.queue) {
            if !turn.take(queue, Amount { messages: 1, bytes: emit.value.len() as u64 }).await? {
                let name = |catalog: &rules::Catalog| {
                    catalog.subscriptions.get(queue).map(|queue| queue.name.clone())
                };
                let name = self
                    .broker
                    .catalog(|c| name(c).ok_or(rules::Error::Stale("the queue was deleted")))?;
                return Err(Error::QueueFull(name));
            }
        }
        Ok(turn.end())
    }

    pub fn add(&mut self, Addressed { emit, partitions, reservation }: Addressed) {
        let (shared, batches) = (&self.broker.shared, &mut self.batches);
        batches.reservations.extend(reservation);
        let mut store =
            |record: Record<'_>| partitions.iter().for_each(|&to| batches.push(shared, to, record));
        match &emit.to {
            _ if partitions.is_empty() => self.reply_bytes += self.replies.push_mut(emit).size(),
            Address::Exchange { name, routing_key } => {
                emit.routed(name, routing_key).with_record(store)
            }
            Address::Topic { key, .. } => {
                let headers = &emit.headers().collect_vec();
                store(Record {
                    key: key.as_deref(),
                    value: Some(&emit.value),
                    headers,
                    expiring: false,
                });
            }
        }
    }

    pub fn bytes(&self) -> u64 {
        self.batches.bytes + self.reply_bytes
    }

    pub(crate) fn has_replies(&self) -> bool {
        !self.replies.is_empty()
    }

    /// Direct replies are not stored. They are sent only once their acks are `durable`.
    pub(crate) fn finish_replies(&mut self, durable: bool) {
        self.reply_bytes = 0;
        let send = self.broker.shared.reply_sender.get().filter(|_| durable);
        for reply in self.replies.drain(..) {
            if let (Some(send), Address::Exchange { name, routing_key }) = (send, &reply.to) {
                send(&self.vhost, &reply.routed(name, routing_key));
            }
        }
    }
}
