//! lapin made blocking and brief. Flags are words such as "durable exclusive", and tables are JSON.

use std::fmt::Debug;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::*;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{BasicProperties, Channel, Confirmation, Connection, ErrorKind, ExchangeKind};
use lapin::{ConnectionProperties, PublisherConfirm, Queue, Result};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Runtime};
use tokio::time::timeout;

use crate::harness::{Broker, until};

/// Only a test that is about to fail waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// How long to watch for what must not happen. A slow broker cannot fail such a check.
pub const MOMENT: Duration = Duration::from_millis(150);
/// The empty table.
pub const NONE: Value = Value::Null;

static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

fn within<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    RUNTIME.block_on(async { timeout(limit, future).await.ok() })
}

#[track_caller]
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    within(PATIENCE, future).expect("the broker did not answer")
}

/// The reply code and text that an operation was refused with.
#[track_caller]
pub fn refusal<T: Debug>(result: Result<T>) -> (u16, String) {
    match result.expect_err("it was not refused").kind() {
        ErrorKind::ProtocolError(error) => (error.get_id(), error.get_message().to_string()),
        other => panic!("it failed with no reply code: {other:?}"),
    }
}

/// The reply code of an operation, which is 200 if it worked.
#[track_caller]
pub fn code<T: Debug>(result: Result<T>) -> u16 {
    if result.is_ok() { 200 } else { refusal(result).0 }
}

pub fn table(fields: Value) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in fields.as_object().into_iter().flatten() {
        let value = match value {
            Value::Bool(flag) => AMQPValue::Boolean(*flag),
            Value::Number(number) => AMQPValue::LongLongInt(number.as_i64().unwrap()),
            Value::String(text) => AMQPValue::LongString(text.as_str().into()),
            Value::Array(items) => {
                let text = |item: &Value| AMQPValue::LongString(item.as_str().unwrap().into());
                AMQPValue::FieldArray(items.iter().map(text).collect::<Vec<_>>().into())
            }
            other => panic!("no test sends {other} in a table"),
        };
        table.insert(name.as_str().into(), value);
    }
    table
}

fn plain(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::LongInt(number) => json!(number),
        AMQPValue::LongLongInt(number) => json!(number),
        AMQPValue::Timestamp(seconds) => json!({ "timestamp": seconds }),
        AMQPValue::LongString(text) => json!(text.to_string()),
        AMQPValue::FieldArray(items) => items.as_slice().iter().map(plain).collect(),
        AMQPValue::FieldTable(table) => {
            table.inner().iter().map(|(name, value)| (name.to_string(), plain(value))).collect()
        }
        other => json!(format!("{other:?}")),
    }
}

pub fn headers(message: &Delivery) -> Value {
    plain(&AMQPValue::FieldTable(message.properties.headers().clone().unwrap_or_default()))
}

pub fn persistent() -> BasicProperties {
    BasicProperties::default().with_delivery_mode(2)
}

pub fn with_headers(fields: Value) -> BasicProperties {
    persistent().with_headers(table(fields))
}

/// The body, followed by a star if the message is marked as redelivered.
pub fn label(message: &Delivery) -> String {
    let star = if message.redelivered { "*" } else { "" };
    format!("{}{star}", String::from_utf8_lossy(&message.data))
}

pub fn labels(messages: &[Delivery]) -> String {
    messages.iter().map(label).collect::<Vec<_>>().join(" ")
}

fn flags<const N: usize>(given: &str, known: [&str; N]) -> [bool; N] {
    assert!(given.split_whitespace().all(|word| known.contains(&word)), "bad flag in {given:?}");
    known.map(|flag| given.split_whitespace().any(|word| word == flag))
}

/// A broker and a client that has put these words in the durable queue "q".
#[track_caller]
pub fn with_queue(arguments: Value, words: &str) -> (Broker, Client) {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("q", arguments);
    client.fill("q", words);
    (broker, client)
}

/// One channel, and the connection that it is on.
pub struct Client {
    pub channel: Channel,
    pub connection: Arc<Connection>,
}

pub fn log_in(broker: &Broker, credentials: &str) -> Result<Connection> {
    enter(broker, credentials, "%2f")
}

pub fn enter(broker: &Broker, credentials: &str, vhost: &str) -> Result<Connection> {
    let uri = format!("amqp://{credentials}@{}/{vhost}", broker.amqp);
    wait(Connection::connect(&uri, ConnectionProperties::default()))
}

impl Client {
    pub fn connect(broker: &Broker) -> Client {
        Client::in_vhost(broker, "%2f")
    }

    pub fn in_vhost(broker: &Broker, vhost: &str) -> Client {
        let connection = Arc::new(enter(broker, "guest:guest", vhost).unwrap());
        Client { channel: wait(connection.create_channel()).unwrap(), connection }
    }

    /// Another channel on the same connection.
    #[track_caller]
    pub fn sibling(&self) -> Client {
        let channel = wait(self.connection.create_channel()).unwrap();
        Client { channel, connection: self.connection.clone() }
    }

    #[track_caller]
    pub fn close(&self) {
        wait(self.channel.close(200, "".into())).unwrap();
    }

    #[track_caller]
    pub fn disconnect(&self) {
        wait(self.connection.close(200, "".into())).unwrap();
    }

    pub fn declare(&self, queue: &str, words: &str, arguments: Value) -> Result<Queue> {
        let [passive, durable, exclusive, auto_delete] =
            flags(words, ["passive", "durable", "exclusive", "auto-delete"]);
        let options =
            QueueDeclareOptions { passive, durable, exclusive, auto_delete, nowait: false };
        wait(self.channel.queue_declare(queue.into(), options, table(arguments)))
    }

    #[track_caller]
    pub fn queue(&self, queue: &str, arguments: Value) {
        self.declare(queue, "durable", arguments).unwrap();
    }

    /// The reply code of a passive declare, made on a channel that can be spared.
    pub fn probe(&self, queue: &str) -> u16 {
        code(self.sibling().declare(queue, "passive", NONE))
    }

    pub fn await_gone(&self, queue: &str) {
        until(&format!("{queue} has gone"), || (self.probe(queue) == 404).then_some(()));
    }

    #[track_caller]
    pub fn ready(&self, queue: &str) -> u32 {
        self.declare(queue, "passive", NONE).unwrap().message_count()
    }

    pub fn await_ready(&self, queue: &str, count: u32) {
        until(&format!("{queue} has {count} ready"), || (self.ready(queue) == count).then_some(()));
    }

    pub fn purge(&self, queue: &str) -> Result<u32> {
        wait(self.channel.queue_purge(queue.into(), QueuePurgeOptions::default()))
    }

    pub fn delete(&self, queue: &str, words: &str) -> Result<u32> {
        let [if_unused, if_empty] = flags(words, ["if-unused", "if-empty"]);
        let options = QueueDeleteOptions { if_unused, if_empty, nowait: false };
        wait(self.channel.queue_delete(queue.into(), options))
    }

    pub fn exchange(&self, name: &str, kind: &str, words: &str, arguments: Value) -> Result<()> {
        let [passive, durable, auto_delete, internal] =
            flags(words, ["passive", "durable", "auto-delete", "internal"]);
        let options =
            ExchangeDeclareOptions { passive, durable, auto_delete, internal, nowait: false };
        let kind = ExchangeKind::Custom(kind.into());
        wait(self.channel.exchange_declare(name.into(), kind, options, table(arguments)))
    }

    pub fn delete_exchange(&self, name: &str, words: &str) -> Result<()> {
        let [if_unused] = flags(words, ["if-unused"]);
        let options = ExchangeDeleteOptions { if_unused, nowait: false };
        wait(self.channel.exchange_delete(name.into(), options))
    }

    /// A durable fanout exchange, bound to these queues.
    #[track_caller]
    pub fn fanout(&self, exchange: &str, queues: &[&str]) {
        self.exchange(exchange, "fanout", "durable", NONE).unwrap();
        for queue in queues {
            self.bind(queue, exchange, "", NONE).unwrap();
        }
    }

    pub fn bind(&self, queue: &str, exchange: &str, key: &str, arguments: Value) -> Result<()> {
        let (queue, exchange, options) = (queue.into(), exchange.into(), Default::default());
        wait(self.channel.queue_bind(queue, exchange, key.into(), options, table(arguments)))
    }

    pub fn unbind(&self, queue: &str, exchange: &str, key: &str, arguments: Value) -> Result<()> {
        wait(self.channel.queue_unbind(queue.into(), exchange.into(), key.into(), table(arguments)))
    }

    pub fn bind_exchange(&self, destination: &str, source: &str, key: &str) -> Result<()> {
        let (to, from, options) = (destination.into(), source.into(), Default::default());
        wait(self.channel.exchange_bind(to, from, key.into(), options, table(NONE)))
    }

    #[track_caller]
    pub fn select_confirms(&self) {
        if !self.channel.status().confirm() {
            wait(self.channel.confirm_select(ConfirmSelectOptions::default())).unwrap();
        }
    }

    /// Publishes a mandatory message, and waits for nothing.
    #[track_caller]
    pub fn send(
        &self,
        exchange: &str,
        key: &str,
        body: impl AsRef<[u8]>,
        properties: BasicProperties,
    ) -> PublisherConfirm {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let (exchange, key, body) = (exchange.into(), key.into(), body.as_ref());
        wait(self.channel.basic_publish(exchange, key, options, body, properties)).unwrap()
    }

    /// Publishes a mandatory message, and waits for its confirm.
    #[track_caller]
    pub fn publish_with(
        &self,
        exchange: &str,
        key: &str,
        body: impl AsRef<[u8]>,
        properties: BasicProperties,
    ) -> Confirmation {
        self.select_confirms();
        wait(self.send(exchange, key, body, properties)).unwrap()
    }

    #[track_caller]
    pub fn publish(&self, exchange: &str, key: &str, body: &str) -> Confirmation {
        self.publish_with(exchange, key, body, persistent())
    }

    /// Publishes each word as a message, on a channel of its own so that this one keeps its mode.
    #[track_caller]
    pub fn fill(&self, queue: &str, words: &str) {
        let publisher = self.sibling();
        for word in words.split_whitespace() {
            assert_eq!(publisher.publish("", queue, word), Confirmation::Ack(None));
        }
    }

    pub fn try_get(&self, queue: &str, no_ack: bool) -> Result<Option<Delivery>> {
        let got = wait(self.channel.basic_get(queue.into(), BasicGetOptions { no_ack }))?;
        Ok(got.map(|message| message.delivery))
    }

    /// Pulls a message as soon as there is one, and leaves it unacked.
    pub fn get(&self, queue: &str) -> Delivery {
        until(&format!("{queue} has a message"), || self.try_get(queue, false).unwrap())
    }

    /// Pulls everything that is ready, and returns the labels.
    pub fn drain(&self, queue: &str) -> String {
        labels(&std::iter::from_fn(|| self.try_get(queue, true).unwrap()).collect::<Vec<_>>())
    }

    #[track_caller]
    pub fn prefetch(&self, count: u16, words: &str) {
        let [global] = flags(words, ["global"]);
        wait(self.channel.basic_qos(count, BasicQosOptions { global })).unwrap();
    }

    pub fn subscribe(&self, queue: &str, tag: &str, words: &str, arguments: Value) -> Result<Feed> {
        let [no_ack, exclusive] = flags(words, ["no-ack", "exclusive"]);
        let options = BasicConsumeOptions { no_ack, exclusive, ..Default::default() };
        wait(self.channel.basic_consume(queue.into(), tag.into(), options, table(arguments)))
            .map(Feed)
    }

    #[track_caller]
    pub fn consume(&self, queue: &str) -> Feed {
        self.subscribe(queue, "", "", NONE).unwrap()
    }

    #[track_caller]
    pub fn cancel(&self, feed: &Feed) {
        wait(self.channel.basic_cancel(feed.0.tag(), BasicCancelOptions::default())).unwrap();
    }

    /// `words` are "ack", "nack" or "reject", and then any of "multiple" and "requeue".
    #[track_caller]
    pub fn settle(&self, tag: u64, words: &str) {
        let [ack, nack, reject, multiple, requeue] =
            flags(words, ["ack", "nack", "reject", "multiple", "requeue"]);
        let channel = &self.channel;
        let sent = match (ack, nack, reject) {
            (true, ..) => wait(channel.basic_ack(tag, BasicAckOptions { multiple })),
            (_, true, _) => wait(channel.basic_nack(tag, BasicNackOptions { multiple, requeue })),
            (.., true) => wait(channel.basic_reject(tag, BasicRejectOptions { requeue })),
            _ => panic!("no verdict in {words:?}"),
        };
        sent.unwrap();
    }
}

/// A consumer, which is cancelled when this is dropped.
#[derive(Debug)]
pub struct Feed(pub lapin::Consumer);

impl Feed {
    #[track_caller]
    pub fn receive(&mut self) -> Delivery {
        wait(self.0.next()).expect("the consumer was cancelled").unwrap()
    }

    /// Receives as many messages as there are labels here, and compares them.
    #[track_caller]
    pub fn expect(&mut self, expected: &str) -> Vec<Delivery> {
        let mut messages = Vec::new();
        for _ in expected.split_whitespace() {
            messages.push(self.receive());
        }
        assert_eq!(labels(&messages), expected);
        messages
    }

    /// As `expect`, and nothing follows.
    #[track_caller]
    pub fn expect_only(&mut self, expected: &str) -> Vec<Delivery> {
        let messages = self.expect(expected);
        let more = within(MOMENT, self.0.next());
        assert!(more.is_none(), "after {expected:?} came {more:?}");
        messages
    }

    #[track_caller]
    pub fn expect_cancel(&mut self) {
        let next = wait(self.0.next());
        assert!(next.is_none(), "in place of a cancel came {next:?}");
    }
}
