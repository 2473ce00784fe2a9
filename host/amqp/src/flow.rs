//! The side of a channel that pumps also use: its consumers, their prefetch, and what they hold.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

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
    /// It holds a message that must be alone.
    pub isolated: bool,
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
        let shared = self.per_channel.messages > 0 || self.per_channel.bytes > 0;
        for (key, run) in runs.iter().filter_map(|run| Some((run.consumer?, run))) {
            self.load.remove(run);
            if let Some(subscriber) = self.consumers.get_mut(&key) {
                subscriber.load.remove(run);
                subscriber.isolated &= subscriber.load.messages > 0;
            }
        }
        let affected = |key: &u64| shared || runs.iter().any(|run| run.consumer == Some(*key));
        self.consumers.iter_mut().filter(|(key, _)| affected(key)).for_each(|(_, s)| s.make_room());
    }
}

impl Subscriber {
    pub fn make_room(&mut self) {
        self.stuffed = false;
        self.place.poke();
    }
}
