//! `verdict publish`. The broker splits and checks the lines. This sends them in parts, one after
//! another, so it always knows how many are confirmed.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use clap::ValueEnum;
use serde_json::json;
use ureq::http::Method;
use verdict_http::model::{BrokerView, LineFormat, PublishedLines, longest_line};

use crate::client::{Client, Refusal, encoded, path};
use crate::output::{Output, counted};
use crate::progress;

const READ_BYTES: usize = 1 << 20;
const PART_BYTES: usize = 8 << 20;

#[derive(clap::Args, Default)]
pub struct Args {
    pub topic: String,
    /// Standard input if left out, or `-`
    pub file: Option<PathBuf>,
    /// Take each message's key from this field of its JSON, such as `id` or `customer.id`
    #[arg(long, value_name = "FIELD")]
    pub key_field: Option<String>,
    /// Publish to this partition, instead of by key or in turn
    #[arg(long, value_name = "P")]
    pub partition: Option<u32>,
    /// What a line is
    #[arg(long, default_value = "values")]
    pub format: LineFormat,
}

pub fn run(client: &Client, out: Output, args: Args) -> Result<()> {
    let started = Instant::now();
    let published = publish_file(client, &args)?;
    let (messages, time) = (counted(published, "message"), started.elapsed());
    out.done(
        &json!({ "published": published }),
        format!("published {messages} to {} in {time:.2?}", args.topic),
    )
}

/// Returns how many messages there were, once all are durable.
pub fn publish_file(client: &Client, args: &Args) -> Result<u64> {
    let Some(file) = args.file.as_deref().filter(|file| *file != Path::new("-")) else {
        return publish(client, args, io::stdin(), None);
    };
    let input = File::open(file).with_context(|| format!("cannot open {}", file.display()))?;
    let metadata = input.metadata()?;
    publish(client, args, input, metadata.is_file().then_some(metadata.len()))
}

pub fn publish(
    client: &Client,
    args: &Args,
    input: impl Read + Send + 'static,
    length: Option<u64>,
) -> Result<u64> {
    let longest = longest_line(client.get::<BrokerView>("/v1/broker")?.max_message_bytes) as usize;
    let format = args.format.to_possible_value().expect("no format is hidden");
    let mut target = format!("{}/lines?format={}", path("topics", &args.topic), format.get_name());
    target.extend(args.key_field.as_ref().map(|field| format!("&key_field={}", encoded(field))));
    target.extend(args.partition.map(|partition| format!("&partition={partition}")));

    let (mut published, mut next_line) = (0, 1);
    let mut send = |part: &[u8]| -> Result<u64> {
        let target = format!("{target}&first_line={next_line}");
        let answer: PublishedLines = client
            .exchange(Method::POST, &target, "text/plain", part)
            .map_err(|error| with_progress(error, published))?;
        published += answer.published;
        next_line = answer.next_line;
        Ok(published)
    };
    // An unknown topic should be heard of before any input is waited for.
    let mut published = send(&[])?;

    let bar = match length {
        Some(_) => progress::bar(length, "{bar:30} {bytes}/{total_bytes}  {msg}  {eta} left"),
        None => progress::bar(None, "{spinner} {bytes}  {msg}"),
    };
    let (chunks, mut pending) = (read_ahead(input), Vec::new());
    while let Ok(first) = chunks.recv() {
        // Take what has been read by now and no more, so a slow source is published as it comes.
        let checked = pending.len().saturating_sub(1);
        for chunk in std::iter::once(first).chain(chunks.try_iter()) {
            let unreadable =
                |error| anyhow!("cannot read the input: {error}; {}", so_far(published));
            pending.extend_from_slice(&chunk.map_err(unreadable)?);
            if pending.len() >= PART_BYTES {
                break;
            }
        }
        let whole = match end_of_last_line(&pending[checked..]) {
            Some(end) => checked + end,
            // The broker will refuse it by its number. There is no need to hold all of it first.
            None if pending.len() > longest => pending.len(),
            None => continue,
        };
        published = send(&pending[..whole])?;
        pending.drain(..whole);
        bar.inc(whole as u64);
        bar.set_message(counted(published, "message"));
    }
    if pending.is_empty() { Ok(published) } else { send(&pending) }
}

/// A carriage return at the very end may yet be followed by its line feed.
fn end_of_last_line(bytes: &[u8]) -> Option<usize> {
    let bytes = bytes.strip_suffix(b"\r").unwrap_or(bytes);
    memchr::memrchr2(b'\n', b'\r', bytes).map(|at| at + 1)
}

fn read_ahead(mut input: impl Read + Send + 'static) -> mpsc::Receiver<io::Result<Vec<u8>>> {
    // A pipe gives 64 KiB at a time, and a part should be able to fill from one too.
    let (sender, receiver) = mpsc::sync_channel(32);
    std::thread::spawn(move || {
        let mut buffer = vec![0; READ_BYTES];
        loop {
            let chunk = match input.read(&mut buffer) {
                Ok(0) => return,
                read => read.map(|len| buffer[..len].to_vec()),
            };
            if sender.send(chunk).is_err() {
                return;
            }
        }
    });
    receiver
}

fn so_far(published: u64) -> String {
    format!("published {} before that", counted(published, "message"))
}

fn with_progress(error: anyhow::Error, published: u64) -> anyhow::Error {
    match error.downcast_ref::<Refusal>().map(|refusal| &refusal.0) {
        Some(failure) if failure.code != "outcome_unknown" => match failure.published {
            None if published == 0 => error,
            part => anyhow!("{error}; {}", so_far(published + part.unwrap_or(0))),
        },
        _ => {
            anyhow!("{error}; {}, and some after them may have been stored too", so_far(published))
        }
    }
}
