//! ListGroups, and the three requests that describe a group, one for each protocol.

use std::collections::BTreeSet;

use itertools::Itertools;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DescribeGroupsRequest,
    DescribeGroupsResponse, ListGroupsRequest, ListGroupsResponse, ShareGroupDescribeRequest,
    ShareGroupDescribeResponse, TopicName, consumer_group_describe_response as consumer,
    describe_groups_response as classic, share_group_describe_response as share,
};
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;
use verdict_node::rules::PartitionId;
use verdict_node::rules::group::{Group, Member, Phase, Protocol};

use crate::error::{Code, Failure, Outcome, Result};
use crate::session::{Session, text};
use crate::topics::{by_topic, name_of};

/// In a group of the KIP-848 protocol, a member that speaks it.
const CONSUMER_MEMBER: i8 = 1;

fn phase(group: &Group) -> StrBytes {
    text(format_args!("{:?}", group.phase()))
}

fn host(member: &Member) -> StrBytes {
    text(format_args!("/{}", member.client.host))
}

fn named_topics(member: &Member) -> Vec<TopicName> {
    member.planned.named_topics.iter().map(|name| text(name).into()).collect()
}

/// A client tries one request after another, until it finds the group's protocol.
fn find(session: &Session, name: &str, protocol: Protocol) -> Result<Group> {
    let group = session.look(|state| state.group(name).cloned())?;
    let other = format!("the group {name:?} uses the {} protocol", group.head.protocol);
    if group.head.protocol == protocol {
        Ok(group)
    } else {
        Err(Failure::new(Code::GroupIdNotFound, other))
    }
}

/// Each topic's UUID, name and partitions.
fn spell_out(
    session: &Session,
    partitions: &BTreeSet<PartitionId>,
) -> Vec<(Uuid, TopicName, Vec<i32>)> {
    session.look(|state| {
        let topics = by_topic(partitions).into_iter();
        topics
            .filter_map(|(id, all)| {
                Some((session.cluster.uuid(id), name_of(state.catalog.topics.get(id)?), all))
            })
            .collect()
    })
}

pub async fn list_groups(session: &Session, request: ListGroupsRequest) -> ListGroupsResponse {
    let passes = |filter: &[StrBytes], word: &str| {
        filter.is_empty() || filter.iter().any(|f| f.trim().eq_ignore_ascii_case(word))
    };
    let groups = session.look(|state| {
        let groups = state.groups.iter().map(|(name, group)| {
            ListedGroup::default()
                .with_group_id(text(name).into())
                .with_protocol_type(text(&group.head.purpose))
                .with_group_state(phase(group))
                .with_group_type(text(group.head.protocol))
        });
        groups
            .filter(|g| {
                passes(&request.states_filter, &g.group_state)
                    && passes(&request.types_filter, &g.group_type)
            })
            .collect()
    });
    ListGroupsResponse::default().with_groups(groups)
}

pub async fn describe_groups(
    session: &Session,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let groups = request.groups.into_iter().unique().map(|name| {
        let found = find(session, &name, Protocol::Classic);
        let answer =
            classic::DescribedGroup::default().with_group_id(name).with_group_state("Dead".into());
        let group = match found {
            Ok(group) => group,
            Err(_) if session.version < 6 => return answer,
            missing => {
                return answer
                    .with_error_code(missing.code())
                    .with_error_message(missing.message());
            }
        };
        let assignor = Some(&group.head.assignor).filter(|_| group.phase() == Phase::Stable);
        let members = group.members.iter().map(|(id, member)| {
            let terms = assignor.and_then(|name| {
                Some((member.classic.offer(name)?.clone(), member.classic.assignment.clone()))
            });
            let (offer, assignment) = terms.unwrap_or_default();
            classic::DescribedGroupMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.client.instance.as_ref().map(text))
                .with_client_id(text(&member.client.id))
                .with_client_host(host(member))
                .with_member_metadata(offer)
                .with_member_assignment(assignment)
        });
        answer
            .with_group_state(phase(&group))
            .with_protocol_type(text(&group.head.purpose))
            .with_protocol_data(assignor.map(text).unwrap_or_default())
            .with_members(members.collect())
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

pub async fn consumer_group_describe(
    session: &Session,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let assignment = |partitions| {
        let topics = spell_out(session, partitions).into_iter().map(|(id, name, indexes)| {
            consumer::TopicPartitions::default()
                .with_topic_id(id)
                .with_topic_name(name)
                .with_partitions(indexes)
        });
        consumer::Assignment::default().with_topic_partitions(topics.collect())
    };
    let found: Vec<_> = request
        .group_ids
        .iter()
        .unique()
        .map(|name| find(session, name, Protocol::Consumer))
        .collect();
    let groups = request.group_ids.into_iter().unique().zip(&found).map(|(name, found)| {
        let answer = consumer::DescribedGroup::default().with_group_id(name);
        let Ok(group) = found else {
            return answer.with_error_code(found.code()).with_error_message(found.message());
        };
        let members = group.members.iter().map(|(id, member)| {
            consumer::Member::default()
                .with_member_id(text(id))
                .with_member_type(CONSUMER_MEMBER)
                .with_member_epoch(member.planned.epoch)
                .with_instance_id(member.client.instance.as_ref().map(text))
                .with_rack_id(member.client.rack.as_ref().map(text))
                .with_client_id(text(&member.client.id))
                .with_client_host(host(member))
                .with_subscribed_topic_names(named_topics(member))
                .with_subscribed_topic_regex(member.planned.pattern.as_ref().map(text))
                .with_assignment(assignment(&member.assigned))
                .with_target_assignment(assignment(&member.planned.target))
        });
        answer
            .with_group_state(phase(group))
            .with_group_epoch(group.head.epoch)
            .with_assignment_epoch(group.head.plan_epoch)
            .with_assignor_name(text(&group.head.assignor))
            .with_members(members.collect())
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}

pub async fn share_group_describe(
    session: &Session,
    request: ShareGroupDescribeRequest,
) -> ShareGroupDescribeResponse {
    let groups = request.group_ids.into_iter().unique().map(|name| {
        let found = find(session, &name, Protocol::Share);
        let answer = share::DescribedGroup::default().with_group_id(name);
        let Ok(group) = &found else {
            return answer.with_error_code(found.code()).with_error_message(found.message());
        };
        let members = group.members.iter().map(|(id, member)| {
            let topics =
                spell_out(session, &member.assigned).into_iter().map(|(id, name, indexes)| {
                    share::TopicPartitions::default()
                        .with_topic_id(id)
                        .with_topic_name(name)
                        .with_partitions(indexes)
                });
            share::Member::default()
                .with_member_id(text(id))
                .with_member_epoch(member.planned.epoch)
                .with_rack_id(member.client.rack.as_ref().map(text))
                .with_client_id(text(&member.client.id))
                .with_client_host(host(member))
                .with_subscribed_topic_names(named_topics(member))
                .with_assignment(
                    share::Assignment::default().with_topic_partitions(topics.collect()),
                )
        });
        answer
            .with_group_state(phase(group))
            .with_group_epoch(group.head.epoch)
            .with_assignment_epoch(group.head.plan_epoch)
            .with_members(members.collect())
    });
    ShareGroupDescribeResponse::default().with_groups(groups.collect())
}
