//! What handlers store.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::{IntoParams, ToSchema};
use verdict_node::StateSize;
use verdict_node::rules::StateEntry;

use super::{insert_bytes, rfc3339};

#[derive(Serialize, Deserialize, ToSchema)]
pub struct StateSizeView {
    pub topic: String,
    pub partition: u32,
    /// These include entries that have expired and are yet to be removed.
    pub entries: u64,
    pub bytes: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct StateQuery {
    /// Only the entry with this key.
    pub key_base64: Option<String>,
    /// The `next` of the page before.
    #[serde(default)]
    pub from: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct StatePage {
    /// In no useful order. Each has `topic`, `partition`, `written`, `key` or `key_base64`, and
    /// `value` or `value_base64`.
    pub entries: Vec<Value>,
    /// Missing on the last page.
    pub next: Option<String>,
}

impl From<StateSize> for StateSizeView {
    fn from(StateSize { partition, topic, entries, bytes }: StateSize) -> StateSizeView {
        StateSizeView { topic: topic.to_string(), partition: partition.index, entries, bytes }
    }
}

impl StatePage {
    pub(crate) fn of(
        topic: &str,
        partition: u32,
        entries: &[StateEntry],
        next: Option<u64>,
    ) -> StatePage {
        let view = |entry: &StateEntry| {
            let (mut view, (key, value)) =
                (json!({ "topic": topic, "partition": partition }), entry.key_and_value());
            insert_bytes(&mut view, "key", Some(key));
            insert_bytes(&mut view, "value", Some(value));
            view["written"] = rfc3339(entry.written()).into();
            view
        };
        StatePage {
            entries: entries.iter().map(view).collect(),
            next: next.map(|next| next.to_string()),
        }
    }
}
