//! One queue, as a protocol with RabbitMQ's semantics uses it: counting, getting a single message,
//! and saying what became of messages that were delivered.

use std::ops::Range;
use std::sync::Arc;

use verdict_core::{self as rules, Lease, Offset, SubscriptionId, Verdict};

use crate::retention::retry_if_gone;
use crate::shared::Shared;
use crate::signal::Subject;
use crate::{Broker, Claim, Commit, Messages, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Conclusion {
    Ack,
    Reject,
    /// The consumer gave it back.
    Requeue,
    /// The consumer went away with it.
    Lost,
}

#[derive(Clone, Copy, Default)]
pub struct QueueCounts {
    pub ready: u64,
    pub consumers: usize,
    /// How many messages it has ever had.
    pub appended: u64,
}

impl Broker {
    /// Counts a queue's messages and consumers. This is a use of it, and puts off its expiry.
    pub async fn queue_counts(&self, id: SubscriptionId) -> Result<QueueCounts> {
        let ((), mut deletion) = self.shared.propose(id, |dispatcher, now| {
            dispatcher.touch(now);
            if dispatcher.is_retiring() {
                // It is too late to save it. Proposing that again is a way to wait for the outcome.
                dispatcher.retire();
            }
            Ok(())
        })?;
        deletion.finish().await;
        self.review(id).await?;
        self.shared.dispatch(id, |d, now| {
            let appended = d.state().appended_to(d.subscription);
            Ok(QueueCounts { ready: d.counts(now)?.ready, consumers: d.attached(), appended })
        })
    }

    /// Leases the next message, if there is one, until it is concluded. Also returns how many are left.
    pub async fn get(
        &self,
        id: SubscriptionId,
        name: &str,
    ) -> Result<Option<(Arc<Lease>, Messages, u64)>> {
        let left = self.queue_counts(id).await?.ready.saturating_sub(1);
        let identity = rules::Consumer { pushed: true, ..rules::Consumer::named(name, id) };
        let take = move |shared: &Arc<Shared>| {
            while let Ok(claim) = Claim::try_take(shared, &identity, 1, None)? {
                let (messages, commit) = claim.hand_over(0, |messages| messages.len().min(1))?;
                if messages.count() > 0 {
                    let lease = Arc::new(claim.lease.clone());
                    claim.keep();
                    return Ok(Some((lease, messages, left)));
                }
                // It had expired, or was lined up by its key.
                commit.wait();
            }
            Ok(None)
        };
        self.blocking(move |shared| retry_if_gone(|| take(shared))).await
    }

    /// `offsets` must be ascending. Once the commit is done, the queue shows the result.
    pub async fn conclude(
        &self,
        lease: &Lease,
        offsets: Vec<Range<Offset>>,
        how: Conclusion,
    ) -> Result<Commit> {
        let verdict = match how {
            Conclusion::Ack => Verdict::Ack,
            Conclusion::Reject => Verdict::Reject("rejected".into()),
            Conclusion::Requeue | Conclusion::Lost if !lease.counts_returns => {
                let ((), commit) = self.shared.propose(lease.subscription, |dispatcher, _| {
                    dispatcher.put_back(lease.id, &offsets);
                    dispatcher.enforce_limits()
                })?;
                self.shared.signals.wake(Subject::Subscription(lease.subscription));
                return Ok(commit);
            }
            Conclusion::Requeue => {
                Verdict::Nack { reason: "returned by its consumer".into(), after: None }
            }
            Conclusion::Lost => Verdict::Fault("its consumer was lost".into()),
        };
        let claim = Claim::borrowed(&self.shared, lease.narrowed(offsets));
        let ruled = match verdict {
            Verdict::Ack => claim.rule_on_all(&verdict),
            verdict => self.blocking(move |_| claim.rule_on_all(&verdict)).await,
        };
        Ok(ruled?.1)
    }
}
