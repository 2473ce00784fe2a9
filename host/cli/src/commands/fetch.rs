//! `verdict fetch`

use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::sync::mpsc;

use anyhow::Result;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use verdict_http::model::{MessageView, Page, Size, TopicView};

use crate::client::{Client, path};
use crate::output::{Output, printable, write_json};

const PAGE_BYTES: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    topic: String,
    /// Only this partition, instead of each in turn
    #[arg(long, value_name = "P")]
    partition: Option<u32>,
    /// Start at this offset, instead of the oldest
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    offset: u64,
    /// Stop before the message that would pass this many bytes; the first is always shown
    #[arg(long, value_name = "SIZE")]
    max_bytes: Option<Size>,
    /// Keep waiting for new messages
    #[arg(long)]
    follow: bool,
    /// Print only the values, a line each, as `publish` reads them
    #[arg(long, conflicts_with = "json")]
    values: bool,
}

struct Cursor {
    path: String,
    offset: u64,
}

impl Cursor {
    fn next(&mut self, client: &Client, max_bytes: u64, wait: &str) -> Result<Page<'static>> {
        let query = format!("offset={}&max_bytes={max_bytes}&wait={wait}", self.offset);
        let page: Page<'_> = client.get(&format!("{}?{query}", self.path))?;
        self.offset = page.next_offset;
        Ok(page)
    }
}

pub fn run(client: &Client, out: Output, args: Args) -> Result<()> {
    let topic_path = path("topics", &args.topic);
    let topic: TopicView = client.get(&topic_path)?;
    let cursor = |partition, offset| Cursor {
        path: format!("{topic_path}/partitions/{partition}/messages"),
        offset,
    };
    let mut cursors: Vec<_> = match args.partition.or((topic.logs.len() == 1).then_some(0)) {
        Some(partition) => vec![cursor(partition, args.offset)],
        None => topic
            .logs
            .iter()
            .map(|log| cursor(log.partition, args.offset.min(log.end_offset)))
            .collect(),
    };

    let mut printer = Printer {
        out: BufWriter::new(io::stdout().lock()),
        json: out.json,
        values: args.values,
        room: args.max_bytes.map_or(u64::MAX, |size| size.0),
        started: false,
    };
    for cursor in &mut cursors {
        // What arrives meanwhile is left to --follow, or this might never end.
        let mut end = None;
        while end.is_none_or(|end| cursor.offset < end) {
            let page = cursor.next(client, printer.room.min(PAGE_BYTES), "0s")?;
            end.get_or_insert(page.end_offset);
            if !printer.print(&page)? {
                return Ok(());
            }
        }
    }
    if args.follow {
        let (sender, pages) = mpsc::sync_channel(0);
        for mut cursor in cursors {
            let (client, sender) = (client.clone(), sender.clone());
            std::thread::spawn(move || {
                while sender.send(cursor.next(&client, PAGE_BYTES, "1m")).is_ok() {}
            });
        }
        while printer.print(&pages.recv()??)? {}
    }
    Ok(())
}

/// Rows are printed as they come, so the columns have fixed widths.
struct Printer {
    out: BufWriter<StdoutLock<'static>>,
    json: bool,
    values: bool,
    room: u64,
    started: bool,
}

type Text<'a> = Option<Option<std::borrow::Cow<'a, str>>>;

fn bytes(text: &Text<'_>, base64: &Option<String>) -> Vec<u8> {
    match (text, base64) {
        (Some(Some(text)), _) => text.as_bytes().into(),
        (_, base64) => base64.iter().flat_map(|b| BASE64_STANDARD.decode(b)).flatten().collect(),
    }
}

/// A key or value as a table shows it.
pub fn shown(text: &Text<'_>, base64: &Option<String>) -> String {
    match (text, base64) {
        (Some(Some(text)), _) => printable(text).into(),
        (_, Some(base64)) => format!("base64:{}", printable(base64)),
        _ => "-".into(),
    }
}

fn size(message: &MessageView<'_>) -> u64 {
    let headers =
        message.headers.iter().map(|h| h.name.len() + bytes(&h.value, &h.value_base64).len());
    let (key, value) =
        (bytes(&message.key, &message.key_base64), bytes(&message.value, &message.value_base64));
    (key.len() + value.len() + headers.sum::<usize>()) as u64
}

impl Printer {
    /// Returns whether there is room for more.
    fn print(&mut self, page: &Page<'_>) -> io::Result<bool> {
        let raw = self.values && !self.out.get_ref().is_terminal();
        let mut fits = true;
        for message in &page.messages {
            let size = size(message);
            fits = size <= self.room || !self.started;
            if !fits {
                break;
            }
            self.room = self.room.saturating_sub(size);
            self.print_one(message, raw)?;
            self.started = true;
        }
        self.out.flush().map(|()| fits)
    }

    fn print_one(&mut self, message: &MessageView<'_>, raw: bool) -> io::Result<()> {
        let MessageView { partition, offset, key, key_base64, value, value_base64, .. } = message;
        if self.json {
            write_json(&mut self.out, message)
        } else if raw {
            self.out.write_all(&bytes(value, value_base64))?;
            self.out.write_all(b"\n")
        } else if self.values {
            writeln!(self.out, "{}", shown(value, value_base64))
        } else {
            if !self.started {
                writeln!(self.out, "PARTITION  OFFSET      KEY               VALUE")?;
            }
            let (key, value) = (shown(key, key_base64), shown(value, value_base64));
            writeln!(self.out, "{partition:<9}  {offset:<10}  {key:<16}  {value}")
        }
    }
}
