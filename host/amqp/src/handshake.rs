//! From the protocol header to an open connection.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::OwnedWriteHalf;
use verdict_node::Broker;
use verdict_node::rules::amqp::{Input, Table, Value};

use crate::error::{Code, Exception};
use crate::frame::{self, Reader};
use crate::method::{self, Connection, Method};
use crate::reply::Reply;

const PROTOCOL: &[u8; 8] = b"AMQP\0\0\x09\x01";
const CHANNEL_MAX: u16 = 2047;
pub const FRAME_MAX: u32 = 128 << 10;
const FRAME_MIN: u32 = 4096;
const HEARTBEAT_SECONDS: u16 = 60;
const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

/// What was agreed.
pub struct Terms {
    pub user: Vec<u8>,
    pub vhost: Arc<str>,
    pub channel_max: u16,
    pub frame_max: usize,
    pub heartbeat: Option<Duration>,
    pub understands_cancel: bool,
    pub understands_blocked: bool,
}

/// `None` means that there is no one left to tell.
type Failure = Option<Exception>;

pub async fn shake(
    reader: &mut Reader,
    writer: &mut OwnedWriteHalf,
    broker: &Broker,
) -> Result<Terms, Failure> {
    while reader.buffer.len() < PROTOCOL.len() {
        reader.fill().await.then_some(()).ok_or(None)?;
    }
    // Programs of 0-9-1's time also announce it as 1.1.0.9, or as its forerunner 0-8.
    if ![PROTOCOL, b"AMQP\x01\x01\0\x09", b"AMQP\x01\x01\x08\0"]
        .iter()
        .any(|p| reader.buffer.starts_with(*p))
    {
        let _ = writer.write_all(PROTOCOL).await;
        return Err(None);
    }
    reader.buffer.advance(PROTOCOL.len());

    let capabilities = Table::from(CAPABILITIES.map(|name| (name, Value::Bool(true))));
    let properties = &Table::from([
        ("product", "Verdict".into()),
        ("version", env!("CARGO_PKG_VERSION").into()),
        ("platform", "Rust".into()),
        ("capabilities", Value::Table(capabilities)),
    ]);
    send(writer, Reply::Start { properties, mechanisms: "PLAIN AMQPLAIN" }).await?;
    let payload = receive(reader, writer).await?;
    let Method::Connection(Connection::StartOk { properties, mechanism, response }) =
        method::decode(&payload)?
    else {
        return Err(out_of_turn("connection.start-ok", &payload));
    };
    let user = log_in(mechanism, response)?;
    let understands = |capability| match properties.get("capabilities") {
        Some(Value::Table(capabilities)) => {
            capabilities.get(capability) == Some(&Value::Bool(true))
        }
        _ => false,
    };

    let offer = Reply::Tune {
        channel_max: CHANNEL_MAX,
        frame_max: FRAME_MAX,
        heartbeat_seconds: HEARTBEAT_SECONDS,
    };
    send(writer, offer).await?;
    let payload = receive(reader, writer).await?;
    let Method::Connection(Connection::TuneOk { channel_max, frame_max, heartbeat_seconds }) =
        method::decode(&payload)?
    else {
        return Err(out_of_turn("connection.tune-ok", &payload));
    };
    // Zero is no limit of the client's own.
    let channel_max = if channel_max == 0 { CHANNEL_MAX } else { channel_max };
    let frame_max = if frame_max == 0 { FRAME_MAX } else { frame_max };
    if channel_max > CHANNEL_MAX || !(FRAME_MIN..=FRAME_MAX).contains(&frame_max) {
        let limits = format!(
            "channel_max can be up to {CHANNEL_MAX}, and frame_max {FRAME_MIN} to {FRAME_MAX}"
        );
        return Err(Some(Code::NotAllowed.because(limits).caused_by(method::id_of(&payload))));
    }
    reader.frame_max = frame_max as usize;

    let payload = receive(reader, writer).await?;
    let Method::Connection(Connection::Open { vhost }) = method::decode(&payload)? else {
        return Err(out_of_turn("connection.open", &payload));
    };
    if broker.catalog(|catalog| catalog.vhost(vhost).map(drop)).is_err() {
        let refusal = Code::NotAllowed.because(format!("vhost {vhost} not found"));
        return Err(Some(refusal.caused_by(method::id_of(&payload))));
    }
    send(writer, Reply::ConnectionOpenOk).await?;
    Ok(Terms {
        user,
        vhost: vhost.into(),
        channel_max,
        frame_max: reader.frame_max,
        heartbeat: (heartbeat_seconds > 0).then(|| Duration::from_secs(heartbeat_seconds.into())),
        understands_cancel: understands("consumer_cancel_notify"),
        understands_blocked: understands("connection.blocked"),
    })
}

pub async fn send(writer: &mut OwnedWriteHalf, reply: Reply<'_>) -> Result<(), Failure> {
    let mut bytes = Vec::new();
    reply.write(0, &mut bytes);
    writer.write_all(&bytes).await.map_err(|_| None)
}

/// The next method's payload.
async fn receive(reader: &mut Reader, writer: &mut OwnedWriteHalf) -> Result<Bytes, Failure> {
    loop {
        let frame = reader.next().await?.ok_or(None)?;
        match (frame.kind, frame.channel) {
            (frame::HEARTBEAT, 0) => {}
            (frame::METHOD, 0) if method::id_of(&frame.payload) == (10, 50) => {
                send(writer, Reply::CloseOk).await?;
                return Err(None);
            }
            (frame::METHOD, 0) => return Ok(frame.payload),
            _ => return Err(Some(Code::ChannelError.because("the connection is not open yet"))),
        }
    }
}

fn out_of_turn(expected: &str, payload: &[u8]) -> Failure {
    Some(
        Code::CommandInvalid
            .because(format!("expected {expected}"))
            .caused_by(method::id_of(payload)),
    )
}

/// The broker has no users and listens only on loopback, so a program may keep the name and password
/// that it has. Only `guest` is known, and needs its own.
fn log_in(mechanism: &str, response: &[u8]) -> Result<Vec<u8>, Exception> {
    let credentials = match mechanism {
        "PLAIN" => {
            let mut parts = response.splitn(3, |&byte| byte == 0).skip(1).map(<[u8]>::to_vec);
            parts.next().zip(parts.next())
        }
        "AMQPLAIN" => {
            let fields = Input(response).fields(0)?;
            let field = |name| Some(fields.get(name)?.as_str()?.into());
            field("LOGIN").zip(field("PASSWORD"))
        }
        _ => {
            return Err(Code::CommandInvalid
                .because(format!("unknown authentication mechanism '{mechanism}'")));
        }
    };
    let (user, _) = credentials
        .filter(|(user, password)| user != b"guest" || password == b"guest")
        .ok_or_else(|| {
            Code::AccessRefused
                .because(format!("Login was refused using authentication mechanism {mechanism}"))
        })?;
    Ok(user)
}
