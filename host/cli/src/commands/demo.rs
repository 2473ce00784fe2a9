//! `verdict demo`: a real broker, a real handler, and orders of which a few are broken.

use std::io::{Cursor, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::HumanCount;
use serde_json::Value;
use ureq::http::Method;
use verdict_http::model::{Deploy, HandlerView, TopicOptions};

use super::{dead, deploy, publish};
use crate::client::{Client, path};
use crate::output::Output;
use crate::progress;
use crate::scratch::Scratch;

const TOPIC: &str = "orders";
const HANDLER: &str = "check-orders";
const ROUNDS: u64 = 10;
const ORDERS_PER_ROUND: u64 = 20_000;
/// Slow enough to watch.
const ROUND_TIME: Duration = Duration::from_millis(400);
const BROKEN_EVERY: u64 = 4999;

pub fn run(out: Output) -> Result<()> {
    let say = |text: String| if out.json { Ok(()) } else { writeln!(std::io::stdout(), "{text}") };
    let scratch = Scratch::new(&std::env::temp_dir())?;
    let client = scratch.start()?;
    say(format!("A broker is running at {}, in a temporary folder.\n", client.url()))?;

    say(format!("$ verdict topic create {TOPIC} --partitions 4"))?;
    let options = TopicOptions { partitions: Some(4), ..TopicOptions::default() };
    client.send::<Value>(Method::PUT, &path("topics", TOPIC), &options)?;
    say(format!("$ verdict handler deploy {HANDLER} validate-json --topic {TOPIC}"))?;
    let request = Deploy { topics: vec![TOPIC.into()], ..deploy::request_for("validate-json")? };
    deploy::deploy(&client, HANDLER, &request)?;

    say(format!("$ verdict publish {TOPIC} orders.jsonl\n"))?;
    say(format!("{:>10} {:>10} {:>6}", "PUBLISHED", "ACKED", "DEAD"))?;
    let mut published = 0;
    for _ in 0..ROUNDS {
        let started = Instant::now();
        published += publish_orders(&client, published)?;
        std::thread::sleep(ROUND_TIME.saturating_sub(started.elapsed()));
        let counts = client.get::<HandlerView>(&path("handlers", HANDLER))?.counts;
        let [all, acked, dead] = [published, counts.messages_acked, counts.messages_dead]
            .map(|count| HumanCount(count).to_string());
        say(format!("{all:>10} {acked:>10} {dead:>6}"))?;
    }
    let counts = progress::await_settled(&client, HANDLER)?;
    let (acked, dead) = (counts.messages_acked, counts.messages_dead);
    ensure!(
        acked + dead == published,
        "{published} were published, but {acked} acked and {dead} dead"
    );

    if !out.json {
        say(format!("\n$ verdict dead list {HANDLER} --limit 3"))?;
        dead::list(&client, out, HANDLER, Some(3))?;
        say(String::new())?;
    }
    let (acked, dead) = (HumanCount(acked), HumanCount(dead));
    out.done(
        &counts,
        format!("Every order has its verdict: {acked} acked, {dead} dead. Next: verdict serve"),
    )
}

fn publish_orders(client: &Client, first: u64) -> Result<u64> {
    let mut lines = Vec::new();
    for id in first + 1..=first + ORDERS_PER_ROUND {
        let item = ["kettle", "lamp", "bicycle", "atlas", "umbrella"][fastrand::usize(..5)];
        let (quantity, cents) = (fastrand::u32(1..5), fastrand::u32(500..20_000));
        let order =
            format!(r#"{{"id":{id},"item":"{item}","quantity":{quantity},"cents":{cents}}}"#);
        let order = match (id % BROKEN_EVERY, id % 3) {
            (0, 0) => order[..order.len() / 2].into(),
            (0, 1) => order.replace('"', "'"),
            (0, _) => order.replace('}', ",}"),
            _ => order,
        };
        writeln!(lines, "{order}")?;
    }
    let args = publish::Args { topic: TOPIC.into(), ..publish::Args::default() };
    publish::publish(client, &args, Cursor::new(lines), None)
}
