//! `verdict policy`

use anyhow::{Context, Result};
use serde_json::Value;
use ureq::http::Method;
use verdict_http::model::PolicyBody;

use crate::client::{Client, path};
use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Lay settings over the queues and exchanges whose names match a pattern
    Set {
        name: String,
        /// A regular expression, such as '^orders\.'
        pattern: String,
        /// JSON, such as '{"message-ttl":60000,"dead-letter-exchange":"retry"}'
        definition: String,
        /// `all`, `exchanges`, `queues`, `classic_queues` or `quorum_queues` [default: all]
        #[arg(long, value_name = "WHAT")]
        apply_to: Option<String>,
        /// Of the policies that match a name, only the one with the highest priority applies
        #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
        priority: i32,
    },
    /// List policies
    List,
    /// Delete a policy
    Delete { name: String },
}

pub fn run(client: &Client, out: Output, command: Command) -> Result<()> {
    match command {
        Command::Set { name, pattern, definition, apply_to, priority } => {
            let definition =
                serde_json::from_str(&definition).context("the definition is not a JSON object")?;
            let policy = PolicyBody { pattern, apply_to, priority, definition };
            client.send::<()>(Method::PUT, &path("policies", &name), &policy)?;
            out.done(&policy, format!("set the policy {name}"))
        }
        Command::List => {
            let columns = ["name", "pattern", "apply-to", "priority", "definition"];
            out.list(&client.get::<Vec<Value>>("/v1/policies")?, &columns)
        }
        Command::Delete { name } => super::delete(client, out, "policies", "policy", &name),
    }
}
