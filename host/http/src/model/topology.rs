//! Vhosts, exchanges, bindings and policies. The fields are named as in RabbitMQ's exports.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use verdict_node::rules::amqp::Table;
use verdict_node::rules::routing::{AppliesTo, Binding, ExchangeSpec, NamedPolicy};

use crate::error::{ApiError, Result};

pub type Arguments = serde_json::Map<String, serde_json::Value>;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct VhostView {
    pub name: String,
    pub queues: usize,
    pub exchanges: usize,
    pub default_queue_type: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct VhostOptions {
    /// `classic` or `quorum`: the type of a durable queue that is declared without one.
    pub default_queue_type: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ExchangeOptions {
    /// `direct`, `fanout`, `topic` or `headers`.
    #[serde(rename = "type")]
    pub kind: String,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    #[schema(value_type = Object)]
    pub arguments: Arguments,
}

#[derive(Serialize, ToSchema)]
pub struct ExchangeView {
    pub name: String,
    #[serde(flatten)]
    pub options: ExchangeOptions,
    /// From its arguments or from a policy.
    pub alternate_exchange: Option<String>,
    pub bindings: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DestinationType {
    #[default]
    Queue,
    Exchange,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BindingBody {
    pub source: String,
    pub destination: String,
    #[serde(default)]
    pub destination_type: DestinationType,
    #[serde(default)]
    pub routing_key: String,
    #[serde(default)]
    #[schema(value_type = Object)]
    pub arguments: Arguments,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyBody {
    /// A regular expression, looked for in the names of queues and exchanges.
    pub pattern: String,
    /// `all` (the default), `exchanges`, `queues`, `classic_queues` or `quorum_queues`.
    #[serde(rename = "apply-to")]
    pub apply_to: Option<String>,
    /// Of the policies that match a name, only the one with the highest priority applies.
    #[serde(default)]
    pub priority: i32,
    /// Settings such as `message-ttl` and `dead-letter-exchange`.
    #[schema(value_type = Object)]
    pub definition: Arguments,
}

#[derive(Serialize, ToSchema)]
pub struct PolicyView {
    pub name: String,
    #[serde(flatten)]
    pub body: PolicyBody,
}

/// How a queue was declared.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Declaration {
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    #[schema(value_type = Object)]
    pub arguments: Arguments,
    /// The named policy that applies to it.
    pub applied_policy: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Imported {
    /// How many of each are now as the file has them.
    pub vhosts: usize,
    pub policies: usize,
    pub exchanges: usize,
    pub queues: usize,
    pub bindings: usize,
    pub skipped: Vec<Skipped>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Skipped {
    pub what: String,
    pub why: String,
}

impl Default for ExchangeOptions {
    fn default() -> ExchangeOptions {
        let arguments = Arguments::new();
        ExchangeOptions {
            kind: "direct".into(),
            durable: true,
            auto_delete: false,
            internal: false,
            arguments,
        }
    }
}

impl ExchangeOptions {
    pub(crate) fn spec(&self) -> Result<ExchangeSpec> {
        let &ExchangeOptions { durable, auto_delete, internal, .. } = self;
        let kind = self.kind.parse().map_err(ApiError::invalid)?;
        Ok(ExchangeSpec {
            kind,
            durable,
            auto_delete,
            internal,
            arguments: Table::from_json(&self.arguments),
        })
    }
}

impl From<&ExchangeSpec> for ExchangeOptions {
    fn from(spec: &ExchangeSpec) -> ExchangeOptions {
        let &ExchangeSpec { kind, durable, auto_delete, internal, .. } = spec;
        ExchangeOptions {
            kind: kind.to_string(),
            durable,
            auto_delete,
            internal,
            arguments: spec.arguments.to_json(),
        }
    }
}

impl From<BindingBody> for Binding {
    fn from(body: BindingBody) -> Binding {
        let BindingBody { source, destination, destination_type, routing_key: key, arguments } =
            body;
        let to_exchange = destination_type == DestinationType::Exchange;
        Binding { source, destination, to_exchange, key, arguments: Table::from_json(&arguments) }
    }
}

impl PolicyBody {
    pub(crate) fn policy(self) -> Result<Box<NamedPolicy>> {
        let applies_to =
            self.apply_to.map_or(Ok(AppliesTo::All), |to| serde_json::from_value(to.into()));
        let applies_to =
            applies_to.map_err(|error| ApiError::invalid(format!("apply-to: {error}")))?;
        Ok(NamedPolicy::new(
            self.pattern,
            applies_to,
            self.priority,
            Table::from_json(&self.definition),
        )
        .into())
    }
}

impl From<&NamedPolicy> for PolicyBody {
    fn from(policy: &NamedPolicy) -> PolicyBody {
        PolicyBody {
            pattern: policy.pattern.clone(),
            apply_to: serde_json::json!(policy.applies_to).as_str().map(String::from),
            priority: policy.priority,
            definition: policy.definition.to_json(),
        }
    }
}
