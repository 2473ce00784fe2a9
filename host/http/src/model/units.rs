//! Durations, sizes and positions, written the same way in JSON, in queries and on the command line.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::ToSchema;
use verdict_node::Position;
use verdict_node::rules::Timestamp;

/// A plain number, or text such as `30s`, `16MiB`, or `none` to lift a limit.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a number, or text such as \"30s\" or \"16MiB\"")]
pub enum Amount {
    Number(u64),
    Fraction(f64),
    Text(String),
}

fn parse<'de, T: FromStr<Err: fmt::Display>, D: Deserializer<'de>>(
    input: D,
) -> Result<T, D::Error> {
    let text = match Amount::deserialize(input)? {
        Amount::Number(number) => number.to_string(),
        Amount::Fraction(number) => number.to_string(),
        Amount::Text(text) => text,
    };
    text.parse().map_err(|error| serde::de::Error::custom(format!("{text:?}: {error}")))
}

/// A duration such as `500ms` or `1h 30m`.
#[derive(Clone, Copy, Debug)]
pub struct Span(pub Duration);

/// A number of bytes, such as `4096` or `16MiB`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Size(pub u64);

/// So many a second, which may be a fraction.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rate(pub f64);

/// A value, or `none`.
#[derive(Clone, Copy, Debug)]
pub struct Limit<T>(pub Option<T>);

/// `earliest`, `latest`, an RFC 3339 time, a duration before now, or `group:NAME`.
#[derive(Clone, Debug, Default)]
pub struct Start(pub Position);

impl FromStr for Span {
    type Err = humantime::DurationError;

    fn from_str(text: &str) -> Result<Span, Self::Err> {
        humantime::parse_duration(text).map(Span)
    }
}

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Size, Self::Err> {
        let size = text.parse::<ByteSize>().map_err(|_| "expected a size such as 4096 or 16MiB")?;
        Ok(Size(size.as_u64()))
    }
}

impl FromStr for Rate {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Rate, Self::Err> {
        let rate = text.trim_end_matches("/s").parse().ok().filter(|rate: &f64| rate.is_finite());
        rate.map(Rate).ok_or("expected calls a second, such as 100 or 0.5")
    }
}

impl<T: FromStr> FromStr for Limit<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Limit<T>, T::Err> {
        if text == "none" { Ok(Limit(None)) } else { text.parse().map(|value| Limit(Some(value))) }
    }
}

impl FromStr for Start {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Start, Self::Err> {
        let expected = "expected earliest, latest, a time such as 2027-01-31T08:00:00Z, \
                        how long ago, such as 15m, or group:NAME";
        if let Some(group) = text.strip_prefix("group:") {
            return Ok(Start(Position::Group(group.into())));
        }
        let time = match (text, humantime::parse_duration(text.trim_end_matches(" ago"))) {
            ("earliest", _) => return Ok(Start(Position::Earliest)),
            ("latest", _) => return Ok(Start(Position::Latest)),
            // Someone who writes 0 means offset 0, not this moment.
            (_, Ok(ago)) if !ago.is_zero() => {
                SystemTime::now().checked_sub(ago).unwrap_or(UNIX_EPOCH)
            }
            _ => text
                .parse::<jiff::Timestamp>()
                .ok()
                .and_then(|t| t.try_into().ok())
                .ok_or(expected)?,
        };
        let since_epoch = time.duration_since(UNIX_EPOCH).unwrap_or_default();
        Ok(Start(Position::Time(Timestamp(0) + since_epoch)))
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_str(&humantime::format_duration(self.0))
    }
}

impl<T: Serialize> Serialize for Limit<T> {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(value) => value.serialize(output),
            None => output.serialize_str("none"),
        }
    }
}

impl Serialize for Start {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Position::Earliest => output.serialize_str("earliest"),
            Position::Latest => output.serialize_str("latest"),
            Position::Time(time) => output.serialize_str(&rfc3339(*time)),
            Position::Group(group) => output.collect_str(&format_args!("group:{group}")),
        }
    }
}

macro_rules! deserialize_by_parsing {
    ($($name:ty),*) => {$(
        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                parse(input)
            }
        }
    )*};
}
deserialize_by_parsing!(
    Span,
    Size,
    Start,
    Limit<Rate>,
    Limit<Span>,
    Limit<Size>,
    Limit<u32>,
    Limit<u64>
);

pub(crate) fn rfc3339(time: Timestamp) -> String {
    let time = i64::try_from(time.0).ok().and_then(|ms| jiff::Timestamp::from_millisecond(ms).ok());
    format!("{:.3}", time.unwrap_or(jiff::Timestamp::MAX))
}

/// Overwrites a setting if a request names it.
pub(crate) fn set<T>(setting: &mut T, wanted: Option<T>) {
    if let Some(wanted) = wanted {
        *setting = wanted;
    }
}

impl Limit<Span> {
    pub fn duration(self) -> Option<Duration> {
        self.0.map(|span| span.0)
    }

    pub(crate) fn of(duration: Option<Duration>) -> Option<Self> {
        Some(Limit(duration.map(Span)))
    }
}
