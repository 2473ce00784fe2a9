//! `verdict handler`

use anyhow::Result;
use serde_json::Value;
use verdict_http::model::LogLine;

use super::{deploy, state, subscription};
use crate::client::{Client, path};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Deploy a handler, or a new version of one; options that are not given again keep their values
    Deploy(Box<deploy::Args>),
    /// List handlers
    List,
    /// Show a handler's state and options, and what it is retrying
    Describe { name: String },
    /// Show what a handler printed lately, and its faults
    Logs {
        name: String,
        /// Keep waiting for new lines
        #[arg(long)]
        follow: bool,
    },
    /// Show what a handler has stored
    State(state::Args),
    /// Go back to the previous code and options
    Rollback { name: String },
    #[command(flatten)]
    Subscription(subscription::Command),
    /// Delete a handler with its progress and state; its dead letters stay
    Delete { name: String },
}

pub fn run(client: &Client, out: Output, command: Command) -> Result<()> {
    match command {
        Command::Deploy(args) => deploy::run(client, out, *args),
        Command::List => {
            let about = ["name", "state", "plugin", "version", "topics"];
            let counts = ["messages_ready", "messages_delayed", "messages_acked", "messages_dead"];
            out.list(&client.get::<Vec<Value>>("/v1/handlers")?, &[&about[..], &counts].concat())
        }
        Command::Describe { name } => out.describe(&client.get(&path("handlers", &name))?),
        Command::Logs { name, follow } => logs(client, out, &name, follow),
        Command::State(args) => state::run(client, out, args),
        Command::Rollback { name } => {
            let deployed = client.trigger(&format!("{}/rollback", path("handlers", &name)))?;
            deploy::report(out, "rolled back", &deployed)
        }
        Command::Subscription(command) => subscription::run(client, out, command),
        Command::Delete { name } => super::delete(client, out, "handlers", "handler", &name),
    }
}

fn logs(client: &Client, out: Output, name: &str, follow: bool) -> Result<()> {
    let (mut from, wait) = (0, if follow { "1m" } else { "0s" });
    loop {
        let query = format!("{}/logs?from={from}&wait={wait}", path("handlers", name));
        for line in client.get::<Vec<LogLine>>(&query)? {
            let LogLine { number, time, source, topic, partition, offset, text } = &line;
            out.done(&line, format!("{time} {topic}-{partition}@{offset} {source}: {text}"))?;
            from = number + 1;
        }
        if !follow {
            return Ok(());
        }
    }
}
