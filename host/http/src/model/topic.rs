//! Topics.

use clap::Args;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use verdict_node::TopicInfo;
use verdict_node::rules::{Role, TopicSettings};

use super::{Amount, Limit, Size, Span, set};

/// In a request, what is left out keeps its value.
#[derive(Clone, Default, Serialize, Deserialize, ToSchema, Args)]
#[serde(deny_unknown_fields)]
#[command(about = None, long_about = None)]
pub struct TopicOptions {
    /// How many partitions it has; this can only grow [default: 1]
    #[arg(long, value_name = "N")]
    pub partitions: Option<u32>,
    /// How long settled messages are kept, or `none` for ever [default: 7days]
    #[arg(long, value_name = "DURATION")]
    #[schema(value_type = Option<String>)]
    pub retention: Option<Limit<Span>>,
    /// How much each partition keeps before old segments go, or `none` [default: none]
    #[arg(long, value_name = "SIZE")]
    #[schema(value_type = Option<Amount>)]
    pub retention_bytes: Option<Limit<Size>>,
    /// The size of a segment file, the unit in which space is freed [default: 64MiB]
    #[arg(long, value_name = "SIZE")]
    #[schema(value_type = Option<Amount>)]
    pub segment_bytes: Option<Size>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct AlterQuery {
    /// Add partitions even if a handler has state for the topic.
    #[serde(default)]
    pub force: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct TopicView {
    pub name: String,
    /// `topic`, `queue` (a queue's own topic) or `dead-letters`.
    pub kind: String,
    pub messages: u64,
    pub bytes: u64,
    #[serde(flatten)]
    pub options: TopicOptions,
    /// One for each partition.
    pub logs: Vec<LogView>,
    /// What each subscription keeps retention from dropping.
    pub held_back: Vec<HoldView>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct LogView {
    pub partition: u32,
    pub start_offset: u64,
    /// The offset that the next message will get.
    pub end_offset: u64,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct HoldView {
    pub subscription: String,
    pub messages: u64,
    /// In whole segments.
    pub bytes: u64,
}

impl TopicOptions {
    pub(crate) fn over(&self, mut settings: TopicSettings) -> TopicSettings {
        set(&mut settings.retention, self.retention.map(Limit::duration));
        set(&mut settings.retention_bytes, self.retention_bytes.map(|l| l.0.map(|size| size.0)));
        set(&mut settings.segment_bytes, self.segment_bytes.map(|size| size.0));
        settings
    }
}

impl From<TopicInfo> for TopicView {
    fn from(TopicInfo { topic, partitions, holds }: TopicInfo) -> TopicView {
        let logs = (0..).zip(partitions).map(|(partition, log)| LogView {
            partition,
            start_offset: log.offsets.start,
            end_offset: log.offsets.end,
            bytes: log.bytes,
        });
        let logs: Vec<_> = logs.collect();
        let held_back = holds.into_iter().map(|(name, hold)| HoldView {
            subscription: name.to_string(),
            messages: hold.messages,
            bytes: hold.bytes,
        });
        let kind = match topic.role {
            Role::Ordinary => "topic",
            Role::Queue => "queue",
            Role::DeadLetters => "dead-letters",
        };
        TopicView {
            name: topic.name.to_string(),
            kind: kind.into(),
            messages: logs.iter().map(|log| log.end_offset - log.start_offset).sum(),
            bytes: logs.iter().map(|log| log.bytes).sum(),
            options: TopicOptions {
                partitions: Some(topic.partitions),
                retention: Limit::of(topic.settings.retention),
                retention_bytes: Some(Limit(topic.settings.retention_bytes.map(Size))),
                segment_bytes: Some(Size(topic.settings.segment_bytes)),
            },
            logs,
            held_back: held_back.collect(),
        }
    }
}
