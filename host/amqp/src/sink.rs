//! Delivering to one consumer, on behalf of its queue's pump.

use std::sync::Arc;
use std::time::Instant;

use verdict_node::rules::Lease;
use verdict_node::rules::amqp::Value;
use verdict_node::{Credit, Message, Sink};

use crate::flow::{Flow, SharedFlow};
use crate::frame;
use crate::reply::{Origin, Reply};
use crate::unacked::Run;

pub struct ConsumerSink {
    pub shared: Arc<SharedFlow>,
    pub key: u64,
    pub understands_cancel: bool,
}

impl SharedFlow {
    /// Writes a leased message, after the method that `announce` makes from its `redelivered` flag
    /// and its origin.
    pub fn write_message<'a>(
        &self,
        out: &mut Vec<u8>,
        lease: &Lease,
        message: &Message<'a>,
        announce: impl FnOnce(bool, Origin<'a>) -> Reply<'a>,
    ) {
        let (redelivered, frame_max) = (lease.is_redelivery(message.place), self.outlet.frame_max);
        let returns = if lease.counts_returns { lease.returns(message.place) } else { 0 };
        let body = message.value.unwrap_or_default();
        if let Some(stored) = message.envelope().filter(|_| returns == 0) {
            let origin = Origin { exchange: stored.exchange, routing_key: stored.routing_key };
            announce(redelivered, origin).write(self.channel, out);
            return frame::write_content(
                out,
                self.channel,
                frame_max,
                |out| out.extend(stored.properties),
                body,
            );
        }
        let mut routed = message.routed();
        if returns > 0 {
            routed
                .properties
                .headers
                .get_or_insert_default()
                .set("x-delivery-count", Value::long(returns.into()));
        }
        let origin = Origin { exchange: routed.exchange, routing_key: routed.routing_key };
        announce(redelivered, origin).write(self.channel, out);
        frame::write_content(
            out,
            self.channel,
            frame_max,
            |out| routed.properties.encode(out),
            body,
        );
    }
}

impl Sink for ConsumerSink {
    fn credit(&self) -> Credit {
        let flow = self.shared.flow.lock();
        let Some(consumer) = flow.consumers.get(&self.key) else { return Credit::default() };
        let prefetch =
            consumer.load.room_under(flow.per_consumer).min(flow.load.room_under(flow.per_channel));
        let busy_for = (consumer.load.messages > 0).then(|| consumer.active.elapsed());
        let more_in = busy_for.and_then(|time| consumer.alone_for.checked_sub(time));
        let held_up = consumer.stuffed || more_in.is_some();
        let messages = if consumer.no_ack {
            u64::MAX
        } else if held_up {
            0
        } else {
            prefetch
        };
        let writable = messages > 0 && self.shared.outlet.has_room_for(self.key, &consumer.place);
        Credit { messages: if writable { messages } else { 0 }, busy_for, more_in }
    }

    fn deliver(&self, lease: &Arc<Lease>, messages: &[Message<'_>]) -> usize {
        let Flow { last_tag, unacked, consumers, per_consumer, per_channel, load, .. } =
            &mut *self.shared.flow.lock();
        let Some(consumer) = consumers.get_mut(&self.key) else { return 0 };
        let by_size = per_consumer.bytes > 0 || per_channel.bytes > 0;
        let deadline = consumer.timeout.map(|timeout| Instant::now() + timeout);
        if consumer.load.messages == 0 {
            consumer.active = Instant::now();
        }
        let (tag_before, mut runs) = (*last_tag, Vec::new());
        self.shared.outlet.write(|parcel| {
            for message in messages {
                let bytes = if by_size { message.value.map_or(0, <[u8]>::len) as u64 } else { 0 };
                if parcel.is_full() {
                    break;
                }
                if !consumer.no_ack {
                    consumer.stuffed = !consumer.load.fits(bytes, *per_consumer)
                        || !load.fits(bytes, *per_channel);
                    if consumer.stuffed {
                        break;
                    }
                    consumer.load.add(bytes);
                    load.add(bytes);
                    consumer.alone_for = lease.alone_for;
                }
                *last_tag += 1;
                let (tag, offsets) = (*last_tag, message.place..message.place + 1);
                self.shared.write_message(
                    &mut parcel.bytes,
                    lease,
                    message,
                    |redelivered, origin| Reply::Deliver {
                        consumer: &consumer.tag,
                        tag,
                        redelivered,
                        origin,
                    },
                );
                let run = Run {
                    lease: lease.clone(),
                    first_tag: tag,
                    offsets,
                    consumer: Some(self.key),
                    bytes,
                    deadline,
                };
                run.append_to(if consumer.no_ack { &mut parcel.settle_after } else { &mut runs });
            }
        });
        unacked.extend(runs);
        (*last_tag - tag_before) as usize
    }

    fn cancel(&self) {
        let mut flow = self.shared.flow.lock();
        if let Some(consumer) = flow.consumers.remove(&self.key).filter(|_| self.understands_cancel)
        {
            self.shared.outlet.send(self.shared.channel, Reply::Cancel(&consumer.tag));
        }
    }
}
