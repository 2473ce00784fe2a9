//! `verdict dead`

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use serde_json::{Value, json};
use ureq::http::Method;
use verdict_http::model::{Count, DeadSelection, MessageList, MessageView};

use super::fetch::shown;
use super::subscription::action_path;
use crate::client::Client;
use crate::output::{Output, counted, shortened, write_json};
use crate::progress::Wait;

const TABLE_ROWS: u64 = 100;
const PAGE: u64 = 10_000;
const VALUE_CHARS: usize = 60;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the dead letters of a handler or queue, oldest first
    List {
        name: String,
        /// Show at most this many [default: 100 in a table, all in JSON]
        #[arg(long, value_name = "N")]
        limit: Option<u64>,
    },
    /// Deliver dead letters again, to that handler or queue alone, with fresh attempts
    Redrive {
        name: String,
        #[command(flatten)]
        selection: DeadSelection,
        #[command(flatten)]
        wait: Wait,
    },
    /// Delete dead letters
    Purge {
        name: String,
        #[command(flatten)]
        selection: DeadSelection,
    },
}

pub fn run(client: &Client, out: Output, command: Command) -> Result<()> {
    let act = |name: &str, action: &str, verb: &str, selection: &DeadSelection| {
        let count: Count = client.send(Method::POST, &action_path(name, action), selection)?;
        out.done(&count, format!("{verb} {} of {name}", counted(count.messages, "dead letter")))
    };
    match command {
        Command::List { name, limit } => list(client, out, &name, limit),
        Command::Redrive { name, selection, wait } => {
            act(&name, "dead/redrive", "redrove", &selection)?;
            wait.if_asked(client, out, &name)
        }
        Command::Purge { name, selection } => act(&name, "dead/purge", "purged", &selection),
    }
}

pub fn list(client: &Client, out: Output, name: &str, limit: Option<u64>) -> Result<()> {
    let page = |from_id: u64, limit: u64| -> Result<Vec<MessageView<'static>>> {
        let query = format!("dead?from_id={from_id}&limit={}", limit.min(PAGE));
        Ok(client.get::<MessageList<'_>>(&action_path(name, &query))?.messages)
    };
    let mut left = limit.unwrap_or(if out.json { u64::MAX } else { TABLE_ROWS });
    let (mut from_id, mut rows) = (0, Vec::new());
    let mut stdout = BufWriter::new(io::stdout());
    while left > 0 {
        let letters = page(from_id, left)?;
        let Some(last) = letters.last().and_then(|letter| letter.id) else { break };
        (from_id, left) = (last + 1, left - letters.len() as u64);
        match out.json {
            true => letters.iter().try_for_each(|letter| write_json(&mut stdout, letter))?,
            false => rows.extend(letters.iter().map(row)),
        }
    }
    stdout.flush()?;
    if !out.json {
        out.list(&rows, &["id", "topic", "partition", "offset", "attempts", "reason", "value"])?;
        if limit.is_none() && !page(from_id, 1)?.is_empty() {
            out.done(
                &(),
                format!("These are the first {TABLE_ROWS}; --limit or --json shows more."),
            )?;
        }
    }
    Ok(())
}

fn row(letter: &MessageView<'_>) -> Value {
    let value = shortened(shown(&letter.value, &letter.value_base64), VALUE_CHARS);
    let MessageView { id, topic, partition, offset, attempts, reason, .. } = letter;
    json!({
        "id": id, "topic": topic, "partition": partition, "offset": offset,
        "attempts": attempts, "reason": reason, "value": value,
    })
}
