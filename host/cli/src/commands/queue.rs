//! `verdict queue`

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use serde_json::Value;
use ureq::http::Method;
use verdict_http::model::{Count, NewQueue, PolicyOptions, QueueView, Start};

use super::subscription;
use crate::client::{Client, path};
use crate::output::{Output, counted};
use crate::progress;

const USUAL_COLUMNS: usize = 7;
const COLUMNS: [&str; 21] = [
    "name",
    "messages_ready",
    "messages_unacknowledged",
    "messages_delayed",
    "messages_acked",
    "messages_dead",
    "consumers",
    "kind",
    "topics",
    "paused",
    "messages_blocked",
    "messages_dropped",
    "messages_discarded",
    "messages_rerouted",
    "durable",
    "exclusive",
    "auto_delete",
    "arguments",
    "applied_policy",
    "oldest_unacknowledged_ms",
    "oldest_unacknowledged_by",
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// List every subscription, those of handlers too
    List {
        #[arg(value_name = "COLUMN", value_parser = PossibleValuesParser::new(COLUMNS))]
        columns: Vec<String>,
    },
    /// Create a queue, for pull consumers and handlers to compete on
    Create {
        name: String,
        /// A topic to read; can be repeated. With none, the queue gets a topic of its own name
        #[arg(long)]
        topic: Vec<String>,
        /// Where to start in those topics: `earliest`, `latest`, a time, how long ago, or `group:NAME`
        #[arg(long, value_name = "POSITION", default_value = "earliest")]
        from: Start,
        #[command(flatten)]
        policy: PolicyOptions,
    },
    /// Show a subscription's counts and settings, and what it is retrying
    Describe { name: String },
    /// Change a subscription's settings
    Alter {
        name: String,
        #[command(flatten)]
        policy: PolicyOptions,
    },
    /// Drop every message that no consumer holds
    Purge { name: String },
    #[command(flatten)]
    Subscription(subscription::Command),
    /// Delete a queue and its own topic; its dead letters stay
    Delete { name: String },
}

pub fn run(client: &Client, out: Output, command: Command) -> Result<()> {
    match command {
        Command::List { columns } => {
            let named: Vec<_> = columns.iter().map(String::as_str).collect();
            let columns = if named.is_empty() { &COLUMNS[..USUAL_COLUMNS] } else { &named };
            out.list(&client.get::<Vec<Value>>("/v1/queues")?, columns)
        }
        Command::Create { name, topic, from, policy } => {
            let request = NewQueue { topics: topic, from, policy };
            let queue: QueueView = client.send(Method::PUT, &path("queues", &name), &request)?;
            let ready = counted(queue.counts.messages_ready, "message");
            out.done(&queue, format!("created the queue {name}; {ready} ready"))
        }
        Command::Describe { name } => out.describe(&client.get(&path("queues", &name))?),
        Command::Alter { name, policy } => {
            let queue: Value = client.send(Method::PATCH, &path("queues", &name), &policy)?;
            out.done(&queue, format!("altered {name}"))
        }
        Command::Purge { name } => {
            let spinner = progress::spinner("purging");
            let count: Count = client.trigger(&format!("{}/purge", path("queues", &name)))?;
            drop(spinner);
            out.done(&count, format!("purged {} from {name}", counted(count.messages, "message")))
        }
        Command::Subscription(command) => subscription::run(client, out, command),
        Command::Delete { name } => super::delete(client, out, "queues", "queue", &name),
    }
}
