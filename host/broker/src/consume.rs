//! Consuming a subscription: waiting for a lease, reading its messages, and reporting verdicts.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use verdict_core::{self as rules, Handler, Lease, Offer, Offset, Round, Timestamp};

use crate::message::Source;
use crate::shared::Shared;
use crate::signal::{Listener, Subject};
use crate::{Broker, Commit, Error, Messages, Result};

/// How long a partition rests after its log could not be read, or its dead letters stored.
const REST: Duration = Duration::from_secs(10);

/// Counts as one of its subscription's consumers until it is dropped.
pub struct Consumer {
    shared: Arc<Shared>,
    identity: rules::Consumer,
    pub(crate) listener: Listener,
}

/// A lease that is given back when this is dropped, so no exit path can strand its messages.
pub struct Claim {
    shared: Arc<Shared>,
    pub lease: Lease,
    kept: bool,
}

impl Broker {
    /// A consumer for one stream of this version of a handler.
    pub fn stream(&self, name: Arc<str>, handler: &Handler) -> Result<Consumer> {
        let version = Some((handler.id, handler.version));
        let identity =
            rules::Consumer { name, subscription: handler.subscription, handler: version };
        Consumer::attach(&self.shared, identity)
    }
}

impl Consumer {
    pub(crate) fn attach(shared: &Arc<Shared>, identity: rules::Consumer) -> Result<Consumer> {
        shared.dispatch(identity.subscription, |dispatcher, _| {
            dispatcher.attach(&identity.name);
            Ok(())
        })?;
        let listener = shared.signals.listen(Subject::Subscription(identity.subscription));
        Ok(Consumer { shared: shared.clone(), identity, listener })
    }

    /// A claim, or else when there may be one even if nothing happens.
    pub(crate) fn try_claim(
        &self,
        max: u64,
        time: Option<Duration>,
    ) -> Result<Result<Claim, Option<Timestamp>>> {
        let offer = self.shared.dispatch(self.identity.subscription, |dispatcher, now| {
            dispatcher.lease(&self.identity, max, time.map(|time| now + time), now)
        })?;
        Ok(match offer {
            Offer::Lease(lease) => Ok(Claim::new(&self.shared, lease)),
            Offer::Nothing(until) => Err(until),
        })
    }

    /// Waits for `changed`, or until the time that `try_claim` named.
    pub(crate) async fn wait(&self, changed: impl Future<Output = ()>, until: Option<Timestamp>) {
        match until {
            Some(time) => {
                drop(tokio::time::timeout(time.since(self.shared.clock.now()), changed).await)
            }
            None => changed.await,
        }
    }

    pub fn is_suspended(&self) -> bool {
        let rules::Consumer { subscription, handler, .. } = self.identity;
        let suspended = self.shared.dispatch(subscription, |dispatcher, _| {
            Ok(handler.is_some_and(|(id, _)| dispatcher.suspension(id).is_some()))
        });
        suspended.unwrap_or(false)
    }

    /// Waits for up to `max` messages of one partition. Cancelling this loses nothing.
    pub async fn claim(&self, max: u64) -> Result<Claim> {
        loop {
            let changed = self.listener.next_change();
            match self.try_claim(max, None)? {
                Ok(claim) => return Ok(claim),
                Err(until) => self.wait(changed, until).await,
            }
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let _ = self.shared.dispatch(self.identity.subscription, |dispatcher, _| {
            dispatcher.detach(&self.identity.name);
            Ok(())
        });
    }
}

impl Claim {
    pub(crate) fn new(shared: &Arc<Shared>, lease: Lease) -> Claim {
        Claim { shared: shared.clone(), lease, kept: false }
    }

    /// A view of a lease that a client holds. Dropping it leaves the lease alone.
    pub(crate) fn borrowed(shared: &Arc<Shared>, lease: Lease) -> Claim {
        Claim { shared: shared.clone(), lease, kept: true }
    }

    /// Leaves the lease with a client, until it is settled or expires.
    pub(crate) fn keep(mut self) {
        self.kept = true;
    }

    /// Reads the first of these leased offsets, about `max_bytes` of them. It may wait for the disk.
    pub(crate) fn read(&self, offsets: &[Range<Offset>], max_bytes: u64) -> Result<Messages> {
        let Lease { topic, partition, redriven, .. } = &self.lease;
        let source =
            Source { topic: topic.clone(), partition: *partition, as_originals: *redriven };
        source.read(&self.shared.logs, offsets, max_bytes).inspect_err(|error| self.give_up(error))
    }

    /// Reads the lease's first messages, and begins a round over them.
    pub fn open(&self, max_bytes: u64) -> Result<(Messages, Round)> {
        let messages = self.read(&self.lease.offsets, max_bytes)?;
        let mut held = HashSet::new();
        if self.lease.may_meet_held_keys() {
            let keys = messages.iter().filter_map(|message| message.ok()?.key);
            held = self
                .shared
                .dispatch(self.lease.subscription, |d, _| d.held_keys(&self.lease, keys))?;
        }
        Ok((messages, Round::new(self.lease.clone(), held)))
    }

    /// Gives back a lease that cannot be served, and shows why where its subscription is described.
    pub fn give_up(&self, error: &Error) {
        let Lease { topic, partition, subscription, .. } = &self.lease;
        let given_up = self.shared.dispatch(*subscription, |dispatcher, now| {
            Ok(dispatcher.release_and_rest(&self.lease, error.to_string(), now + REST))
        });
        if matches!(given_up, Ok(true)) {
            tracing::error!(%topic, partition = partition.index, %error, "delivery is held up");
            self.shared.signals.wake(Subject::Subscription(*subscription));
        }
    }

    /// Proposes what the round has recorded. Returns the offsets that were still in the lease.
    pub fn report(&self, round: &mut Round) -> Result<(Vec<Range<Offset>>, Commit)> {
        let mut report = round.take_report();
        // Dead letters may use half of the reserve. The rest keeps acks and purges going.
        let room = match report.letter_bytes() {
            0 => Ok(()),
            bytes => self.shared.check_disk(bytes, self.shared.config.disk_reserve_bytes / 2),
        };
        if room.is_err() {
            report.stop_short_of_letters();
        }
        let reported = self.shared.propose(self.lease.subscription, |d, now| d.settle(report, now));
        room.inspect_err(|error| self.give_up(error)).and(reported)
    }

    /// Gives back the lease's messages from `offset` on, with no attempt counted.
    pub fn release_from(&self, offset: Offset) {
        let Lease { id, subscription, .. } = self.lease;
        let _ = self.shared.dispatch(subscription, |d, _| Ok(d.release(id, offset..Offset::MAX)));
        self.shared.signals.wake(Subject::Subscription(subscription));
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if !self.kept {
            self.release_from(0);
        }
    }
}
