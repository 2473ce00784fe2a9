//! Sharing out the room in queues that refuse overflow. Publishers take turns to measure it, so that
//! two cannot fill the same room, but none waits for another's sync.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use tokio::sync::{Mutex, OwnedMutexGuard};
use verdict_core::SubscriptionId;

use crate::{Broker, Error, Result};

/// So many messages, with bodies of so many bytes.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Amount {
    pub messages: u64,
    pub bytes: u64,
}

type Shares = HashMap<SubscriptionId, Amount>;

/// Room that counts as filled for as long as this lives. It is dropped as its messages are applied.
pub struct Reservation {
    shares: Shares,
    totals: Arc<parking_lot::Mutex<Shares>>,
}

#[derive(Default)]
pub struct Reservations {
    turn: Arc<Mutex<()>>,
    totals: Arc<parking_lot::Mutex<Shares>>,
}

/// While this lives, no one else is given room.
pub struct Turn {
    broker: Broker,
    _turn: OwnedMutexGuard<()>,
    rooms: HashMap<SubscriptionId, Room>,
    taken: Shares,
}

struct Room {
    /// So many go straight to consumers, and take up no room.
    awaited: u64,
    left: Amount,
}

impl Amount {
    const ENDLESS: Amount = Amount { messages: u64::MAX, bytes: u64::MAX };

    fn plus(self, more: Amount) -> Amount {
        Amount { messages: self.messages + more.messages, bytes: self.bytes + more.bytes }
    }
}

impl Room {
    fn take(&mut self, Amount { messages, bytes }: Amount) -> Option<()> {
        if let Some(awaited) = self.awaited.checked_sub(messages) {
            self.awaited = awaited;
        } else {
            let messages = self.left.messages.checked_sub(messages - self.awaited)?;
            let left = Amount { messages, bytes: self.left.bytes.checked_sub(bytes)? };
            *self = Room { awaited: 0, left };
        }
        Some(())
    }
}

impl Turn {
    pub async fn await_next(broker: &Broker) -> Turn {
        let _turn = broker.shared.reservations.turn.clone().lock_owned().await;
        Turn { broker: broker.clone(), _turn, rooms: HashMap::new(), taken: Shares::new() }
    }

    /// Returns whether the queue has room for all of it.
    pub async fn take(&mut self, queue: SubscriptionId, amount: Amount) -> Result<bool> {
        let room = match self.rooms.entry(queue) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => place.insert(match measure(&self.broker, queue).await {
                Err(Error::Refused(_)) => Room { awaited: 0, left: Amount::ENDLESS },
                room => room?,
            }),
        };
        let fits = room.take(amount).is_some();
        if fits {
            let taken = self.taken.entry(queue).or_default();
            *taken = taken.plus(amount);
        }
        Ok(fits)
    }

    pub fn end(self) -> Reservation {
        let totals = self.broker.shared.reservations.totals.clone();
        for (&queue, &share) in &self.taken {
            totals
                .lock()
                .entry(queue)
                .and_modify(|total| *total = total.plus(share))
                .or_insert(share);
        }
        Reservation { shares: self.taken, totals }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let mut totals = self.totals.lock();
        for (queue, share) in &self.shares {
            let Some(total) = totals.remove(queue).filter(|total| total != share) else { continue };
            totals.insert(
                *queue,
                Amount {
                    messages: total.messages - share.messages,
                    bytes: total.bytes - share.bytes,
                },
            );
        }
    }
}

async fn measure(broker: &Broker, id: SubscriptionId) -> Result<Room> {
    // Under the engine's lock, a message is either reserved or in the queue, and never both.
    let reserved =
        || broker.shared.reservations.totals.lock().get(&id).copied().unwrap_or_default();
    loop {
        let (limit, appetite, length, coming) = broker.shared.dispatch(id, |d, _| {
            let limit = (d.subscription.limits().max_length, d.subscription.queue.rules.max_bytes);
            Ok((limit, d.appetite(), d.length()?, reserved()))
        })?;
        let length = length + coming.messages;
        let (staying, mut used) = (length.saturating_sub(appetite), 0);
        if limit.1.is_some() && staying > 0 {
            used = coming.bytes + broker.blocking(move |shared| shared.weight_of(id)).await?;
            if broker.shared.dispatch(id, |_, _| Ok(reserved()))? != coming {
                // Some arrived during the weighing, and may have been counted twice.
                continue;
            }
        }
        let left = |limit: Option<u64>, used| limit.unwrap_or(u64::MAX).saturating_sub(used);
        let left = Amount { messages: left(limit.0, staying), bytes: left(limit.1, used) };
        return Ok(Room { awaited: appetite.saturating_sub(length), left });
    }
}
