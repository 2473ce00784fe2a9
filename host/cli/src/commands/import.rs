//! `verdict import`

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::json;
use ureq::http::Method;
use verdict_http::model::Imported;

use crate::client::Client;
use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {
    /// What `rabbitmqctl export_definitions` or the management page wrote. An export of one vhost
    /// goes into --vhost
    file: PathBuf,
}

pub fn run(client: &Client, out: Output, args: Args) -> Result<()> {
    let file = args.file.display();
    let text =
        std::fs::read_to_string(&args.file).with_context(|| format!("cannot read {file}"))?;
    let imported: Imported = client
        .exchange(Method::POST, "/v1/definitions", "application/json", text.as_bytes())
        .with_context(|| format!("cannot import {file}"))?;
    let Imported { vhosts, policies, exchanges, queues, bindings, skipped } = &imported;
    let counts = format!(
        "vhosts {vhosts}, policies {policies}, exchanges {exchanges}, queues {queues}, bindings {bindings}"
    );
    out.done(&imported, format!("imported: {counts}"))?;
    if out.json || skipped.is_empty() {
        return Ok(());
    }
    let rows: Vec<_> =
        skipped.iter().map(|item| json!({ "skipped": item.what, "why": item.why })).collect();
    out.list(&rows, &["skipped", "why"])
}
