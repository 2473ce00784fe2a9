//! A message's properties, and how they look to readers that know only text headers.

use std::borrow::Cow;
use std::time::Duration;

use bytes::BufMut;

use super::{Input, Output, Syntax, Table, Value};

#[derive(Clone, Copy, PartialEq)]
enum Shape {
    Text,
    Octet,
    Timestamp,
    Table,
}

/// In wire order, each under the name of its text header.
const FIELDS: [(&str, Shape); 14] = [
    ("amqp.content-type", Shape::Text),
    ("amqp.content-encoding", Shape::Text),
    ("", Shape::Table),
    ("amqp.delivery-mode", Shape::Octet),
    ("amqp.priority", Shape::Octet),
    ("amqp.correlation-id", Shape::Text),
    ("amqp.reply-to", Shape::Text),
    ("amqp.expiration", Shape::Text),
    ("amqp.message-id", Shape::Text),
    ("amqp.timestamp", Shape::Timestamp),
    ("amqp.type", Shape::Text),
    ("amqp.user-id", Shape::Text),
    ("amqp.app-id", Shape::Text),
    ("amqp.cluster-id", Shape::Text),
];
const HEADERS: usize = 2;
const PRIORITY: usize = 4;
const REPLY_TO: usize = 6;
const EXPIRATION: usize = 7;
const USER_ID: usize = 11;

/// The longest TTL that RabbitMQ takes: ten years.
pub(crate) const MAX_TTL_MS: u64 = 315_360_000_000;

#[derive(Clone, Default)]
pub struct Properties<'a> {
    /// Each plain field's bytes, without a length. The one for the headers is unused.
    fields: [Option<Cow<'a, [u8]>>; 14],
    pub headers: Option<Table>,
}

fn flag(field: usize) -> u16 {
    0x8000 >> field
}

impl<'a> Properties<'a> {
    /// From a content header's flags on.
    pub fn decode(bytes: &'a [u8]) -> Result<Properties<'a>, Syntax> {
        let (mut input, mut properties) = (Input(bytes), Properties::default());
        let flags = input.short()?;
        for (at, (_, shape)) in FIELDS.iter().enumerate().filter(|(at, _)| flags & flag(*at) != 0) {
            let bytes = match shape {
                Shape::Text => Some(input.short_bytes()?),
                Shape::Octet => input.0.split_off(..1),
                Shape::Timestamp => input.0.split_off(..8),
                Shape::Table => {
                    properties.headers = Some(input.table()?);
                    continue;
                }
            };
            properties.fields[at] = Some(bytes.ok_or(Syntax("a property is cut short"))?.into());
        }
        if flags & 3 != 0 || !input.0.is_empty() {
            return Err(Syntax("there are more properties than the class has"));
        }
        Ok(properties)
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let present =
            |&at: &usize| self.fields[at].is_some() || (at == HEADERS && self.headers.is_some());
        out.put_u16((0..FIELDS.len()).filter(present).map(flag).sum());
        for (field, (_, shape)) in self.fields.iter().zip(FIELDS) {
            match (shape, field, &self.headers) {
                (Shape::Table, _, Some(headers)) => out.put_table(headers),
                (Shape::Text, Some(text), _) => out.put_short_bytes(text),
                (_, Some(bytes), _) => out.extend_from_slice(bytes),
                (_, None, _) => {}
            }
        }
    }

    pub fn header(&self, name: &str) -> Option<&Value> {
        self.headers.as_ref()?.get(name)
    }

    pub fn priority(&self) -> u8 {
        self.fields[PRIORITY].as_ref().map_or(0, |octet| octet[0])
    }

    pub fn user_id(&self) -> Option<&[u8]> {
        self.fields[USER_ID].as_deref()
    }

    pub fn reply_to(&self) -> Option<&[u8]> {
        self.fields[REPLY_TO].as_deref()
    }

    pub fn set_reply_to(&mut self, address: &str) {
        self.fields[REPLY_TO] = Some(address.as_bytes().to_vec().into());
    }

    /// The message's own TTL. If that is not a number of milliseconds, the error is what it is.
    pub fn expiration(&self) -> Result<Option<Duration>, String> {
        let Some(text) = self.fields[EXPIRATION].as_deref().map(String::from_utf8_lossy) else {
            return Ok(None);
        };
        let ms = text.parse().ok().filter(|&ms| ms <= MAX_TTL_MS);
        ms.map(|ms| Some(Duration::from_millis(ms))).ok_or_else(|| text.into())
    }

    pub(super) fn take_expiration(&mut self) -> Option<Vec<u8>> {
        self.fields[EXPIRATION].take().map(Cow::into_owned)
    }

    /// Its headers as text, then its properties as `amqp.<property>`.
    pub fn text_headers(&self) -> impl Iterator<Item = (&str, Option<Cow<'_, [u8]>>)> {
        let headers = self.headers.iter().flat_map(|table| &table.0).map(|(name, value)| {
            let text = match value {
                Value::Void => None,
                Value::Text(bytes) | Value::Bytes(bytes) => Some(bytes.into()),
                other => Some(other.to_string().into_bytes().into()),
            };
            (name.as_str(), text)
        });
        let properties = self.fields.iter().zip(FIELDS).filter_map(|(field, (name, shape))| {
            let text = match (shape, field.as_deref()?) {
                (Shape::Text, text) => text.into(),
                (_, &[digit @ 0..10]) => b"0123456789"[usize::from(digit)..][..1].into(),
                (_, bytes) => {
                    let number =
                        bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
                    number.to_string().into_bytes().into()
                }
            };
            Some((name, Some(text)))
        });
        headers.chain(properties)
    }

    /// The reverse, for a message that was not published over AMQP. It is persistent unless it says
    /// otherwise, and a header that is no valid property stays a header.
    pub fn from_text_headers(headers: impl Iterator<Item = (&'a str, Option<&'a [u8]>)>) -> Self {
        let mut properties = Properties::default();
        properties.fields[HEADERS + 1] = Some([2][..].into());
        for (name, value) in headers {
            let property = FIELDS.iter().position(|(field, _)| *field == name).and_then(|at| {
                let number = || str::from_utf8(value?).ok()?.parse::<u64>().ok();
                let bytes = match FIELDS[at].1 {
                    Shape::Text => value.filter(|text| text.len() <= 255)?.into(),
                    Shape::Octet => vec![number()?.try_into().ok()?].into(),
                    Shape::Timestamp => number()?.to_be_bytes().to_vec().into(),
                    Shape::Table => return None,
                };
                Some((at, bytes))
            });
            match property {
                Some((at, bytes)) => properties.fields[at] = Some(bytes),
                None => {
                    let value = value.map_or(Value::Void, |text| Value::Text(text.into()));
                    properties.headers.get_or_insert_default().0.push((name.into(), value));
                }
            }
        }
        properties
    }
}
