//! `basic.publish`: putting a message together from its frames, routing it, and answering for it.

use bytes::{Buf, Bytes, BytesMut};
use verdict_node::rules::amqp::{Input, Properties, Value};
use verdict_node::{Routed, Routing};

use crate::channel::{Channel, Mode};
use crate::error::{Code, Result};
use crate::frame::{self, Frame};
use crate::method::{self, Method, Publish};
use crate::reply::{Origin, Reply};
use crate::session::Session;
use verdict_node::{REPLY_QUEUE, is_reply_address};

/// A connection commits when its input runs dry, or it has published this much.
const FLUSH_BYTES: u64 = 1 << 20;

/// A publish, as its frames' payloads.
pub struct Content {
    method: Bytes,
    /// The size of the body, and the properties.
    header: Option<(usize, Bytes)>,
    body: Bytes,
    /// The start of a body that takes several frames.
    partial: BytesMut,
}

impl Content {
    pub fn size(&self) -> usize {
        self.method.len()
            + self.header.as_ref().map_or(0, |(_, properties)| properties.len())
            + self.body.len()
    }

    /// The same, without holding on to the buffers that it was read into.
    pub fn detached(self) -> Content {
        let copy = |bytes: &Bytes| Bytes::copy_from_slice(bytes);
        let header = self.header.as_ref().map(|(size, properties)| (*size, copy(properties)));
        Content {
            method: copy(&self.method),
            header,
            body: copy(&self.body),
            partial: BytesMut::new(),
        }
    }
}

fn read_header(mut payload: Bytes, limit: u64) -> Result<(usize, Bytes)> {
    let mut input = Input(&payload);
    let (class, _weight, size) = (input.short()?, input.short()?, input.long_long()?);
    if class != frame::BASIC_CLASS {
        return Err(
            Code::UnexpectedFrame.because(format!("expected content of class 60, not {class}"))
        );
    }
    if size > limit {
        let why = format!("message size {size} is larger than configured max size {limit}");
        return Err(Code::PreconditionFailed.because(why));
    }
    payload.advance(payload.len() - input.0.len());
    Ok((size as usize, payload))
}

impl Channel {
    pub fn select_confirms(&mut self) -> Result<()> {
        match self.mode {
            Mode::Plain => self.mode = Mode::Confirming(0),
            Mode::Confirming(_) => {}
            Mode::Transactional(_) => {
                return Err(
                    Code::PreconditionFailed.because("cannot switch from tx to confirm mode")
                );
            }
        }
        Ok(())
    }

    pub fn begin_publish(&mut self, publish: Publish<'_>, payload: &Bytes) -> Result<()> {
        if publish.immediate {
            return Err(Code::NotImplemented.because("immediate=true"));
        }
        self.content = Some(Content {
            method: payload.clone(),
            header: None,
            body: Bytes::new(),
            partial: BytesMut::new(),
        });
        Ok(())
    }

    pub async fn receive_content(&mut self, session: &mut Session, frame: Frame) -> Result<()> {
        let unexpected = |wanted| {
            Err(Code::UnexpectedFrame
                .because(format!("expected {wanted}, not a frame of type {}", frame.kind)))
        };
        let Some(content) = &mut self.content else { return unexpected("a method") };
        let size = match (&content.header, frame.kind) {
            (None, frame::HEADER) => {
                content
                    .header
                    .insert(read_header(frame.payload, session.broker.config().max_message_bytes)?)
                    .0
            }
            (&Some((size, _)), frame::BODY)
                if content.partial.len() + frame.payload.len() > size =>
            {
                return Err(Code::FrameError.because("a body is longer than its header says"));
            }
            (&Some((size, _)), frame::BODY) if frame.payload.len() == size => {
                content.body = frame.payload;
                size
            }
            (&Some((size, _)), frame::BODY) => {
                content.partial.extend_from_slice(&frame.payload);
                if content.partial.len() == size {
                    content.body = std::mem::take(&mut content.partial).freeze();
                }
                size
            }
            (None, _) => return unexpected("a content header"),
            (Some(_), _) => return unexpected("a content body"),
        };
        let Some(content) = self.content.take_if(|content| content.body.len() == size) else {
            return Ok(());
        };

        if let Mode::Transactional(_) = self.mode {
            let exchange = self.check(session, &content)?.0.exchange;
            let vhost = &session.terms.vhost;
            session.broker.catalog(|catalog| catalog.check_publishable(vhost, exchange))?;
            return self.defer(content);
        }
        let routing = self.publish(session, &content).await?;
        if let Mode::Confirming(tag) = &mut self.mode {
            *tag += 1;
            session.confirm_later(self.shared.channel, *tag, routing != Routing::Refused);
        }
        if session.router.buffered_bytes() >= FLUSH_BYTES {
            Box::pin(session.flush()).await?;
        }
        Ok(())
    }

    /// Decodes a message, and refuses properties that make no sense.
    fn check<'a>(
        &self,
        session: &Session,
        content: &'a Content,
    ) -> Result<(Publish<'a>, Properties<'a>)> {
        let (Method::Publish(publish), Some((_, header))) =
            (method::decode(&content.method)?, &content.header)
        else {
            unreachable!("content starts with a publish, and is whole");
        };
        let mut properties = Properties::decode(header)?;
        let refuse = |why: String| Err(Code::PreconditionFailed.because(why));
        if let Err(text) = properties.expiration() {
            return refuse(format!("invalid expiration '{text}'"));
        }
        if let Some(claimed) = properties.user_id().filter(|claimed| *claimed != session.terms.user)
        {
            let [claimed, user] = [claimed, &session.terms.user].map(String::from_utf8_lossy);
            return refuse(format!(
                "user_id property set to '{claimed}' but authenticated user was '{user}'"
            ));
        }
        if let Some(name) = ["CC", "BCC"]
            .iter()
            .find(|name| !matches!(properties.header(name), None | Some(Value::Array(_))))
        {
            return refuse(format!("invalid message: the header {name} must be an array"));
        }
        if properties.reply_to() == Some(REPLY_QUEUE.as_bytes()) {
            let Some(address) = &self.reply_address else {
                return refuse("fast reply consumer does not exist".into());
            };
            properties.set_reply_to(&address.name.local);
        }
        Ok((publish, properties))
    }

    /// Routes a message, and returns it to the client if it is mandatory and goes nowhere.
    pub async fn publish(&self, session: &mut Session, content: &Content) -> Result<Routing> {
        let (Publish { exchange, routing_key, mandatory, .. }, properties) =
            self.check(session, content)?;
        let mut message =
            Routed { exchange, routing_key, properties, body: &content.body, died: false };
        let routing = if exchange.is_empty() && is_reply_address(routing_key) {
            let delivered = session.addresses.deliver(
                &session.terms.vhost,
                &message,
                session.max_unread_bytes(),
            );
            if delivered { Routing::Accepted } else { Routing::Nowhere }
        } else {
            session.router.push(&mut message).await?
        };
        if mandatory && routing == Routing::Nowhere {
            let (channel, outlet) = (self.shared.channel, &self.shared.outlet);
            outlet.write(|parcel| {
                Reply::Return(Origin { exchange, routing_key }).write(channel, &mut parcel.bytes);
                let properties = |out: &mut Vec<u8>| message.properties.encode(out);
                frame::write_content(
                    &mut parcel.bytes,
                    channel,
                    outlet.frame_max,
                    properties,
                    message.body,
                );
            });
        }
        Ok(routing)
    }
}
