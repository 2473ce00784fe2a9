//! Policies: settings that an operator lays over queues and exchanges by the pattern of their names.

use std::sync::OnceLock;

use fancy_regex::{Expr, Regex};
use serde::{Deserialize, Serialize};

use super::queue::{HINTS, SETTINGS};
use super::{QueueSpec, Vhost};
use crate::amqp::Table;
use crate::error::require;
use crate::{Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NamedPolicy {
    pub pattern: String,
    pub applies_to: AppliesTo,
    /// Of the policies that match a name, only the one with the highest priority applies.
    pub priority: i32,
    pub definition: Table,
    #[serde(skip)]
    compiled: OnceLock<Result<Regex>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AppliesTo {
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
}

impl NamedPolicy {
    pub fn new(pattern: String, applies_to: AppliesTo, priority: i32, definition: Table) -> Self {
        NamedPolicy { pattern, applies_to, priority, definition, compiled: OnceLock::new() }
    }

    pub fn can_set(key: &str) -> bool {
        SETTINGS.contains(&key) || HINTS.contains(&key) || key == "alternate-exchange"
    }

    fn regex(&self) -> Result<&Regex> {
        let compiled = self.compiled.get_or_init(|| {
            let text = &self.pattern;
            // The library writes each call out in place, so a few of them can take all memory.
            let calls = Expr::parse_tree(text).is_ok_and(|tree| tree.contains_subroutines);
            require!(!calls, "the pattern {text:?} calls its own groups, which is not supported");
            Regex::new(text)
                .map_err(|why| Error::Invalid(format!("the pattern {text:?} is not valid: {why}")))
        });
        compiled.as_ref().map_err(Error::clone)
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.regex()?;
        for (key, value) in &self.definition.0 {
            require!(NamedPolicy::can_set(key), "the policy setting '{key}' is not supported");
            require!(
                key != "alternate-exchange" || value.as_str().is_some(),
                "'{key}' must be text"
            );
        }
        QueueSpec::default().rules(&self.definition).map(drop)
    }
}

impl Vhost {
    /// The policy for an exchange, or for a queue of the given kind, and its name.
    pub(crate) fn policy_for(
        &self,
        name: &str,
        queue_kind: Option<&str>,
    ) -> Option<(&String, &NamedPolicy)> {
        let applies = |(_, policy): &(&String, &NamedPolicy)| {
            let fits = match policy.applies_to {
                AppliesTo::All => true,
                AppliesTo::Exchanges => queue_kind.is_none(),
                AppliesTo::Queues => queue_kind.is_some(),
                AppliesTo::ClassicQueues => queue_kind == Some("classic"),
                AppliesTo::QuorumQueues => queue_kind == Some("quorum"),
            };
            fits && policy.regex().is_ok_and(|regex| regex.is_match(name).unwrap_or(false))
        };
        self.policies.iter().filter(applies).max_by_key(|(_, policy)| policy.priority)
    }
}
