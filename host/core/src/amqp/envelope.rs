//! What AMQP knows of a message besides its body, kept exactly in one reserved record header.

use std::time::Duration;

use bytes::BufMut;

use super::{Input, Output, Syntax};

/// Always a record's first header, and shown to no reader.
pub const ENVELOPE_HEADER: &str = "verdict.amqp";
const VERSION: u8 = 1;

#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    pub exchange: &'a str,
    pub routing_key: &'a str,
    /// Copied out of the properties, since every delivery checks it.
    pub expiration: Option<Duration>,
    /// The broker has dead-lettered it, so its `x-death` header is the broker's own.
    pub died: bool,
    /// As on the wire, from the flags on.
    pub properties: &'a [u8],
}

impl<'a> Envelope<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend([VERSION, u8::from(self.expiration.is_some()) | u8::from(self.died) << 1]);
        if let Some(ttl) = self.expiration {
            out.put_u64(ttl.as_millis() as u64);
        }
        out.put_short_text(self.exchange);
        out.put_short_text(self.routing_key);
        out.extend_from_slice(self.properties);
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Envelope<'a>, Syntax> {
        let mut input = Input(bytes);
        if input.octet()? != VERSION {
            return Err(Syntax("an envelope is of an unknown version"));
        }
        let [expires, died] = input.bits()?;
        let expiration =
            expires.then(|| input.long_long().map(Duration::from_millis)).transpose()?;
        let (exchange, routing_key) = (input.short_text()?, input.short_text()?);
        Ok(Envelope { exchange, routing_key, expiration, died, properties: input.0 })
    }
}
