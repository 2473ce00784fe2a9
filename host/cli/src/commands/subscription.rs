//! The commands that `verdict handler` and `verdict queue` have in common.

use anyhow::Result;
use serde_json::json;
use ureq::http::Method;
use verdict_http::model::{Count, MessageAddress, Replay, Start};

use crate::client::{Client, path};
use crate::output::{Output, counted};
use crate::progress::Wait;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Stop delivering; messages wait
    Pause { name: String },
    /// Deliver again after a pause
    Resume { name: String },
    /// Start over from a position, running its messages again or skipping ahead
    Replay {
        name: String,
        /// `earliest`, `latest`, a time such as 2027-01-31T08:00:00Z, how long ago, or `group:NAME`
        #[arg(long, value_name = "POSITION", default_value = "earliest")]
        from: Start,
        #[command(flatten)]
        wait: Wait,
    },
    /// Retry a delayed or blocked message now
    Retry {
        name: String,
        #[command(flatten)]
        message: MessageAddress,
    },
    /// Make a dead letter of a message now, so that those behind it can run
    DeadLetter {
        name: String,
        #[command(flatten)]
        message: MessageAddress,
    },
}

pub fn action_path(name: &str, action: &str) -> String {
    format!("{}/{action}", path("subscriptions", name))
}

pub fn run(client: &Client, out: Output, command: Command) -> Result<()> {
    match command {
        Command::Pause { name } => {
            client.trigger::<()>(&action_path(&name, "pause"))?;
            out.done(&json!({ "paused": name }), format!("paused {name}"))
        }
        Command::Resume { name } => {
            client.trigger::<()>(&action_path(&name, "resume"))?;
            out.done(&json!({ "resumed": name }), format!("resumed {name}"))
        }
        Command::Replay { name, from, wait } => {
            let count: Count =
                client.send(Method::POST, &action_path(&name, "replay"), &Replay { from })?;
            out.done(
                &count,
                format!("replaying {name}; {} to run", counted(count.messages, "message")),
            )?;
            wait.if_asked(client, out, &name)
        }
        Command::Retry { name, message } => {
            client.send::<()>(Method::POST, &action_path(&name, "retry"), &message)?;
            out.done(&message, format!("retrying offset {} now", message.offset))
        }
        Command::DeadLetter { name, message } => {
            client.send::<()>(Method::POST, &action_path(&name, "dead-letter"), &message)?;
            out.done(&message, format!("offset {} is now a dead letter", message.offset))
        }
    }
}
