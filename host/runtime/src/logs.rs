//! The latest lines that a handler printed, and its faults, each with the message behind it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use verdict_node::Message;
use verdict_node::rules::{Offset, Timestamp};

/// For each handler. The oldest lines make way.
const MAX_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    Stdout,
    Stderr,
    Broker,
}

#[derive(Clone, Debug)]
pub struct Line {
    /// Counts from zero when the broker starts.
    pub number: u64,
    pub time: Timestamp,
    pub origin: Origin,
    pub topic: Arc<str>,
    pub partition: u32,
    pub offset: Offset,
    pub text: String,
}

#[derive(Default)]
pub struct Log {
    recent: Mutex<Recent>,
    grew: Notify,
}

#[derive(Default)]
struct Recent {
    lines: VecDeque<Line>,
    bytes: usize,
    next: u64,
}

impl Line {
    fn cost(&self) -> usize {
        size_of::<Line>() + self.text.len()
    }
}

impl Log {
    pub fn write(&self, time: Timestamp, message: &Message<'_>, origin: Origin, text: &str) {
        let (topic, partition, offset) =
            (Arc::from(message.topic), message.partition, message.offset);
        let recent = &mut *self.recent.lock();
        for text in text.lines().filter(|line| !line.is_empty()) {
            let (number, topic, text) = (recent.next, Arc::clone(&topic), text.to_owned());
            let line = Line { number, time, origin, topic, partition, offset, text };
            recent.next += 1;
            recent.bytes += line.cost();
            recent.lines.push_back(line);
            while recent.bytes > MAX_BYTES {
                recent.bytes -= recent.lines.pop_front().map_or(recent.bytes, |line| line.cost());
            }
        }
        self.grew.notify_waiters();
    }

    pub async fn read(&self, from: u64, wait: Duration) -> Vec<Line> {
        let lines = || -> Vec<Line> {
            let recent = self.recent.lock();
            // A number from the future was given out before a restart.
            let from = if from > recent.next { 0 } else { from };
            recent.lines.iter().skip_while(|line| line.number < from).cloned().collect()
        };
        let grew = self.grew.notified();
        match lines() {
            none if none.is_empty() => {
                tokio::time::timeout(wait, grew).await.map_or(none, |()| lines())
            }
            some => some,
        }
    }
}
