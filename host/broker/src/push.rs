//! Pushing a queue's messages to its consumers. One task for each queue deals them out in turn.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use verdict_core::{self as rules, Lease, Roster, Seat, SubscriptionId};

use crate::deal::deal;
use crate::signal::Subject;
use crate::{Broker, Consumer, Message, Result};

/// A front end's side of one consumer. None of these may block.
pub trait Sink: Send + Sync {
    fn credit(&self) -> Credit;
    /// Takes as many of the first messages as it can, and returns how many. Those are then its to
    /// [conclude](Broker::conclude). If it takes none, its credit must be zero until that changes.
    fn deliver(&self, lease: &Arc<Lease>, messages: &[Message<'_>]) -> usize;
    /// The queue was deleted.
    fn cancel(&self);
}

#[derive(Clone, Copy, Default)]
pub struct Credit {
    pub messages: u64,
    /// If it holds messages, for how long it has concluded none.
    pub busy_for: Option<Duration>,
    /// When its credit will grow by itself.
    pub more_in: Option<Duration>,
}

pub(crate) struct Member {
    pub consumer: Consumer,
    pub sink: Arc<dyn Sink>,
}

pub(crate) type Seats = Mutex<Roster<Arc<Member>>>;

/// The queues that have consumers to push to.
#[derive(Default)]
pub struct Rosters(Mutex<HashMap<SubscriptionId, Arc<Seats>>>);

/// A consumer's place on its queue's roster.
#[derive(Clone)]
pub struct Place {
    broker: Broker,
    queue: SubscriptionId,
    roster: Arc<Seats>,
    seat: u64,
}

impl Broker {
    /// Starts pushing to `seat`'s sink, until it [leaves](Place::leave).
    pub fn push_to(
        &self,
        queue: SubscriptionId,
        name: &str,
        seat: Seat<Arc<dyn Sink>>,
    ) -> Result<Place> {
        let Seat { priority, exclusive, consumer: sink } = seat;
        let mut rosters = self.shared.rosters.0.lock();
        let taken = rosters.get(&queue).is_some_and(|roster| roster.lock().is_exclusive());
        self.shared.dispatch(queue, |dispatcher, _| {
            let name = &dispatcher.subscription.name;
            let refusal =
                || Err(rules::Error::Forbidden(format!("the queue {name:?} is in exclusive use")));
            if taken || (exclusive && dispatcher.attached() > 0) { refusal() } else { Ok(()) }
        })?;
        let identity = rules::Consumer { pushed: true, ..rules::Consumer::named(name, queue) };
        let member = Member { consumer: Consumer::attach(&self.shared, identity)?, sink };

        let roster = match rosters.entry(queue) {
            Entry::Occupied(roster) => roster.get().clone(),
            Entry::Vacant(place) => {
                let roster = place.insert(Arc::default()).clone();
                tokio::spawn(self.clone().pump(queue, roster.clone()));
                roster
            }
        };
        let seat = roster.lock().join(Seat { priority, exclusive, consumer: Arc::new(member) });
        Ok(Place { broker: self.clone(), queue, roster, seat })
    }

    async fn pump(self, queue: SubscriptionId, roster: Arc<Seats>) {
        let listener = self.shared.signals.listen(Subject::Subscription(queue));
        loop {
            let changed = listener.next_change();
            {
                let mut rosters = self.shared.rosters.0.lock();
                if roster.lock().is_empty() {
                    rosters.remove(&queue);
                    let _ = self.shared.dispatch(queue, |dispatcher, _| dispatcher.set_appetite(0));
                    return;
                }
            }
            let dealt = roster.clone();
            match self.blocking(move |shared| deal(shared, queue, &dealt)).await {
                Ok(until) => self.shared.wait(changed, until).await,
                Err(_) => break,
            }
        }
        self.shared.rosters.0.lock().remove(&queue);
        let members = std::mem::take(&mut *roster.lock());
        members.in_order(false).iter().for_each(|(_, seat)| seat.consumer.sink.cancel());
    }
}

impl Place {
    /// Call this when the sink's credit has grown.
    pub fn poke(&self) {
        self.broker.shared.signals.wake(Subject::Subscription(self.queue));
    }

    /// Lets the queue's other consumers go first, as before it returns a message.
    pub fn give_way(&self) {
        self.roster.lock().end_turn(self.seat);
    }

    /// Stops pushing to it. If it was the last consumer of an auto-delete queue, the queue goes.
    pub async fn leave(self) {
        let Some(member) = self.roster.lock().leave(self.seat) else { return };
        member.consumer.detach();
        self.poke();
        let retired = self.broker.shared.propose(self.queue, |dispatcher, _| {
            if dispatcher.subscription.queue.spec.auto_delete && dispatcher.attached() == 0 {
                dispatcher.retire();
            }
            Ok(())
        });
        if let Ok(((), mut commit)) = retired {
            commit.finish().await;
        }
    }
}
