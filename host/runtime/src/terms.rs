//! What one version of a handler may do, and what of it must not be shown.

use std::borrow::Cow;
use std::time::Duration;

use itertools::Itertools;
use verdict_node::rules::{Deployment, Grants};

/// Anything shorter is too likely to turn up by chance, as `1` and `true` would.
const MIN_SECRET_BYTES: usize = 8;

/// By default, it may do nothing.
#[derive(Default)]
pub struct Terms {
    pub grants: Grants,
    pub max_message_bytes: u64,
    pub state_bytes: u64,
    pub state_ttl: Option<Duration>,
    /// Values of its environment, as they are and as they are quoted, longest first, and what stands for each.
    secrets: Vec<(String, String)>,
}

impl Terms {
    pub fn of(deployment: &Deployment, max_message_bytes: u64) -> Terms {
        let secrets =
            deployment.env.iter().map(|(name, value)| (value.trim(), format!("${{{name}}}")));
        let secrets = secrets.filter(|(value, _)| value.len() >= MIN_SECRET_BYTES).flat_map(
            |(value, name)| {
                let quoted = format!("{value:?}");
                [(value.to_owned(), name.clone()), (quoted[1..quoted.len() - 1].to_owned(), name)]
            },
        );
        Terms {
            grants: deployment.grants.clone(),
            max_message_bytes,
            state_bytes: deployment.state_bytes,
            state_ttl: deployment.state_ttl,
            secrets: secrets.dedup().sorted_by_key(|(value, _)| value.len()).rev().collect(),
        }
    }

    /// Text from the guest, with each value of its environment replaced by `${NAME}`.
    pub fn mask<'a>(&self, text: impl Into<Cow<'a, str>>) -> Cow<'a, str> {
        self.secrets.iter().fold(text.into(), |text, (value, name)| match text.contains(value) {
            true => text.replace(value, name).into(),
            false => text,
        })
    }
}
