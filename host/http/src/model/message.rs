//! Messages on their way in and out.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};
use verdict_node::{Header, Message, NewMessage};

use super::{Amount, Size, Span};
use crate::error::{ApiError, Result};
use crate::extract;
use crate::key_field::{key_of, text_of};
use crate::lines::Lines;

const MAX_KEY_FIELD_BYTES: usize = 255;

/// The longest line or body that can hold one message, with room for base64 or escapes.
pub fn longest_line(max_message_bytes: u64) -> u64 {
    2 * max_message_bytes + (64 << 10)
}

/// Tells a field that is `null` from one that is missing.
fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(input).map(Some)
}

/// A message to publish. It needs `value` or `value_base64`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct MessageInput<'a> {
    /// By default, its key's partition; keyless messages take turns.
    pub partition: Option<u32>,
    #[serde(borrow)]
    #[schema(value_type = Option<String>)]
    pub key: Option<&'a RawValue>,
    pub key_base64: Option<String>,
    /// A string stands for its text, `null` for a tombstone, and other JSON for itself.
    #[serde(borrow, default, deserialize_with = "present")]
    #[schema(value_type = Option<serde_json::Value>)]
    pub value: Option<&'a RawValue>,
    pub value_base64: Option<String>,
    #[serde(default)]
    pub headers: Vec<HeaderBody<'a>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct HeaderBody<'a> {
    pub name: Cow<'a, str>,
    /// Missing if it is not UTF-8.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub value: Option<Option<Cow<'a, str>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_base64: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct MessageView<'a> {
    pub topic: Cow<'a, str>,
    pub partition: u32,
    pub offset: u64,
    /// Milliseconds since the Unix epoch.
    pub timestamp_ms: i64,
    /// Missing if it is not UTF-8, and `null` if there is none.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub key: Option<Option<Cow<'a, str>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_base64: Option<String>,
    /// Missing if it is not UTF-8, and `null` for a tombstone.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub value: Option<Option<Cow<'a, str>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_base64: Option<String>,
    pub headers: Vec<HeaderBody<'a>>,
    /// If it is leased: names this delivery when it is acked, nacked or rejected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub receipt: Option<String>,
    /// If it is leased: 1 on the first delivery.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    /// If it is dead: its offset in the dead-letter topic.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    /// If it is dead: why its last attempt failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Cow<'a, str>>,
    /// If it is dead: how often it was delivered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempts: Option<u32>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Published {
    pub partition: u32,
    pub offset: u64,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LineFormat {
    /// Each line is a message's value
    #[default]
    Values,
    /// Each line is a JSON object with `value`, and perhaps `key`, `headers` and `partition`
    Messages,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct LinesQuery {
    #[serde(default)]
    #[param(inline)]
    pub format: LineFormat,
    /// The field of each line's JSON that is its key, such as `id` or `customer.id`.
    pub key_field: Option<String>,
    /// The partition for every line that does not name its own.
    pub partition: Option<u32>,
    /// The number of the body's first line, for errors about a file that is sent in parts.
    pub first_line: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PublishedLines {
    /// All of them are durable.
    pub published: u64,
    /// The number that a further line would have.
    pub next_line: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct FetchQuery {
    /// Where to start. If retention has passed it, the oldest message left.
    #[serde(default)]
    pub offset: u64,
    /// Only whole messages are returned, and always at least one. 1MiB by default.
    #[param(value_type = Option<Amount>)]
    pub max_bytes: Option<Size>,
    /// How long to wait if there is no message yet.
    #[param(value_type = Option<String>)]
    pub wait: Option<Span>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Page<'a> {
    pub messages: Vec<MessageView<'a>>,
    /// Where to go on from.
    pub next_offset: u64,
    /// The offset that the partition's next message will get.
    pub end_offset: u64,
}

fn bytes_of<'a>(
    field: &str,
    text: Option<Cow<'a, str>>,
    base64: Option<&str>,
) -> Result<Option<Cow<'a, [u8]>>> {
    match (text, base64) {
        (None, None) => Ok(None),
        (Some(Cow::Borrowed(text)), None) => Ok(Some(text.as_bytes().into())),
        (Some(Cow::Owned(text)), None) => Ok(Some(text.into_bytes().into())),
        (None, Some(base64)) => Ok(Some(decode_base64(field, base64)?.into())),
        (Some(_), Some(_)) => {
            Err(ApiError::invalid(format!("give {field} or {field}_base64, not both")))
        }
    }
}

pub(crate) fn decode_base64(field: &str, base64: &str) -> Result<Vec<u8>> {
    let bytes = BASE64_STANDARD.decode(base64);
    bytes.map_err(|error| ApiError::invalid(format!("{field}_base64 is not base64: {error}")))
}

impl LineFormat {
    pub(crate) fn check(self, key_field: Option<&str>) -> Result<()> {
        match key_field {
            Some(_) if self == LineFormat::Messages => {
                Err(ApiError::invalid("a key field is only for lines that are values"))
            }
            Some(field) if field.len() > MAX_KEY_FIELD_BYTES => {
                Err(ApiError::invalid("a key field can have at most 255 bytes"))
            }
            _ => Ok(()),
        }
    }

    /// Lends the message that a line stands for to `publish`.
    #[inline]
    pub(crate) fn read(
        self,
        line: &[u8],
        key_field: Option<&str>,
        publish: impl FnOnce(NewMessage<'_>) -> Result<()>,
    ) -> Result<()> {
        if self == LineFormat::Messages {
            return extract::parse::<MessageInput<'_>>(line)?.with(publish);
        }
        let key = key_field.map(|field| key_of(line, field)).transpose()?;
        let key = key.as_deref().map(str::as_bytes);
        publish(NewMessage { key, value: Some(line), ..NewMessage::default() })
    }
}

/// Reads a whole file as publishing would, and shows `each` every message with its line's number.
pub fn each_message(
    file: &[u8],
    format: LineFormat,
    key_field: Option<&str>,
    mut each: impl FnMut(u64, NewMessage<'_>),
) -> Result<(), String> {
    format.check(key_field).map_err(|error| error.failure.error)?;
    let mut lines = Lines::new(1, usize::MAX);
    let mut read = |number, line: &[u8]| {
        format.read(line, key_field, |message| {
            each(number, message);
            Ok(())
        })
    };
    let read = lines.feed(file, &mut read).and_then(|()| lines.finish(&mut read));
    read.map_err(|error| format!("line {}: {}", lines.number, error.failure.error))
}

impl MessageInput<'_> {
    /// Decodes the message, and lends it to `publish`.
    pub(crate) fn with<T>(&self, publish: impl FnOnce(NewMessage<'_>) -> Result<T>) -> Result<T> {
        if self.value.is_none() && self.value_base64.is_none() {
            return Err(ApiError::invalid("a message needs value or value_base64"));
        }
        let text = |raw| Option::map_or(raw, Ok(None), text_of).map_err(ApiError::invalid);
        let key = bytes_of("key", text(self.key)?, self.key_base64.as_deref())?;
        let value = bytes_of("value", text(self.value)?, self.value_base64.as_deref())?;
        let header_values = self.headers.iter().map(|header| {
            bytes_of("value", header.value.clone().flatten(), header.value_base64.as_deref())
        });
        let header_values = header_values.collect::<Result<Vec<_>>>()?;
        let headers = self.headers.iter().zip(&header_values);
        let headers: Vec<_> =
            headers.map(|(h, v)| Header { name: &h.name, value: v.as_deref() }).collect();
        let (key, value) = (key.as_deref(), value.as_deref());
        publish(NewMessage { partition: self.partition, key, value, headers: &headers })
    }
}

/// The two JSON fields for some bytes: text where they are UTF-8, and base64 where not.
fn text_or_base64(bytes: Option<&[u8]>) -> (Option<Option<Cow<'_, str>>>, Option<String>) {
    match bytes.map(str::from_utf8).transpose() {
        Ok(text) => (Some(text.map(Cow::Borrowed)), None),
        Err(_) => (None, bytes.map(|bytes| BASE64_STANDARD.encode(bytes))),
    }
}

/// Puts those in a JSON object, as `field` or `<field>_base64`.
pub fn insert_bytes(object: &mut serde_json::Value, field: &str, bytes: Option<&[u8]>) {
    match text_or_base64(bytes) {
        (_, Some(base64)) => object[format!("{field}_base64")] = base64.into(),
        (text, None) => object[field] = text.flatten().into(),
    }
}

impl<'a> From<Message<'a>> for MessageView<'a> {
    fn from(message: Message<'a>) -> MessageView<'a> {
        let (key, key_base64) = text_or_base64(message.key);
        let (value, value_base64) = text_or_base64(message.value);
        let headers = message.headers.iter().map(|header| {
            let (value, value_base64) = text_or_base64(header.value);
            HeaderBody { name: header.name.into(), value, value_base64 }
        });
        MessageView {
            topic: message.topic.into(),
            partition: message.partition,
            offset: message.offset,
            timestamp_ms: message.timestamp_ms,
            key,
            key_base64,
            value,
            value_base64,
            headers: headers.collect(),
            receipt: None,
            attempt: None,
            id: message.death.map(|_| message.place),
            reason: message.death.map(|death| death.reason.into()),
            attempts: message.death.map(|death| death.attempts),
        }
    }
}
