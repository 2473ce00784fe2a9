//! Importing the definitions that RabbitMQ exports.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use serde::de::DeserializeOwned;
use serde_json::Value;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;
use verdict_node::rules::amqp::Table;
use verdict_node::rules::routing::{AppliesTo, NamedPolicy, QueueSpec};
use verdict_node::rules::{self, Command, Name};

use crate::Api;
use crate::error::{ApiError, Result};
use crate::extract::{Input, Vhost};
use crate::model::{Arguments, BindingBody, ExchangeOptions, Imported, PolicyBody, Skipped};

/// In the order that lets each find what it refers to.
const SECTIONS: [(&str, &str); 5] = [
    ("vhosts", "vhost"),
    ("policies", "policy"),
    ("exchanges", "exchange"),
    ("queues", "queue"),
    ("bindings", "binding"),
];

pub fn routes() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(import_definitions))
}

/// Import RabbitMQ's exported vhosts, topology and policies
///
/// What exists already and is equivalent counts as imported. The answer lists all that was skipped.
#[utoipa::path(post, path = "/v1/definitions", request_body = Object, responses((status = 200, body = Imported)))]
async fn import_definitions(
    State(api): State<Api>,
    Vhost(default_vhost): Vhost,
    Input(mut definitions): Input<Arguments>,
) -> Result<Json<Imported>> {
    if !SECTIONS.iter().any(|(section, _)| definitions.contains_key(*section)) {
        return Err(ApiError::invalid(
            "this has no vhosts, queues, exchanges, bindings or policies",
        ));
    }
    let (mut commands, mut about, mut skipped) = (Vec::new(), Vec::new(), Vec::new());
    for (at, (section, kind)) in SECTIONS.into_iter().enumerate() {
        let items: Vec<Arguments> =
            serde_json::from_value(definitions.remove(section).unwrap_or(Value::Array(Vec::new())))
                .map_err(|error| {
                    ApiError::invalid(format!("{section} is not a list of objects: {error}"))
                })?;
        for fields in items {
            let mut item = Item::new(kind, fields, &default_vhost);
            match item.command(kind) {
                Ok(command) => {
                    commands.push(command);
                    about.push((at, item.what));
                    skipped.append(&mut item.skipped);
                }
                Err(error) => skipped.push(Skipped { what: item.what, why: error.failure.error }),
            }
        }
    }

    let mut counts = [0; SECTIONS.len()];
    for (reply, (section, what)) in api.broker.commit_all(commands).await?.into_iter().zip(about) {
        match reply {
            Ok(_) | Err(rules::Error::Exists(rules::Kind::Vhost, _)) => counts[section] += 1,
            Err(refusal) => skipped.push(Skipped { what, why: refusal.to_string() }),
        }
    }
    for (section, items) in definitions {
        if let Some(count) = items.as_array().map(Vec::len).filter(|&count| count > 0) {
            skipped.push(Skipped {
                what: format!("{section} ({count})"),
                why: "this broker has no such thing".into(),
            });
        }
    }
    let [vhosts, policies, exchanges, queues, bindings] = counts;
    Ok(Json(Imported { vhosts, policies, exchanges, queues, bindings, skipped }))
}

/// RabbitMQ does not apply a policy to a queue whose type lacks one of its settings.
fn reach(applies_to: AppliesTo, settings: &[String]) -> Result<AppliesTo> {
    const STREAMS_ONLY: &[&str] =
        &["max-age", "stream-max-segment-size-bytes", "initial-cluster-size"];
    const QUORUM_ONLY: &[&str] = &[
        "delivery-limit",
        "dead-letter-strategy",
        "max-in-memory-length",
        "max-in-memory-bytes",
        "target-group-size",
    ];
    const CLASSIC_ONLY: &[&str] = &[
        "max-priority",
        "queue-mode",
        "queue-master-locator",
        "ha-mode",
        "ha-params",
        "ha-sync-mode",
        "ha-promote-on-shutdown",
        "ha-promote-on-failure",
    ];
    use AppliesTo::*;
    let has = |any: &[&str]| settings.iter().any(|setting| any.contains(&setting.as_str()));
    let fits = |kind, lacking| {
        [All, Queues, kind].contains(&applies_to) && !has(STREAMS_ONLY) && !has(lacking)
    };
    match (fits(ClassicQueues, QUORUM_ONLY), fits(QuorumQueues, CLASSIC_ONLY)) {
        _ if applies_to == Exchanges || has(&["alternate-exchange"]) => Ok(applies_to),
        (true, true) => Ok(applies_to),
        (true, false) => Ok(ClassicQueues),
        (false, true) => Ok(QuorumQueues),
        (false, false) => {
            Err(ApiError::invalid("it applies to no queue: each type lacks a setting"))
        }
    }
}

struct Item {
    name: Name,
    /// How to speak of it.
    what: String,
    fields: Arguments,
    /// Parts of it that are left out.
    skipped: Vec<Skipped>,
}

impl Item {
    fn new(kind: &str, fields: Arguments, default_vhost: &Arc<str>) -> Item {
        let text = |field| fields.get(field).and_then(Value::as_str);
        let vhost = text("vhost").map_or(default_vhost.clone(), Arc::from);
        let name = Name::new(&vhost, text("name").or(text("destination")).unwrap_or_default());
        let what = match kind {
            "vhost" => format!("vhost {:?}", name.local),
            "binding" => format!("binding of {name:?} to {:?}", text("source").unwrap_or_default()),
            _ => format!("{kind} {name:?}"),
        };
        Item { name, what, fields, skipped: Vec::new() }
    }

    /// Reads these of its fields. An export has others, which differ from version to version.
    fn read<T: DeserializeOwned>(&self, fields: &[&str]) -> Result<T> {
        let known = self.fields.iter().filter(|(name, _)| fields.contains(&name.as_str()));
        let known = known.map(|(name, value)| (name.clone(), value.clone())).collect();
        serde_json::from_value(Value::Object(known)).map_err(ApiError::invalid)
    }

    fn skip(&mut self, setting: &str) {
        self.skipped.push(Skipped {
            what: format!("'{setting}' of {}", self.what),
            why: "it is not supported".into(),
        });
    }

    fn command(&mut self, kind: &str) -> Result<Command> {
        let name = self.name.clone();
        Ok(match kind {
            "vhost" => {
                let metadata = self
                    .fields
                    .get("metadata")
                    .and_then(|metadata| metadata.get("default_queue_type"));
                let default_type =
                    metadata.or(self.fields.get("default_queue_type")).and_then(Value::as_str);
                let default_queue_type = default_type
                    .filter(|kind| ["classic", "quorum"].contains(kind))
                    .map(String::from);
                if default_type == Some("stream") {
                    self.skip("default_queue_type");
                }
                Command::CreateVhost { name: name.local, default_queue_type }
            }
            "policy" => {
                let mut body: PolicyBody =
                    self.read(&["pattern", "apply-to", "priority", "definition"])?;
                let keys: Vec<_> = body.definition.keys().cloned().collect();
                body.definition.retain(|key, _| {
                    let known = NamedPolicy::can_set(key);
                    if !known {
                        self.skip(key);
                    }
                    known
                });
                let mut policy = body.policy()?;
                policy.applies_to = reach(policy.applies_to, &keys)?;
                Command::SetPolicy { name, policy: Some(policy) }
            }
            "exchange" => {
                let options: ExchangeOptions =
                    self.read(&["type", "durable", "auto_delete", "internal", "arguments"])?;
                Command::DeclareExchange { name, spec: options.spec()? }
            }
            "queue" => {
                // A queue is exported with the same fields as an exchange.
                let ExchangeOptions { kind, durable, auto_delete, mut arguments, .. } =
                    self.read(&["type", "durable", "auto_delete", "arguments"])?;
                arguments.retain(|name, value| name != "x-queue-type" || value != "undefined");
                if matches!(kind.as_str(), "quorum" | "stream") {
                    arguments.entry("x-queue-type").or_insert(kind.into());
                }
                let spec = QueueSpec {
                    durable,
                    auto_delete,
                    exclusive: None,
                    arguments: Table::from_json(&arguments),
                };
                Command::DeclareQueue { name, spec }
            }
            _ => {
                let fields =
                    ["source", "destination", "destination_type", "routing_key", "arguments"];
                Command::Bind {
                    vhost: name.vhost,
                    binding: self.read::<BindingBody>(&fields)?.into(),
                }
            }
        })
    }
}
