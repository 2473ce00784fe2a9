//! What a connection has yet to write, and the task that writes it.

use std::collections::HashMap;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::tcp::OwnedWriteHalf;
use tokio::sync::{Notify, watch};
use verdict_node::{Broker, Conclusion, Place};

use crate::frame;
use crate::reply::Reply;
use crate::unacked::{self, Run};

/// Deliveries stop while this much is waiting, so a client that does not read costs little.
const FULL_BYTES: usize = 512 << 10;
/// How long the last words get to reach a client.
const LINGER: Duration = Duration::from_secs(2);

pub struct Outlet {
    pub frame_max: usize,
    pending: Mutex<Parcel>,
    filled: Notify,
    emptied: Notify,
    closed: watch::Sender<bool>,
}

#[derive(Default)]
pub struct Parcel {
    pub bytes: Vec<u8>,
    /// Deliveries that need no ack. They are settled once the bytes are written.
    pub settle_after: Vec<Run>,
    /// Consumers that found it full, by their keys.
    waiting: HashMap<u64, Place>,
}

impl Parcel {
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= FULL_BYTES
    }
}

impl Outlet {
    pub fn new(frame_max: usize) -> Outlet {
        let (pending, filled, emptied, closed) = Default::default();
        Outlet { frame_max, pending, filled, emptied, closed }
    }

    /// Adds frames, with nothing between them.
    pub fn write<T>(&self, write: impl FnOnce(&mut Parcel) -> T) -> T {
        let result = write(&mut self.pending.lock());
        self.filled.notify_one();
        result
    }

    pub fn send(&self, channel: u16, reply: Reply<'_>) {
        self.write(|parcel| reply.write(channel, &mut parcel.bytes));
    }

    /// If it has no room for deliveries, the consumer is poked when it has.
    pub fn has_room_for(&self, key: u64, place: &Place) -> bool {
        let mut pending = self.pending.lock();
        if pending.is_full() {
            pending.waiting.entry(key).or_insert_with(|| place.clone());
        }
        !pending.is_full()
    }

    pub fn waiting_bytes(&self) -> usize {
        self.pending.lock().bytes.len()
    }

    /// Resolves when what is waiting now has been taken to be written.
    pub async fn emptied(&self) {
        self.emptied.notified().await;
    }

    /// Makes the writer finish. Nothing may be added after this.
    pub fn close(&self) {
        self.closed.send_replace(true);
    }

    /// Resolves once it is closed, or the socket has failed.
    pub async fn closed(&self) {
        let _ = self.closed.subscribe().wait_for(|&closed| closed).await;
    }

    fn take(&self, spare: Vec<u8>) -> Parcel {
        let parcel = std::mem::replace(
            &mut *self.pending.lock(),
            Parcel { bytes: spare, ..Parcel::default() },
        );
        parcel.waiting.values().for_each(Place::poke);
        self.emptied.notify_one();
        parcel
    }

    /// Writes until it is closed or the socket fails. Returns the deliveries that did not get out.
    pub async fn run(
        &self,
        mut socket: OwnedWriteHalf,
        heartbeat: Option<Duration>,
        broker: &Broker,
    ) -> Vec<Run> {
        let mut spare = Vec::new();
        loop {
            let closed = *self.closed.borrow();
            let Parcel { mut bytes, settle_after, .. } = self.take(spare);
            if bytes.is_empty() && closed {
                return settle_after;
            }
            if bytes.is_empty() {
                tokio::select! {
                    () = self.filled.notified() => {}
                    () = self.closed() => {}
                    () = tokio::time::sleep(heartbeat.unwrap_or_default() / 2), if heartbeat.is_some() => {
                        self.write(|parcel| frame::write(&mut parcel.bytes, frame::HEARTBEAT, 0, |_| {}));
                    }
                }
                spare = if bytes.capacity() > 2 * FULL_BYTES { Vec::new() } else { bytes };
                continue;
            }
            let written = tokio::select! {
                biased;
                written = socket.write_all(&bytes) => written.is_ok(),
                () = async { self.closed().await; tokio::time::sleep(LINGER).await } => false,
            };
            if !written {
                self.close();
                return settle_after;
            }
            unacked::conclude(broker, settle_after, Conclusion::Ack).await;
            bytes.clear();
            spare = bytes;
        }
    }

    /// The deliveries that were added after the socket failed.
    pub fn take_unwritten(&self) -> Vec<Run> {
        self.take(Vec::new()).settle_after
    }
}
