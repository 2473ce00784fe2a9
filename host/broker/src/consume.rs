//! A consumer of a subscription, and waiting for its next lease.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use verdict_core::{self as rules, Handler, Timestamp};

use crate::shared::Shared;
use crate::signal::{Listener, Subject};
use crate::{Broker, Claim, Result};

/// Counts as one of its subscription's consumers until it is dropped.
pub struct Consumer {
    shared: Arc<Shared>,
    pub(crate) identity: rules::Consumer,
    attached: AtomicBool,
    pub(crate) listener: Listener,
}

impl Broker {
    /// A consumer for one stream of this version of a handler.
    pub fn stream(&self, name: &str, handler: &Handler) -> Result<Consumer> {
        let identity = rules::Consumer::named(name, handler.subscription);
        Consumer::attach(
            &self.shared,
            rules::Consumer { handler: Some((handler.id, handler.version)), ..identity },
        )
    }
}

impl Consumer {
    pub(crate) fn attach(shared: &Arc<Shared>, identity: rules::Consumer) -> Result<Consumer> {
        shared.dispatch(identity.subscription, |dispatcher, _| {
            dispatcher.attach(&identity.name);
            Ok(())
        })?;
        let listener = shared.signals.listen(Subject::Subscription(identity.subscription));
        Ok(Consumer { shared: shared.clone(), identity, attached: true.into(), listener })
    }

    /// Stops counting, even if it is still in use somewhere for a moment.
    pub(crate) fn detach(&self) {
        if self.attached.swap(false, Ordering::Relaxed) {
            let _ = self.shared.dispatch(self.identity.subscription, |dispatcher, now| {
                dispatcher.detach(&self.identity.name, now);
                Ok(())
            });
        }
    }

    pub(crate) fn try_claim(
        &self,
        max: u64,
        time: Option<Duration>,
        busy_for: Option<Duration>,
    ) -> Result<Result<Claim, Option<Timestamp>>> {
        let identity = rules::Consumer { busy_for, ..self.identity.clone() };
        Claim::try_take(&self.shared, &identity, max, time)
    }

    pub fn is_suspended(&self) -> bool {
        let rules::Consumer { subscription, handler, .. } = self.identity;
        let suspended = self.shared.dispatch(subscription, |dispatcher, _| {
            Ok(handler.is_some_and(|(id, _)| dispatcher.suspension(id).is_some()))
        });
        suspended.unwrap_or(false)
    }

    /// Up to `max` messages of one partition, if there are any now.
    pub fn claim_now(&self, max: u64) -> Option<Claim> {
        self.try_claim(max, None, None).ok()?.ok()
    }

    /// Waits for up to `max` messages of one partition. Cancelling this loses nothing.
    pub async fn claim(&self, max: u64) -> Result<Claim> {
        loop {
            let changed = self.listener.next_change();
            match self.try_claim(max, None, None)? {
                Ok(claim) => return Ok(claim),
                Err(until) => self.shared.wait(changed, until).await,
            }
        }
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        self.detach();
    }
}
