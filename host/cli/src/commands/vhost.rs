//! `verdict vhost`

use anyhow::Result;
use serde_json::{Value, json};
use ureq::http::Method;

use crate::client::{Client, path};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a vhost; other commands work in it when they are given --vhost
    Create { name: String },
    /// List vhosts
    List,
    /// Delete a vhost with all its topics, queues, handlers and exchanges
    Delete { name: String },
}

pub fn run(client: &Client, out: Output, command: Command) -> Result<()> {
    match command {
        Command::Create { name } => {
            client.send::<()>(Method::PUT, &path("vhosts", &name), &json!({}))?;
            out.done(&json!({ "created": name }), format!("created the vhost {name}"))
        }
        Command::List => {
            out.list(&client.get::<Vec<Value>>("/v1/vhosts")?, &["name", "queues", "exchanges"])
        }
        Command::Delete { name } => super::delete(client, out, "vhosts", "vhost", &name),
    }
}
