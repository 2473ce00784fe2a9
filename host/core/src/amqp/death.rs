//! The `x-death` header: the queues that a message has been dead-lettered from, latest first.

use super::{Properties, Table, Value};
use crate::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

pub struct DeathRecord<'a> {
    pub cause: Cause,
    pub queue: &'a str,
    /// How it had reached that queue.
    pub exchange: &'a str,
    pub routing_keys: &'a [&'a str],
    pub time: Timestamp,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Cause::Rejected => "rejected",
            Cause::Expired => "expired",
            Cause::MaxLength => "maxlen",
            Cause::DeliveryLimit => "delivery_limit",
        }
    }
}

fn text_of<'a>(death: &'a Value, field: &str) -> Option<&'a str> {
    if let Value::Table(death) = death { death.get(field)?.as_str() } else { None }
}

impl Properties<'_> {
    /// For a history that a client published. It would hide a new one, or look like a cycle.
    pub fn forget_deaths(&mut self) {
        if let Some(headers) = &mut self.headers {
            headers.0.retain(|(name, _)| name != "x-death" && !name.starts_with("x-first-death-"));
        }
    }

    /// Also clears the message's own TTL, or it would expire again wherever it went.
    pub fn record_death(&mut self, record: &DeathRecord<'_>) {
        let DeathRecord { cause, queue, exchange, routing_keys, time } = *record;
        let expiration = self.take_expiration();
        let headers = self.headers.get_or_insert_default();
        let mut deaths = match headers.remove("x-death") {
            Some(Value::Array(deaths)) => deaths,
            _ => Vec::new(),
        };
        let same = |death: &mut Value| {
            text_of(death, "queue") == Some(queue) && text_of(death, "reason") == Some(cause.name())
        };
        let mut death = match deaths.extract_if(.., same).last() {
            Some(Value::Table(earlier)) => earlier,
            _ => Table::from([
                ("reason", cause.name().into()),
                ("queue", queue.into()),
                ("time", Value::Timestamp(time.0 / 1000)),
                ("exchange", exchange.into()),
                (
                    "routing-keys",
                    Value::Array(routing_keys.iter().map(|&key| key.into()).collect()),
                ),
            ]),
        };
        let count = death.get("count").and_then(Value::as_integer).unwrap_or(0);
        death.set("count", Value::long(count.saturating_add(1)));
        if let Some(expiration) = expiration {
            death.set("original-expiration", Value::Text(expiration));
        }
        deaths.insert(0, Value::Table(death));
        headers.set("x-death", Value::Array(deaths));

        for (field, text) in [("reason", cause.name()), ("queue", queue), ("exchange", exchange)] {
            let first = format!("x-first-death-{field}");
            if headers.get(&first).is_none() {
                headers.set(&first, text);
            }
            headers.set(&format!("x-last-death-{field}"), text);
        }
    }

    /// Whether going to this queue would close a loop in which no consumer has rejected it.
    pub fn would_cycle(&self, queue: &str) -> bool {
        let Some(Value::Array(deaths)) = self.header("x-death") else { return false };
        let unattended = |death: &&Value| text_of(death, "reason") != Some(Cause::Rejected.name());
        deaths.iter().take_while(unattended).any(|death| text_of(death, "queue") == Some(queue))
    }
}
