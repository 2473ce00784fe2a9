//! Finds a message's key in one field of its JSON, without building the rest.

use std::borrow::Cow;
use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use crate::error::{ApiError, Result};

/// Text, borrowed unless it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// What a JSON value stands for as bytes: a string's text, and anything else as it is written.
pub fn text_of(value: &RawValue) -> Result<Option<Cow<'_, str>>, serde_json::Error> {
    Ok(match value.get() {
        "null" => None,
        string if string.starts_with('"') => Some(serde_json::from_str::<Text<'_>>(string)?.0),
        other => Some(other.into()),
    })
}

/// `field` is a name, or a path of names such as `customer.id`.
pub fn key_of<'a>(line: &'a [u8], field: &str) -> Result<Cow<'a, str>> {
    let not_json = |error| {
        // The parser counts lines from its own start, which would contradict the real number.
        let error = format!("{error}").replace(" at line 1 column", " at column");
        ApiError::invalid(format!("it is not a JSON object, so it has no field {field:?}: {error}"))
    };
    let value = find(line, field).map_err(not_json)?;
    let value = value.ok_or_else(|| ApiError::invalid(format!("it has no field {field:?}")))?;
    let text = text_of(value).map_err(not_json)?;
    text.ok_or_else(|| ApiError::invalid(format!("its field {field:?} is null")))
}

fn find<'a>(json: &'a [u8], path: &str) -> Result<Option<&'a RawValue>, serde_json::Error> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    let found = parser.deserialize_map(Finder { path })?;
    parser.end()?;
    Ok(found)
}

struct Finder<'p> {
    path: &'p str,
}

impl<'de> Visitor<'de> for Finder<'_> {
    type Value = Option<&'de RawValue>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut found = None;
        while let Some(Text(name)) = object.next_key()? {
            let rest = self.path.strip_prefix(&*name);
            if rest == Some("") {
                found = Some(object.next_value()?);
            } else if let Some(path) = rest.and_then(|rest| rest.strip_prefix('.')) {
                let inner: &RawValue = object.next_value()?;
                found = found.or(find(inner.get().as_bytes(), path).unwrap_or(None));
            } else {
                object.next_value::<IgnoredAny>()?;
            }
        }
        Ok(found)
    }
}
