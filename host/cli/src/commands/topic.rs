//! `verdict topic`

use anyhow::Result;
use serde_json::Value;
use ureq::http::Method;
use verdict_http::model::{TopicOptions, TopicView};

use crate::client::{Client, path};
use crate::output::{Output, counted};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a topic
    Create {
        name: String,
        #[command(flatten)]
        options: TopicOptions,
    },
    /// List topics
    List,
    /// Show a topic's settings, its partitions, and who holds back its messages
    Describe { name: String },
    /// Change a topic's settings, or add partitions
    Alter {
        name: String,
        #[command(flatten)]
        options: TopicOptions,
        /// Add partitions even if that moves keys away from a handler's state
        #[arg(long)]
        force: bool,
    },
    /// Delete a topic and its messages
    Delete { name: String },
}

pub fn run(client: &Client, out: Output, command: Command) -> Result<()> {
    match command {
        Command::Create { name, options } => {
            let topic: TopicView = client.send(Method::PUT, &path("topics", &name), &options)?;
            let partitions = counted(topic.logs.len() as u64, "partition");
            out.done(&topic, format!("created the topic {name} with {partitions}"))
        }
        Command::List => {
            let columns = ["name", "kind", "partitions", "messages", "bytes", "retention"];
            out.list(&client.get::<Vec<Value>>("/v1/topics")?, &columns)
        }
        Command::Describe { name } => out.describe(&client.get(&path("topics", &name))?),
        Command::Alter { name, options, force } => {
            let target = format!("{}?force={force}", path("topics", &name));
            let topic: Value = client.send(Method::PATCH, &target, &options)?;
            out.done(&topic, format!("altered the topic {name}"))
        }
        Command::Delete { name } => super::delete(client, out, "topics", "topic", &name),
    }
}
