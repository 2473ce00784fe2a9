//! One module for each command, and what several share.

pub mod bench;
pub mod binding;
pub mod dead;
pub mod demo;
pub mod deploy;
pub mod exchange;
pub mod fetch;
pub mod group;
pub mod handler;
pub mod import;
pub mod plugin;
pub mod policy;
pub mod publish;
pub mod queue;
pub mod serve;
mod state;
pub mod subscription;
pub mod topic;
pub mod vhost;

use anyhow::Result;
use serde_json::{Value, json};
use verdict_http::model::Arguments;

use crate::client::{Client, path};
use crate::output::Output;

fn delete(client: &Client, out: Output, collection: &str, kind: &str, name: &str) -> Result<()> {
    client.delete(&path(collection, name))?;
    out.done(&json!({ "deleted": name }), format!("deleted the {kind} {name}"))
}

#[derive(clap::Args)]
pub struct ArgumentList {
    /// An AMQP argument; the value is JSON if it reads as that, and otherwise text. Can be repeated
    #[arg(long = "arg", value_name = "NAME=VALUE", value_parser = argument)]
    arguments: Vec<(String, Value)>,
}

fn argument(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE")?;
    Ok((name.into(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

impl From<ArgumentList> for Arguments {
    fn from(list: ArgumentList) -> Arguments {
        list.arguments.into_iter().collect()
    }
}
