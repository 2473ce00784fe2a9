//! `verdict binding`

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use ureq::http::Method;
use verdict_http::model::{BindingBody, DestinationType};

use super::ArgumentList;
use crate::client::Client;
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Bind a queue, or another exchange, to an exchange
    Create(Args),
    /// List bindings
    List,
    /// Remove a binding, named as it was created
    Delete(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// The exchange that messages come from
    source: String,
    /// The queue that they go to
    #[arg(long, required_unless_present = "exchange", conflicts_with = "exchange")]
    queue: Option<String>,
    /// The exchange that they go to
    #[arg(long)]
    exchange: Option<String>,
    /// The routing key, or for a topic exchange a pattern
    #[arg(long, default_value = "", hide_default_value = true)]
    key: String,
    #[command(flatten)]
    arguments: ArgumentList,
}

impl From<Args> for BindingBody {
    fn from(Args { source, queue, exchange, key, arguments }: Args) -> BindingBody {
        let destination_type =
            if queue.is_some() { DestinationType::Queue } else { DestinationType::Exchange };
        let destination = queue.or(exchange).unwrap_or_default();
        BindingBody {
            source,
            destination,
            destination_type,
            routing_key: key,
            arguments: arguments.into(),
        }
    }
}

pub fn run(client: &Client, out: Output, command: Command) -> Result<()> {
    let list = || client.get::<Vec<Value>>("/v1/bindings");
    let change = |path: &str, binding: BindingBody, verb: &str, preposition: &str| {
        client.send::<()>(Method::POST, path, &binding)?;
        out.done(
            &binding,
            format!("{verb} {} {preposition} {}", binding.destination, binding.source),
        )
    };
    match command {
        Command::Create(args) => change("/v1/bindings", args.into(), "bound", "to"),
        Command::List => out.list(
            &list()?,
            &["source", "routing_key", "destination_type", "destination", "arguments"],
        ),
        Command::Delete(args) => {
            // The broker takes an unbind of nothing as done, but a person has most likely mistyped.
            let binding = BindingBody::from(args);
            ensure!(
                list()?.contains(&json!(binding)),
                "there is no such binding; see `verdict binding list`"
            );
            change("/v1/bindings/delete", binding, "unbound", "from")
        }
    }
}
