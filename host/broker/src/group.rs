//! What a rebalance needs from the broker: each partition's load, and a safe way to move it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use verdict_core::{Command, PartitionId, PartitionStatus, SubscriptionId, group};

use crate::signal::Subject;
use crate::{Broker, Result};

/// An arrival rate is the average over this long.
const RATE_WINDOW: Duration = Duration::from_secs(10);

pub struct PartitionLoad {
    pub status: PartitionStatus,
    pub messages_per_second: f64,
}

/// A handler's stream or a Kafka consumer, as an assignor sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: Arc<str>,
    pub topics: Vec<String>,
    pub labels: Vec<(String, String)>,
}

pub struct Plan {
    /// The partitions that get a new owner.
    pub moves: Vec<(PartitionId, String)>,
    /// What the group's assignor did wrong, if the fallback had to step in.
    pub fault: Option<String>,
}

impl Plan {
    /// For when no assignor can run: no partition may go unread, so each that needs an owner goes
    /// to the member with the fewest.
    pub(crate) fn of_last_resort(
        members: &[Member],
        loads: &[PartitionLoad],
        fault: String,
    ) -> Plan {
        let mut counts = loads.iter().filter_map(|load| load.status.owner.as_deref()).counts();
        let mut moves = Vec::new();
        for of_topic in loads.chunk_by(|a, b| a.status.topic == b.status.topic) {
            let wants =
                |member: &&Member| member.topics.iter().any(|t| **t == *of_topic[0].status.topic);
            let takers: BTreeSet<&str> =
                members.iter().filter(wants).map(|member| &*member.id).collect();
            for PartitionLoad { status, .. } in of_topic {
                if !status.owner.as_deref().is_some_and(|owner| takers.contains(owner))
                    && let Some(&taker) = takers.iter().min_by_key(|&&taker| counts.get(taker))
                {
                    *counts.entry(taker).or_default() += 1;
                    moves.push((status.id, taker.to_owned()));
                }
            }
        }
        Plan { moves, fault: Some(fault) }
    }
}

impl Member {
    pub(crate) fn of_group(id: &Arc<str>, member: &group::Member) -> Member {
        let client = &member.client;
        let labels = [
            ("instance", client.instance.as_deref()),
            ("node", Some(&client.host)),
            ("rack", client.rack.as_deref()),
            ("client", Some(&client.id)),
        ];
        Member {
            id: id.clone(),
            topics: member.topics.iter().map(|topic| topic.to_string()).collect(),
            labels: labels
                .into_iter()
                .filter_map(|(name, text)| Some((name.into(), text?.into())))
                .collect(),
        }
    }
}

impl Broker {
    /// The partitions of a subscription's topics, by topic name and then number.
    pub async fn partition_loads(&self, id: SubscriptionId) -> Result<Vec<PartitionLoad>> {
        let (mut statuses, dead) =
            self.shared.dispatch(id, |d, _| Ok((d.partition_statuses()?, d.subscription.dead)))?;
        statuses.retain(|status| status.id != dead);
        statuses.sort_by(|a, b| (&a.topic, a.id.index).cmp(&(&b.topic, b.id.index)));
        self.loads(statuses).await
    }

    pub(crate) async fn loads(&self, statuses: Vec<PartitionStatus>) -> Result<Vec<PartitionLoad>> {
        self.blocking(move |shared| {
            let since = shared.clock.now() - RATE_WINDOW;
            let load = |status: PartitionStatus| {
                // A log that cannot be read still needs an owner, who will report it.
                let first = shared.logs.first_since(status.id, since).unwrap_or(None);
                let arrived = first.map_or(0, |first| status.end.saturating_sub(first));
                PartitionLoad {
                    status,
                    messages_per_second: arrived as f64 / RATE_WINDOW.as_secs_f64(),
                }
            };
            Ok(statuses.into_iter().map(load).collect())
        })
        .await
    }

    /// Gives partitions to new owners. Only those partitions pause: their old owners get `grace` to
    /// finish what they hold, and then lose it.
    pub async fn move_partitions(
        &self,
        subscription: SubscriptionId,
        owners: Vec<(PartitionId, String)>,
        grace: Duration,
    ) -> Result<()> {
        let moving: BTreeSet<_> = owners.iter().map(|(partition, _)| *partition).collect();
        let listener = self.shared.signals.listen(Subject::Subscription(subscription));
        let deadline = tokio::time::Instant::now() + grace;
        loop {
            let changed = listener.next_change();
            let idle = self.shared.dispatch(subscription, |d, _| Ok(d.close_for_move(&moving)))?;
            if idle || tokio::time::timeout_at(deadline, changed).await.is_err() {
                return self.commit(Command::Assign { subscription, owners }).await.map(drop);
            }
        }
    }
}
