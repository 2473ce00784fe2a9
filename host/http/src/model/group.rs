//! Groups: a handler's streams, or Kafka consumers.

use clap::Args;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use verdict_node::rules::{Handler, PartitionStatus};
use verdict_node::{GroupInfo, GroupPartition};
use verdict_runtime::GroupStatus;

use super::Start;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct GroupView {
    pub name: String,
    /// `handler`, or a Kafka group's protocol: `classic`, `consumer` or `share`.
    pub kind: String,
    /// Of a Kafka group, as Kafka names it.
    pub state: Option<String>,
    pub assignor: String,
    /// What the assignor did wrong at the last rebalance.
    pub assignor_fault: Option<String>,
    pub lag: u64,
    pub members: Vec<MemberView>,
    pub partitions: Vec<GroupPartitionView>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct MemberView {
    pub member: String,
    pub assignor: String,
    pub lag: u64,
    pub partitions: Vec<TopicPartition>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct TopicPartition {
    pub topic: String,
    pub partition: u32,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct GroupPartitionView {
    #[serde(flatten)]
    pub id: TopicPartition,
    /// What a consumer group has committed, or a share group's first unsettled message.
    pub offset: Option<i64>,
    pub end_offset: u64,
    /// Messages that the group has yet to finish.
    pub lag: u64,
    pub member: Option<String>,
}

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct GroupQuery {
    /// The Kafka group, if a handler has the same name.
    pub kafka: bool,
}

#[derive(Serialize, Deserialize, ToSchema, Args)]
#[serde(deny_unknown_fields)]
#[command(about = None, long_about = None)]
pub struct GroupReset {
    /// `earliest`, `latest`, a time such as 2027-01-31T08:00:00Z, how long ago, or `group:NAME`
    #[arg(long, value_name = "POSITION", required_unless_present = "offset")]
    #[schema(value_type = Option<String>)]
    pub to: Option<Start>,
    /// An offset in place of a position, or the nearest that a partition holds
    #[arg(long, value_name = "N", conflicts_with = "to")]
    pub offset: Option<u64>,
    /// One topic [default: all that the group has offsets in]
    #[arg(long)]
    pub topic: Option<String>,
    /// One partition [default: all]
    #[arg(long, value_name = "N")]
    pub partition: Option<u32>,
}

fn member_view<'a>(
    id: &str,
    assignor: &str,
    owned: impl Iterator<Item = &'a GroupPartitionView> + Clone,
) -> MemberView {
    MemberView {
        member: id.into(),
        assignor: assignor.into(),
        lag: owned.clone().map(|partition| partition.lag).sum(),
        partitions: owned.map(|partition| partition.id.clone()).collect(),
    }
}

impl GroupView {
    pub(crate) fn of_handler(
        handler: Handler,
        status: GroupStatus,
        partitions: Vec<PartitionStatus>,
    ) -> GroupView {
        let partitions = partitions.into_iter().map(|status| GroupPartitionView {
            id: TopicPartition { topic: status.topic.to_string(), partition: status.id.index },
            offset: None,
            end_offset: status.end,
            lag: status.unsettled,
            member: status.owner,
        });
        let (partitions, assignor) = (partitions.collect_vec(), handler.deployment.assignor);
        let by_owner = partitions.iter().into_group_map_by(|partition| partition.member.as_deref());
        let members = status.members.iter().map(|member| {
            member_view(
                &member.id,
                &assignor,
                by_owner.get(&Some(&*member.id)).into_iter().flatten().copied(),
            )
        });
        GroupView {
            name: handler.name.to_string(),
            kind: "handler".into(),
            state: None,
            members: members.collect(),
            assignor,
            assignor_fault: status.assignor_fault,
            lag: partitions.iter().map(|partition| partition.lag).sum(),
            partitions,
        }
    }

    pub(crate) fn of_kafka(name: &str, GroupInfo { group, partitions }: GroupInfo) -> GroupView {
        let places = partitions.iter().enumerate().map(|(at, partition)| (partition.id, at));
        let places: std::collections::HashMap<_, _> = places.collect();
        let partitions =
            partitions.into_iter().map(|GroupPartition { topic, id, offset, end, lag, owner }| {
                let id = TopicPartition { topic: topic.to_string(), partition: id.index };
                GroupPartitionView {
                    id,
                    offset,
                    end_offset: end,
                    lag,
                    member: owner.as_deref().map(Into::into),
                }
            });
        let partitions = partitions.collect_vec();
        let members = group.members.iter().map(|(id, member)| {
            let held = member.held().filter_map(|id| places.get(id)).sorted();
            member_view(id, &group.head.assignor, held.map(|&at| &partitions[at]))
        });
        GroupView {
            name: name.into(),
            kind: group.head.protocol.to_string(),
            state: Some(format!("{:?}", group.phase())),
            members: members.collect(),
            assignor: group.head.assignor,
            assignor_fault: group.head.assignor_fault,
            lag: partitions.iter().map(|partition| partition.lag).sum(),
            partitions,
        }
    }
}
