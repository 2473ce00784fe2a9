//! The side of a channel that pumps also use: its consumers, their prefetch, and what they hold.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use verdict_node::Place;

use crate::outlet::Outlet;
use crate::unacked::{Run, Unacked};

/// Its lock is taken before the outlet's, and held while a delivery is tagged and written.
pub struct SharedFlow {
    pub channel: u16,
    pub outlet: Arc<Outlet>,
    pub flow: Mutex<Flow>,
}

#[derive(Default)]
pub struct Flow {
    pub last_tag: u64,
    pub unacked: Unacked,
    /// Deliveries that were returned, and wait before they go back.
    pub pausing: HashMap<u64, Vec<Run>>,
    /// By a key that, unlike a tag, is never used again.
    pub consumers: HashMap<u64, Subscriber>,
    pub per_consumer: Load,
    pub per_channel: Load,
    /// What all its consumers hold.
    pub load: Load,
}

pub struct Subscriber {
    pub tag: String,
    pub place: Place,
    pub no_ack: bool,
    pub timeout: Option<Duration>,
    pub load: Load,
    /// The next message does not fit its prefetch.
    pub stuffed: bool,
    /// When it last concluded a message, or was given one while it had none.
    pub active: Instant,
    /// It holds a message that must be alone for this long.
    pub alone_for: Duration,
}

/// An amount of messages. As a prefetch limit, zero is none.
#[derive(Clone, Copy, Default)]
pub struct Load {
    pub messages: u64,
    pub bytes: u64,
}

impl Load {
    pub fn room_under(self, limit: Load) -> u64 {
        if limit.messages == 0 { u64::MAX } else { limit.messages.saturating_sub(self.messages) }
    }

    /// One message always fits, or a large one would never be delivered.
    pub fn fits(self, bytes: u64, limit: Load) -> bool {
        self.room_under(limit) > 0
            && (limit.bytes == 0 || self.messages == 0 || self.bytes + bytes <= limit.bytes)
    }

    pub fn add(&mut self, bytes: u64) {
        self.messages += 1;
        self.bytes += bytes;
    }

    fn remove(&mut self, run: &Run) {
        self.messages -= run.len();
        self.bytes -= run.bytes;
    }
}

impl Flow {
    /// Gives back the prefetch that these deliveries took up.
    pub fn free(&mut self, runs: &[Run]) {
        let now = Instant::now();
        for runs in runs.chunk_by(|a, b| a.consumer == b.consumer) {
            let Some(key) = runs[0].consumer else { continue };
            runs.iter().for_each(|run| self.load.remove(run));
            let Some(subscriber) = self.consumers.get_mut(&key) else { continue };
            runs.iter().for_each(|run| subscriber.load.remove(run));
            (subscriber.active, subscriber.alone_for) = (now, Duration::ZERO);
            subscriber.make_room();
        }
        if self.per_channel.messages > 0 || self.per_channel.bytes > 0 {
            self.consumers.values_mut().for_each(Subscriber::make_room);
        }
    }
}

impl Subscriber {
    pub fn make_room(&mut self) {
        self.stuffed = false;
        self.place.poke();
    }
}
