//! `verdict group`

use anyhow::Result;
use serde_json::{Value, json};
use verdict_http::model::GroupView;

use crate::client::{Client, path};
use crate::output::{Output, printable};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List groups: each handler on topics is one
    List,
    /// Show a group's members, and the partitions of each
    Describe { name: String },
}

pub fn run(client: &Client, out: Output, command: Command) -> Result<()> {
    match command {
        Command::List => {
            let row = |GroupView { name, assignor, members, lag, .. }| json!({ "name": name, "assignor": assignor, "members": members.len(), "lag": lag });
            let rows: Vec<_> =
                client.get::<Vec<GroupView>>("/v1/groups")?.into_iter().map(row).collect();
            out.list(&rows, &["name", "assignor", "members", "lag"])
        }
        Command::Describe { name } => {
            let group: GroupView = client.get(&path("groups", &name))?;
            if let Some(fault) = &group.assignor_fault {
                eprintln!("warning: {}", printable(fault));
            }
            let rows: Vec<Value> = group.members.iter().map(|member| json!(member)).collect();
            out.list(&rows, &["member", "assignor", "lag", "partitions"])
        }
    }
}
