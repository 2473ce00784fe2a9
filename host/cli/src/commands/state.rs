//! `verdict handler state`

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use verdict_http::model::{StatePage, StateSizeView};

use crate::client::{Client, encoded, path};
use crate::output::{Output, shortened};

const VALUE_CHARS: usize = 80;

#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// Show only this key, in each partition that has it
    key: Option<String>,
    /// The same for a key that is not text
    #[arg(long, value_name = "KEY", conflicts_with = "key")]
    key_base64: Option<String>,
    /// Look only in this topic
    #[arg(long)]
    topic: Option<String>,
    /// Look only in this partition
    #[arg(long, value_name = "P")]
    partition: Option<u32>,
    /// Stop after this many entries [default: 100, or all with --json]
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

pub fn run(client: &Client, out: Output, args: Args) -> Result<()> {
    let base = format!("{}/state", path("handlers", &args.name));
    let key = args.key.map(|key| BASE64_STANDARD.encode(key)).or(args.key_base64);
    let key = key.map(|key| format!("&key_base64={}", encoded(&key))).unwrap_or_default();
    let mut left = args.limit.unwrap_or(if out.json { usize::MAX } else { 100 });
    let mut sizes: Vec<StateSizeView> = client.get(&base)?;
    sizes.retain(|size| {
        args.topic.as_ref().is_none_or(|topic| *topic == size.topic)
            && args.partition.is_none_or(|partition| partition == size.partition)
    });

    let (mut rows, mut cut_short) = (Vec::new(), false);
    for StateSizeView { topic, partition, .. } in &sizes {
        let mut next = Some("0".to_owned());
        while let Some(from) = next.filter(|_| !cut_short) {
            let mut page: StatePage =
                client.get(&format!("{base}/{}/{partition}?from={from}{key}", encoded(topic)))?;
            cut_short = page.entries.len() > left;
            page.entries.truncate(left);
            (left, next) = (left - page.entries.len(), page.next);
            match out.json {
                true => out.list(&page.entries, &[])?,
                false => rows.extend(page.entries.into_iter().map(for_table)),
            }
        }
    }
    if !out.json {
        out.list(&rows, &["topic", "partition", "key", "value", "written"])?;
        if cut_short {
            eprintln!("there are more; see --limit and --json");
        }
    }
    Ok(())
}

fn for_table(mut entry: Value) -> Value {
    for field in ["key", "value"] {
        let base64 =
            entry[format!("{field}_base64")].as_str().map(|bytes| format!("base64:{bytes}"));
        let text = base64.unwrap_or_else(|| entry[field].as_str().unwrap_or_default().into());
        entry[field] = shortened(text, VALUE_CHARS).into();
    }
    entry
}
