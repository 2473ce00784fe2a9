//! The methods that a client may send.

use verdict_node::rules::amqp::{Input, Table};
use verdict_node::rules::routing::Binding;

use crate::error::{Code, Result};

pub enum Method<'a> {
    Connection(Connection<'a>),
    ChannelOpen,
    ChannelFlow {
        active: bool,
    },
    ChannelClose,
    ChannelCloseOk,
    AccessRequest,
    ExchangeDeclare(ExchangeDeclare<'a>),
    ExchangeDelete {
        name: &'a str,
        if_unused: bool,
        no_wait: bool,
    },
    QueueDeclare(QueueDeclare<'a>),
    QueuePurge {
        name: &'a str,
        no_wait: bool,
    },
    QueueDelete {
        name: &'a str,
        if_unused: bool,
        if_empty: bool,
        no_wait: bool,
    },
    /// Binds or unbinds, a queue or an exchange.
    Bind {
        binding: Binding,
        bind: bool,
        no_wait: bool,
    },
    Qos {
        bytes: u32,
        messages: u16,
        global: bool,
    },
    Consume(Consume<'a>),
    Cancel {
        tag: &'a str,
        no_wait: bool,
    },
    /// Needs no answer, as when it answers the broker's own cancel.
    Ignored,
    Publish(Publish<'a>),
    Get {
        queue: &'a str,
        no_ack: bool,
    },
    /// An ack, a nack or a reject.
    Settle {
        tag: u64,
        multiple: bool,
        how: verdict_node::Conclusion,
    },
    Recover {
        requeue: bool,
        no_wait: bool,
    },
    ConfirmSelect {
        no_wait: bool,
    },
    TxSelect,
    TxCommit,
    TxRollback,
}

pub enum Connection<'a> {
    StartOk { properties: Table, mechanism: &'a str, response: &'a [u8] },
    TuneOk { channel_max: u16, frame_max: u32, heartbeat_seconds: u16 },
    Open { vhost: &'a str },
    Close,
    CloseOk,
    UpdateSecret,
}

pub struct ExchangeDeclare<'a> {
    pub name: &'a str,
    pub kind: &'a str,
    /// Passive, durable, auto-delete, internal and no-wait.
    pub flags: [bool; 5],
    pub arguments: Table,
}

pub struct QueueDeclare<'a> {
    pub name: &'a str,
    /// Passive, durable, exclusive, auto-delete and no-wait.
    pub flags: [bool; 5],
    pub arguments: Table,
}

pub struct Consume<'a> {
    pub queue: &'a str,
    pub tag: &'a str,
    /// No-local, no-ack, exclusive and no-wait.
    pub flags: [bool; 4],
    pub arguments: Table,
}

#[derive(Clone, Copy)]
pub struct Publish<'a> {
    pub exchange: &'a str,
    pub routing_key: &'a str,
    pub mandatory: bool,
    pub immediate: bool,
}

/// A method frame's class and method.
pub fn id_of(payload: &[u8]) -> (u16, u16) {
    let mut input = Input(payload);
    (input.short().unwrap_or(0), input.short().unwrap_or(0))
}

/// The name that most methods start with, after a field that is no longer used.
fn subject<'a>(input: &mut Input<'a>) -> Result<&'a str> {
    input.short()?;
    Ok(input.short_text()?)
}

pub fn decode(payload: &[u8]) -> Result<Method<'_>> {
    use verdict_node::Conclusion::{Ack, Reject, Requeue};
    let input = &mut Input(payload);
    let id = (input.short()?, input.short()?);
    Ok(match id {
        (60, 40) => {
            let (exchange, routing_key) = (subject(input)?, input.short_text()?);
            let [mandatory, immediate] = input.bits()?;
            Method::Publish(Publish { exchange, routing_key, mandatory, immediate })
        }
        (60, 80 | 90 | 120) => {
            let (tag, [first, second]) = (input.long_long()?, input.bits()?);
            let (multiple, how) = match id.1 {
                80 => (first, Ack),
                90 => (false, if first { Requeue } else { Reject }),
                _ => (first, if second { Requeue } else { Reject }),
            };
            Method::Settle { tag, multiple, how }
        }
        (10, method) => Method::Connection(decode_connection(method, input)?),
        (20, 10) => Method::ChannelOpen,
        (20, 20) => input.bits().map(|[active]| Method::ChannelFlow { active })?,
        (20, 40) => Method::ChannelClose,
        (20, 41) => Method::ChannelCloseOk,
        (20, 21) | (60, 31) => Method::Ignored,
        (30, 10) => Method::AccessRequest,
        (40, 10) => {
            let (name, kind) = (subject(input)?, input.short_text()?);
            Method::ExchangeDeclare(ExchangeDeclare {
                name,
                kind,
                flags: input.bits()?,
                arguments: input.table()?,
            })
        }
        (40, 20) => {
            let (name, [if_unused, no_wait]) = (subject(input)?, input.bits()?);
            Method::ExchangeDelete { name, if_unused, no_wait }
        }
        (40, 30 | 40) | (50, 20 | 50) => {
            let destination = subject(input)?.into();
            let (source, key) = (input.short_text()?.into(), input.short_text()?.into());
            // Unbinding a queue is the one that cannot ask for no answer.
            let [no_wait] = if id == (50, 50) { [false] } else { input.bits()? };
            let binding = Binding {
                source,
                destination,
                to_exchange: id.0 == 40,
                key,
                arguments: input.table()?,
            };
            Method::Bind { binding, bind: id.1 < 40, no_wait }
        }
        (50, 10) => {
            let name = subject(input)?;
            Method::QueueDeclare(QueueDeclare {
                name,
                flags: input.bits()?,
                arguments: input.table()?,
            })
        }
        (50, 30) => {
            let (name, [no_wait]) = (subject(input)?, input.bits()?);
            Method::QueuePurge { name, no_wait }
        }
        (50, 40) => {
            let (name, [if_unused, if_empty, no_wait]) = (subject(input)?, input.bits()?);
            Method::QueueDelete { name, if_unused, if_empty, no_wait }
        }
        (60, 10) => {
            let (bytes, messages, [global]) = (input.long()?, input.short()?, input.bits()?);
            Method::Qos { bytes, messages, global }
        }
        (60, 20) => {
            let (queue, tag) = (subject(input)?, input.short_text()?);
            Method::Consume(Consume { queue, tag, flags: input.bits()?, arguments: input.table()? })
        }
        (60, 30) => {
            let (tag, [no_wait]) = (input.short_text()?, input.bits()?);
            Method::Cancel { tag, no_wait }
        }
        (60, 70) => {
            let (queue, [no_ack]) = (subject(input)?, input.bits()?);
            Method::Get { queue, no_ack }
        }
        (60, 100 | 110) => {
            input.bits().map(|[requeue]| Method::Recover { requeue, no_wait: id.1 == 100 })?
        }
        (85, 10) => input.bits().map(|[no_wait]| Method::ConfirmSelect { no_wait })?,
        (90, 10) => Method::TxSelect,
        (90, 20) => Method::TxCommit,
        (90, 30) => Method::TxRollback,
        _ => return Err(unknown(id)),
    })
}

fn unknown((class, method): (u16, u16)) -> crate::error::Exception {
    Code::CommandInvalid.because(format!("a client cannot send the method {class}.{method}"))
}

fn decode_connection<'a>(method: u16, input: &mut Input<'a>) -> Result<Connection<'a>> {
    Ok(match method {
        11 => Connection::StartOk {
            properties: input.table()?,
            mechanism: input.short_text()?,
            response: input.long_bytes()?,
        },
        31 => Connection::TuneOk {
            channel_max: input.short()?,
            frame_max: input.long()?,
            heartbeat_seconds: input.short()?,
        },
        40 => Connection::Open { vhost: input.short_text()? },
        50 => Connection::Close,
        51 => Connection::CloseOk,
        70 => Connection::UpdateSecret,
        _ => return Err(unknown((10, method))),
    })
}
