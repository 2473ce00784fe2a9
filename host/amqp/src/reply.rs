//! The methods that the broker sends.

use bytes::BufMut;
use verdict_node::rules::amqp::{Output, Table};

use crate::error::Exception;
use crate::frame;

/// Where a message was published.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub exchange: &'a str,
    pub routing_key: &'a str,
}

#[derive(Clone, Copy)]
pub enum Reply<'a> {
    Start {
        properties: &'a Table,
        mechanisms: &'a str,
    },
    Tune {
        channel_max: u16,
        frame_max: u32,
        heartbeat_seconds: u16,
    },
    ConnectionOpenOk,
    /// Of the connection on channel 0, and otherwise of the channel.
    Close(&'a Exception),
    CloseOk,
    Blocked(&'a str),
    ChannelOpenOk,
    FlowOk,
    AccessRequestOk,
    QueueDeclareOk {
        name: &'a str,
        messages: u64,
        consumers: usize,
    },
    PurgeOk(u64),
    QueueDeleteOk(u64),
    ConsumeOk(&'a str),
    Cancel(&'a str),
    CancelOk(&'a str),
    Return(Origin<'a>),
    Deliver {
        consumer: &'a str,
        tag: u64,
        redelivered: bool,
        origin: Origin<'a>,
    },
    GetOk {
        tag: u64,
        redelivered: bool,
        origin: Origin<'a>,
        left: u64,
    },
    GetEmpty,
    /// An ack if the publish was accepted, and otherwise a nack.
    Confirm {
        tag: u64,
        multiple: bool,
        accepted: bool,
    },
    /// One that has no fields, by its class and method.
    Plain(u16, u16),
}

pub const UNBLOCKED: Reply<'_> = Reply::Plain(10, 61);
pub const UPDATE_SECRET_OK: Reply<'_> = Reply::Plain(10, 71);
pub const EXCHANGE_DECLARE_OK: Reply<'_> = Reply::Plain(40, 11);
pub const EXCHANGE_DELETE_OK: Reply<'_> = Reply::Plain(40, 21);
pub const EXCHANGE_BIND_OK: Reply<'_> = Reply::Plain(40, 31);
pub const EXCHANGE_UNBIND_OK: Reply<'_> = Reply::Plain(40, 51);
pub const QUEUE_BIND_OK: Reply<'_> = Reply::Plain(50, 21);
pub const QUEUE_UNBIND_OK: Reply<'_> = Reply::Plain(50, 51);
pub const QOS_OK: Reply<'_> = Reply::Plain(60, 11);
pub const RECOVER_OK: Reply<'_> = Reply::Plain(60, 111);
pub const CONFIRM_SELECT_OK: Reply<'_> = Reply::Plain(85, 11);
pub const TX_SELECT_OK: Reply<'_> = Reply::Plain(90, 11);
pub const TX_COMMIT_OK: Reply<'_> = Reply::Plain(90, 21);
pub const TX_ROLLBACK_OK: Reply<'_> = Reply::Plain(90, 31);

const NO_ROUTE: u16 = 312;

impl Reply<'_> {
    pub fn write(self, channel: u16, out: &mut Vec<u8>) {
        frame::write(out, frame::METHOD, channel, |out| {
            let (class, method) = self.id(channel);
            out.put_u16(class);
            out.put_u16(method);
            self.write_fields(out);
        });
    }

    fn id(self, channel: u16) -> (u16, u16) {
        match self {
            Reply::Start { .. } => (10, 10),
            Reply::Tune { .. } => (10, 30),
            Reply::ConnectionOpenOk => (10, 41),
            Reply::Close(_) if channel == 0 => (10, 50),
            Reply::CloseOk if channel == 0 => (10, 51),
            Reply::Blocked(_) => (10, 60),
            Reply::ChannelOpenOk => (20, 11),
            Reply::FlowOk => (20, 21),
            Reply::Close(_) => (20, 40),
            Reply::CloseOk => (20, 41),
            Reply::AccessRequestOk => (30, 11),
            Reply::QueueDeclareOk { .. } => (50, 11),
            Reply::PurgeOk(_) => (50, 31),
            Reply::QueueDeleteOk(_) => (50, 41),
            Reply::ConsumeOk(_) => (60, 21),
            Reply::Cancel(_) => (60, 30),
            Reply::CancelOk(_) => (60, 31),
            Reply::Return(_) => (60, 50),
            Reply::Deliver { .. } => (60, 60),
            Reply::GetOk { .. } => (60, 71),
            Reply::GetEmpty => (60, 72),
            Reply::Confirm { accepted, .. } => (60, if accepted { 80 } else { 120 }),
            Reply::Plain(class, method) => (class, method),
        }
    }

    fn write_fields(self, out: &mut Vec<u8>) {
        let count =
            |out: &mut Vec<u8>, count: u64| out.put_u32(count.try_into().unwrap_or(u32::MAX));
        let tagged = |out: &mut Vec<u8>, tag: u64, flag: bool| {
            out.put_u64(tag);
            out.push(flag.into());
        };
        let place = |out: &mut Vec<u8>, origin: Origin<'_>| {
            out.put_short_text(origin.exchange);
            out.put_short_text(origin.routing_key);
        };
        match self {
            Reply::Start { properties, mechanisms } => {
                out.extend([0, 9]);
                out.put_table(properties);
                out.put_long_bytes(mechanisms.as_bytes());
                out.put_long_bytes(b"en_US");
            }
            Reply::Tune { channel_max, frame_max, heartbeat_seconds } => {
                out.put_u16(channel_max);
                out.put_u32(frame_max);
                out.put_u16(heartbeat_seconds);
            }
            Reply::Close(Exception { code, text, cause }) => {
                out.put_u16(*code as u16);
                out.put_short_text(text);
                out.put_u16(cause.0);
                out.put_u16(cause.1);
            }
            Reply::ConnectionOpenOk | Reply::GetEmpty => out.put_short_text(""),
            Reply::ChannelOpenOk => out.put_long_bytes(&[]),
            Reply::FlowOk => out.push(1),
            Reply::AccessRequestOk => out.put_u16(1),
            Reply::Blocked(text) | Reply::ConsumeOk(text) | Reply::CancelOk(text) => {
                out.put_short_text(text)
            }
            Reply::Cancel(tag) => {
                out.put_short_text(tag);
                out.push(1); // no-wait
            }
            Reply::QueueDeclareOk { name, messages, consumers } => {
                out.put_short_text(name);
                count(out, messages);
                count(out, consumers as u64);
            }
            Reply::PurgeOk(messages) | Reply::QueueDeleteOk(messages) => count(out, messages),
            Reply::Return(origin) => {
                out.put_u16(NO_ROUTE);
                out.put_short_text("NO_ROUTE");
                place(out, origin);
            }
            Reply::Deliver { consumer, tag, redelivered, origin } => {
                out.put_short_text(consumer);
                tagged(out, tag, redelivered);
                place(out, origin);
            }
            Reply::GetOk { tag, redelivered, origin, left } => {
                tagged(out, tag, redelivered);
                place(out, origin);
                count(out, left);
            }
            Reply::Confirm { tag, multiple, .. } => tagged(out, tag, multiple),
            Reply::CloseOk | Reply::Plain(..) => {}
        }
    }
}
