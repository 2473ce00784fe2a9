//! `verdict vhost`

use anyhow::Result;
use serde_json::{Value, json};
use ureq::http::Method;

use crate::client::{Client, path};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a vhost; other commands work in it when they are given --vhost
    Create {
        name: String,
        /// For durable queues that are declared without a type; this also changes a vhost that exists
        #[arg(long, value_name = "TYPE", value_parser = ["classic", "quorum"])]
        default_queue_type: Option<String>,
    },
    /// List vhosts
    List,
    /// Delete a vhost with all its topics, queues, handlers and exchanges
    Delete { name: String },
}

pub fn run(client: &Client, out: Output, command: Command) -> Result<()> {
    match command {
        Command::Create { name, default_queue_type } => {
            let done = match &default_queue_type {
                Some(kind) => format!("the vhost {name} has {kind} queues by default"),
                None => format!("created the vhost {name}"),
            };
            let options = json!({ "default_queue_type": default_queue_type });
            client.send::<()>(Method::PUT, &path("vhosts", &name), &options)?;
            out.done(&json!({ "created": name }), done)
        }
        Command::List => out.list(
            &client.get::<Vec<Value>>("/v1/vhosts")?,
            &["name", "queues", "exchanges", "default_queue_type"],
        ),
        Command::Delete { name } => super::delete(client, out, "vhosts", "vhost", &name),
    }
}
