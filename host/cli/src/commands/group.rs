//! `verdict group`

use std::io::Write;

use anyhow::Result;
use itertools::Itertools;
use serde_json::json;
use ureq::http::Method;
use verdict_http::model::{GroupReset, GroupView};

use crate::client::{Client, path};
use crate::output::{Output, counted, printable};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List groups: Kafka's, and one for each handler on topics
    List,
    /// Show a group's members, the partitions of each, and their lag
    Describe {
        name: String,
        /// The Kafka group, if a handler has the same name
        #[arg(long)]
        kafka: bool,
    },
    /// Set where a Kafka group goes on from; its consumers must be stopped
    Reset {
        name: String,
        #[command(flatten)]
        reset: GroupReset,
    },
    /// Delete a Kafka group and its offsets; its consumers must be stopped
    Delete { name: String },
}

pub fn run(client: &Client, out: Output, command: Command) -> Result<()> {
    match command {
        Command::List => {
            let row = |GroupView { name, kind, state, assignor, members, lag, .. }| {
                json!({
                    "name": name, "kind": kind, "state": state, "assignor": assignor,
                    "members": members.len(), "lag": lag,
                })
            };
            let rows =
                client.get::<Vec<GroupView>>("/v1/groups")?.into_iter().map(row).collect_vec();
            out.list(&rows, &["name", "kind", "state", "assignor", "members", "lag"])
        }
        Command::Describe { name, kafka } => {
            describe(out, client.get(&format!("{}?kafka={kafka}", path("groups", &name)))?)
        }
        Command::Reset { name, reset } => {
            let path = format!("{}/reset", path("groups", &name));
            let group: GroupView = client.send(Method::POST, &path, &reset)?;
            out.done(&group, format!("reset {name}; {} to read", counted(group.lag, "message")))
        }
        Command::Delete { name } => super::delete(client, out, "groups", "group", &name),
    }
}

fn describe(out: Output, group: GroupView) -> Result<()> {
    if let Some(fault) = &group.assignor_fault {
        eprintln!("warning: {}", printable(fault));
    }
    let mut rows = group.members.iter().map(|member| json!(member)).collect_vec();
    // A stopped group has no member to show its lag under.
    if rows.is_empty() && !group.partitions.is_empty() {
        let partitions = group.partitions.iter().map(|partition| &partition.id).collect_vec();
        rows.push(
            json!({ "member": null, "assignor": null, "lag": group.lag, "partitions": partitions }),
        );
    }
    out.list(&rows, &["member", "assignor", "lag", "partitions"])?;
    if !out.json && group.partitions.iter().any(|partition| partition.offset.is_some()) {
        writeln!(std::io::stdout())?;
        let rows = group.partitions.iter().map(|partition| json!(partition)).collect_vec();
        out.list(&rows, &["topic", "partition", "offset", "end_offset", "lag", "member"])?;
    }
    Ok(())
}
