//! Showing that long work is going on. It draws on stderr, and only on a terminal.

use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};
use verdict_http::model::{HandlerView, MessageCounts, QueueView};

use crate::client::{Client, path};
use crate::output::Output;

const MIN_POLL: Duration = Duration::from_millis(10);
const MAX_POLL: Duration = Duration::from_millis(250);

/// A bar that clears itself when it is dropped.
pub fn bar(length: Option<u64>, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the templates are ours");
    let bar = length.map_or_else(ProgressBar::new_spinner, ProgressBar::new);
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

pub fn spinner(doing: &'static str) -> ProgressBar {
    bar(None, "{spinner} {msg} {elapsed}").with_message(doing)
}

pub fn summary(counts: &MessageCounts) -> String {
    let (acked, dead) = (HumanCount(counts.messages_acked), HumanCount(counts.messages_dead));
    format!("{acked} acked, {dead} dead, {} to go", HumanCount(counts.unsettled()))
}

/// Follows a queue or handler until it has nothing left to settle. It fails if that would take an
/// operator.
pub fn await_settled(client: &Client, name: &str) -> Result<MessageCounts> {
    let is_handler = client.get::<HandlerView>(&path("handlers", name)).is_ok();
    let bar = bar(Some(0), "{bar:30} {msg}");
    loop {
        let (counts, stuck) = if is_handler {
            let HandlerView { counts, state, problem, .. } = client.get(&path("handlers", name))?;
            let stuck = match (state.as_str(), problem) {
                ("suspended", Some(problem)) => Some(format!("is suspended ({problem})")),
                (state, _) => (state == "paused").then(|| "is paused".into()),
            };
            (counts, stuck)
        } else {
            let QueueView { counts, paused, .. } = client.get(&path("queues", name))?;
            (counts, paused.then(|| "is paused".into()))
        };
        let left = counts.unsettled();
        if left == 0 {
            return Ok(counts);
        }
        let blocked = (counts.messages_blocked > 0).then(|| "has a blocked message".into());
        if let Some(stuck) = stuck.or(blocked) {
            bail!("{name} {stuck}: {}", summary(&counts));
        }
        let total = left.max(bar.length().unwrap_or(0));
        bar.set_length(total);
        bar.set_position(total - left);
        bar.set_message(summary(&counts));
        // Often enough to time the work to within a percent.
        std::thread::sleep((bar.elapsed() / 100).clamp(MIN_POLL, MAX_POLL));
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = None::<&str>, about = None, long_about = None)]
pub struct Wait {
    /// Show progress until every message is acked or dead
    #[arg(long)]
    wait: bool,
}

impl Wait {
    pub fn if_asked(&self, client: &Client, out: Output, name: &str) -> Result<()> {
        if self.wait {
            let counts = await_settled(client, name)?;
            out.done(&counts, summary(&counts))?;
        }
        Ok(())
    }
}
