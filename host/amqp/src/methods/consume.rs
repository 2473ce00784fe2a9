//! Starting and cancelling consumers, their prefetch, and `basic.get`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use verdict_node::Sink;
use verdict_node::rules::amqp::Table;
use verdict_node::rules::{Seat, Subscription};

use crate::channel::Channel;
use crate::error::{Code, Result};
use crate::flow::{Load, Subscriber};
use crate::method::Consume;
use crate::reply::{self, Reply};
use crate::session::{Session, unique_name, unique_number};
use crate::sink::ConsumerSink;
use crate::unacked::Run;
use verdict_node::REPLY_QUEUE;

fn integer<T: TryFrom<i64>>(arguments: &Table, name: &str) -> Result<Option<T>> {
    let invalid = |value| {
        Code::PreconditionFailed
            .because(format!("invalid arg '{name}': '{value}' is not a fitting integer"))
    };
    let read = arguments.get(name).map(|value| {
        value.as_integer().and_then(|n| n.try_into().ok()).ok_or_else(|| invalid(value))
    });
    read.transpose()
}

fn id_and_timeout(queue: &Subscription) -> (verdict_node::rules::SubscriptionId, Option<Duration>) {
    (queue.id, queue.queue.rules.consumer_timeout)
}

impl Channel {
    /// Unlike in RabbitMQ, this also reaches the consumers that are already there.
    pub fn set_prefetch(&self, bytes: u32, messages: u16, global: bool) {
        let (limit, flow) = (
            Load { messages: messages.into(), bytes: bytes.into() },
            &mut *self.shared.flow.lock(),
        );
        *if global { &mut flow.per_channel } else { &mut flow.per_consumer } = limit;
        self.send(reply::QOS_OK);
        flow.consumers.values_mut().for_each(Subscriber::make_room);
    }

    pub fn consume(&mut self, session: &mut Session, consume: Consume<'_>) -> Result<()> {
        let Consume { queue, tag, flags: [_no_local, no_ack, exclusive, no_wait], arguments } =
            consume;
        let tag = if tag.is_empty() { unique_name("amq.ctag-") } else { tag.into() };
        let replying =
            self.reply_address.as_ref().is_some_and(|address| address.consumer_tag == tag);
        if replying
            || self.shared.flow.lock().consumers.values().any(|consumer| consumer.tag == tag)
        {
            return Err(Code::NotAllowed.because(format!("attempt to reuse consumer tag '{tag}'")));
        }
        if queue == REPLY_QUEUE {
            return self.consume_replies(session, tag, no_ack, no_wait);
        }
        if let Some((name, _)) = arguments.0.iter().find(|(name, _)| name.starts_with("x-stream-"))
        {
            return Err(
                Code::PreconditionFailed.because(format!("the argument '{name}' is not supported"))
            );
        }
        let (id, queue_timeout) = session.queue(self.queue_name(queue)?, id_and_timeout)?;
        let own_timeout = integer::<u32>(&arguments, "x-consumer-timeout")?;
        let timeout = own_timeout.map(|ms| Duration::from_millis(ms.into())).or(queue_timeout);
        let priority = integer(&arguments, "x-priority")?.unwrap_or(0);
        session.has_deadlines |= timeout.is_some();

        let (key, understands_cancel) = (unique_number(), session.terms.understands_cancel);
        let consumer: Arc<dyn Sink> =
            Arc::new(ConsumerSink { shared: self.shared.clone(), key, understands_cancel });
        // The sink has no credit until it is among the consumers, so nothing can precede the answer.
        let mut flow = self.shared.flow.lock();
        let place = session.broker.push_to(
            id,
            &format!("{tag} at {}", session.peer),
            Seat { priority, exclusive, consumer },
        )?;
        self.answer(no_wait, Reply::ConsumeOk(&tag));
        let subscriber = Subscriber {
            tag,
            place,
            no_ack,
            timeout,
            load: Load::default(),
            stuffed: false,
            active: Instant::now(),
            alone_for: Duration::ZERO,
        };
        flow.consumers.entry(key).or_insert(subscriber).make_room();
        Ok(())
    }

    fn consume_replies(
        &mut self,
        session: &Session,
        tag: String,
        no_ack: bool,
        no_wait: bool,
    ) -> Result<()> {
        if self.reply_address.is_some() {
            return Err(Code::PreconditionFailed.because("reply consumer already set"));
        }
        if !no_ack {
            return Err(Code::PreconditionFailed.because("reply consumer cannot acknowledge"));
        }
        self.answer(no_wait, Reply::ConsumeOk(&tag));
        self.reply_address =
            Some(session.addresses.open(&session.terms.vhost, self.shared.clone(), tag));
        Ok(())
    }

    /// What the consumer holds stays with the channel, to be acked or returned.
    pub async fn cancel(&mut self, tag: &str) {
        self.reply_address.take_if(|address| address.consumer_tag == tag);
        let cancelled =
            self.shared.flow.lock().consumers.extract_if(|_, consumer| consumer.tag == tag).next();
        if let Some((_, consumer)) = cancelled {
            consumer.place.leave().await;
        }
    }

    pub async fn get(&self, session: &mut Session, queue: &str, no_ack: bool) -> Result<()> {
        let (id, timeout) = session.queue(self.queue_name(queue)?, id_and_timeout)?;
        let Some((lease, messages, left)) =
            session.broker.get(id, &format!("basic.get at {}", session.peer)).await?
        else {
            self.send(Reply::GetEmpty);
            return Ok(());
        };
        session.has_deadlines |= timeout.is_some();
        let deadline = timeout.map(|timeout| Instant::now() + timeout);
        let flow = &mut *self.shared.flow.lock();
        for message in messages.iter() {
            let message = message?;
            flow.last_tag += 1;
            let (tag, offsets) = (flow.last_tag, message.place..message.place + 1);
            let run = Run {
                lease: lease.clone(),
                first_tag: tag,
                offsets,
                consumer: None,
                bytes: 0,
                deadline,
            };
            self.shared.outlet.write(|parcel| {
                let announce =
                    |redelivered, origin| Reply::GetOk { tag, redelivered, origin, left };
                self.shared.write_message(&mut parcel.bytes, &lease, &message, announce);
                if no_ack { parcel.settle_after.push(run) } else { flow.unacked.extend([run]) }
            });
        }
        Ok(())
    }
}
