//! Counts events by their message's key. One whose `id` it has seen before is not counted again.
//! If `TOTALS` names a topic, each new total is emitted there.
//!
//! verdict handler deploy counter counter.wasm --topic events --env TOTALS=totals --allow-emit totals

use std::sync::LazyLock;

use serde::Deserialize;
use verdict::plugin::types::Retry;
use verdict::plugin::{output, state};

wit_bindgen::generate!({ world: "handler", path: "../../../wit" });

static TOTALS: LazyLock<Option<String>> = LazyLock::new(|| std::env::var("TOTALS").ok());

#[derive(Deserialize)]
struct Event {
    id: Option<String>,
}

struct Counter;
export!(Counter);

impl Guest for Counter {
    fn handle(message: Message) -> Verdict {
        let Some(key) = message.key else { return Verdict::Reject("it has no key".into()) };
        match serde_json::from_slice(&message.value).map(|event| count(&key, event)) {
            Ok(Ok(())) => Verdict::Ack,
            Ok(Err(reason)) => Verdict::Nack(Retry { reason, after_ms: None }),
            Err(error) => Verdict::Reject(format!("not an event: {error}")),
        }
    }
}

/// None of this takes effect without the ack, so it needs no undoing when a later step fails.
fn count(key: &[u8], event: Event) -> Result<(), String> {
    if let Some(id) = event.id {
        let seen = format!("seen/{id}");
        if state::get(seen.as_bytes()).is_some() {
            return Ok(());
        }
        state::set(seen.as_bytes(), b"")?;
    }
    let place = [b"count/", key].concat();
    let before = state::get(&place).and_then(|text| str::from_utf8(&text).ok()?.parse().ok());
    let total = (before.unwrap_or(0_u64) + 1).to_string();
    state::set(&place, total.as_bytes())?;
    TOTALS.as_ref().map_or(Ok(()), |topic| output::emit(topic, Some(key), total.as_bytes(), &[]))
}
