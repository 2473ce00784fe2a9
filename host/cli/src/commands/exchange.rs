//! `verdict exchange`

use anyhow::Result;
use serde_json::Value;
use ureq::http::Method;
use verdict_http::model::ExchangeOptions;

use super::ArgumentList;
use crate::client::{Client, path};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a durable exchange
    Create {
        name: String,
        /// `direct`, `fanout`, `topic` or `headers`
        #[arg(long = "type", value_name = "TYPE", default_value = "direct")]
        kind: String,
        /// Only other exchanges can send to it
        #[arg(long)]
        internal: bool,
        /// Delete it when its last binding goes
        #[arg(long)]
        auto_delete: bool,
        #[command(flatten)]
        arguments: ArgumentList,
    },
    /// List exchanges
    List,
    /// Delete an exchange and its bindings
    Delete { name: String },
}

pub fn run(client: &Client, out: Output, command: Command) -> Result<()> {
    match command {
        Command::Create { name, kind, internal, auto_delete, arguments } => {
            let options = ExchangeOptions {
                kind,
                durable: true,
                auto_delete,
                internal,
                arguments: arguments.into(),
            };
            client.send::<()>(Method::PUT, &path("exchanges", &name), &options)?;
            out.done(&options, format!("created the {} exchange {name}", options.kind))
        }
        Command::List => {
            let columns = ["name", "type", "durable", "alternate_exchange", "bindings"];
            out.list(&client.get::<Vec<Value>>("/v1/exchanges")?, &columns)
        }
        Command::Delete { name } => super::delete(client, out, "exchanges", "exchange", &name),
    }
}
