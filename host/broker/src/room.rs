//! Sharing out the room in queues that refuse overflow. Publishers take turns to measure it, so that
//! two cannot fill the same room, but none waits for another's sync.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::{Arc, Weak};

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
pub type Reservation = Arc<Shares>;

#[derive(Default)]
pub struct Reservations(Arc<Mutex<Vec<Weak<Shares>>>>);

/// While this lives, no one else is given room.
pub struct Turn {
    broker: Broker,
    earlier: OwnedMutexGuard<Vec<Weak<Shares>>>,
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
        let mut earlier = broker.shared.reservations.0.clone().lock_owned().await;
        earlier.retain(|reservation| reservation.strong_count() > 0);
        Turn { broker: broker.clone(), earlier, rooms: HashMap::new(), taken: Shares::new() }
    }

    /// Returns whether the queue has room for all of it.
    pub async fn take(&mut self, queue: SubscriptionId, amount: Amount) -> Result<bool> {
        let room = match self.rooms.entry(queue) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                place.insert(match measure(&self.broker, queue, &self.earlier).await {
                    Err(Error::Refused(_)) => Room { awaited: 0, left: Amount::ENDLESS },
                    room => room?,
                })
            }
        };
        let fits = room.take(amount).is_some();
        if fits {
            let taken = self.taken.entry(queue).or_default();
            *taken = taken.plus(amount);
        }
        Ok(fits)
    }

    pub fn end(mut self) -> Reservation {
        let reservation = Arc::new(self.taken);
        self.earlier.push(Arc::downgrade(&reservation));
        reservation
    }
}

async fn measure(broker: &Broker, id: SubscriptionId, earlier: &[Weak<Shares>]) -> Result<Room> {
    // Under the engine's lock, a message is either reserved or in the queue, and never both.
    let reserved = || {
        let shares = earlier.iter().filter_map(|shares| shares.upgrade()?.get(&id).copied());
        shares.fold(Amount::default(), Amount::plus)
    };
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
