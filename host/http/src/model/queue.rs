//! Subscriptions: their counts, their progress, and what pull consumers and operators send.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use verdict_node::SubscriptionInfo;
use verdict_node::rules::{Counts, Held, PartitionStatus, Timestamp, Until};

use super::{Amount, Declaration, MessageView, PolicyOptions, Size, Span, Start, rfc3339};

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewQueue {
    /// The topics that it reads. With none, it gets a topic of its own name.
    pub topics: Vec<String>,
    /// `earliest`, `latest`, an RFC 3339 time, how long ago, or `group:NAME`.
    #[schema(value_type = String)]
    pub from: Start,
    pub policy: PolicyOptions,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct MessageCounts {
    /// Including those that wait only for an earlier message.
    pub messages_ready: u64,
    /// Leased, or with a verdict that is not yet durable.
    pub messages_unacknowledged: u64,
    /// Waiting for a retry.
    pub messages_delayed: u64,
    /// Waiting for an operator.
    pub messages_blocked: u64,
    /// A durable total.
    pub messages_acked: u64,
    /// Dead letters that are neither redriven nor purged.
    pub messages_dead: u64,
    /// A durable total of those lost to a TTL, a length limit or a purge.
    pub messages_dropped: u64,
    /// A durable total of those that died under `on_dead: discard`, or that an AMQP consumer
    /// rejected with nowhere to go.
    pub messages_discarded: u64,
    /// A durable total of those that its dead-letter exchange sent on.
    pub messages_rerouted: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct QueueView {
    pub name: String,
    /// `queue`, `handler` for a handler's own subscription, or `share-group` for Kafka's.
    pub kind: String,
    pub topics: Vec<String>,
    pub paused: bool,
    #[serde(flatten)]
    pub counts: MessageCounts,
    /// Those that are asking for messages or hold some.
    pub consumers: usize,
    /// The age of the oldest lease, and its holder.
    pub oldest_unacknowledged_ms: Option<u64>,
    pub oldest_unacknowledged_by: Option<String>,
    pub policy: PolicyOptions,
    /// Only for a queue.
    #[serde(flatten)]
    pub declaration: Option<Declaration>,
    /// Only when one subscription is described.
    #[serde(flatten)]
    pub progress: Option<Progress>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Progress {
    pub partitions: Vec<PartitionProgress>,
    /// The first hundred messages that have failed and are not yet settled.
    pub retrying: Vec<Retrying>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct PartitionProgress {
    pub topic: String,
    pub partition: u32,
    pub end_offset: u64,
    /// How many of its messages are not yet settled.
    pub lag: u64,
    /// The stream that it is assigned to.
    pub owner: Option<String>,
    /// Why the broker cannot deliver from it.
    pub problem: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Retrying {
    pub topic: String,
    pub partition: u32,
    pub offset: u64,
    pub attempts: u32,
    /// `null` if it waits for an operator.
    pub next_attempt: Option<String>,
    /// How many later messages wait for it.
    pub holds_back: u64,
    pub reason: String,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LeaseRequest {
    /// The most messages to lease, up to 10,000. 1 by default.
    pub max: Option<u64>,
    /// 4MiB by default. The first message is leased whatever its size.
    #[schema(value_type = Option<Amount>)]
    pub max_bytes: Option<Size>,
    /// How long the messages stay leased. 30s by default.
    #[schema(value_type = Option<String>)]
    pub lease: Option<Span>,
    /// How long to wait if no message is ready.
    #[schema(value_type = Option<String>)]
    pub wait: Option<Span>,
    /// A name for operators to know this consumer by.
    pub consumer: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct MessageList<'a> {
    pub messages: Vec<MessageView<'a>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Verdicts {
    /// One receipt, or many.
    pub receipts: Vec<String>,
    /// For a nack or a reject.
    pub reason: Option<String>,
    /// For a nack, the wait before this one retry, in place of the backoff.
    #[schema(value_type = Option<String>)]
    pub after: Option<Span>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Settled {
    /// How many verdicts took effect. They are durable.
    pub settled: usize,
    /// Receipts whose lease had ended, or whose message had a verdict already.
    pub stale: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Replay {
    /// `earliest`, `latest`, an RFC 3339 time, how long ago, or `group:NAME`.
    #[schema(value_type = String)]
    pub from: Start,
}

/// One message of a subscription.
#[derive(Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(deny_unknown_fields)]
#[command(about = None, long_about = None)]
pub struct MessageAddress {
    /// Needed only if the subscription reads several topics
    #[arg(long)]
    pub topic: Option<String>,
    #[serde(default)]
    #[arg(long, default_value_t = 0, value_name = "P")]
    pub partition: u32,
    #[arg(long, value_name = "N")]
    pub offset: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct DeadQuery {
    /// The id to start at. To go on from a page, give its last id plus one.
    #[serde(default)]
    pub from_id: u64,
    /// 1,000 by default. A page also ends at 4MiB.
    pub limit: Option<u64>,
}

#[derive(Default, Serialize, Deserialize, ToSchema, clap::Args)]
#[serde(deny_unknown_fields)]
#[command(about = None, long_about = None)]
pub struct DeadSelection {
    /// Only the dead letter with this id, instead of all
    #[arg(long)]
    pub id: Option<u64>,
}

impl MessageCounts {
    /// Those that have yet to be acked or dead.
    pub fn unsettled(&self) -> u64 {
        self.messages_ready
            + self.messages_unacknowledged
            + self.messages_delayed
            + self.messages_blocked
    }
}

impl From<Counts> for MessageCounts {
    fn from(counts: Counts) -> MessageCounts {
        MessageCounts {
            messages_ready: counts.ready,
            messages_unacknowledged: counts.unacknowledged,
            messages_delayed: counts.delayed,
            messages_blocked: counts.blocked,
            messages_acked: counts.acked,
            messages_dead: counts.dead,
            messages_dropped: counts.dropped,
            messages_discarded: counts.discarded,
            messages_rerouted: counts.routed,
        }
    }
}

impl QueueView {
    pub(crate) fn new(info: SubscriptionInfo, now: Timestamp) -> QueueView {
        let (oldest, queue) = (info.oldest_holder.as_ref(), &info.subscription.queue);
        let kind = match info.subscription.owner {
            Some(_) => "handler",
            None if info.subscription.share_group => "share-group",
            None => "queue",
        };
        QueueView {
            name: info.subscription.name.to_string(),
            kind: kind.into(),
            topics: info.topics.iter().map(ToString::to_string).collect(),
            paused: info.paused,
            counts: info.counts.into(),
            consumers: info.consumers.len(),
            oldest_unacknowledged_ms: oldest
                .map(|holder| now.since(holder.since).as_millis() as u64),
            oldest_unacknowledged_by: oldest.map(|holder| holder.name.to_string()),
            policy: info.subscription.limits().into(),
            declaration: info.subscription.is_queue().then(|| Declaration {
                durable: queue.spec.durable,
                exclusive: queue.spec.exclusive.is_some(),
                auto_delete: queue.spec.auto_delete,
                arguments: queue.spec.arguments.to_json(),
                applied_policy: queue.policy.clone(),
            }),
            progress: None,
        }
    }
}

impl From<(Vec<PartitionStatus>, Vec<Held>)> for Progress {
    fn from((partitions, held): (Vec<PartitionStatus>, Vec<Held>)) -> Progress {
        let partitions = partitions.into_iter().map(|status| PartitionProgress {
            topic: status.topic.to_string(),
            partition: status.id.index,
            end_offset: status.end,
            lag: status.unsettled,
            owner: status.owner,
            problem: status.problem,
        });
        let retrying = held.into_iter().map(|held| Retrying {
            topic: held.topic.to_string(),
            partition: held.partition,
            offset: held.offset,
            attempts: held.waiting.attempts.count,
            next_attempt: match held.waiting.until {
                Until::Time(time) => Some(rfc3339(time)),
                Until::Turn | Until::Operator => None,
            },
            holds_back: held.holds_back,
            reason: held.waiting.reason,
        });
        Progress { partitions: partitions.collect(), retrying: retrying.collect() }
    }
}
