//! The classic group protocol: JoinGroup, SyncGroup, Heartbeat and LeaveGroup.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use bytes::{Buf, Bytes};
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription, HeartbeatRequest, HeartbeatResponse,
    JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse, SyncGroupRequest,
    SyncGroupResponse,
};
use kafka_protocol::protocol::{Decodable, StrBytes};
use uuid::Uuid;
use verdict_node::rules::PartitionId;
use verdict_node::rules::group::{Answer, Client, Identity, Join, Request, Share, Sync};

use crate::error::{Code, Outcome};
use crate::session::{Session, text};
use crate::wire::{Input, millis};

const SESSION_TIMEOUTS_MS: RangeInclusive<i32> = 100..=60 * 60 * 1000;
const MAX_OFFERS: usize = 32;
/// The purpose of a group whose offers and assignments can be understood.
const CONSUMER: &str = "consumer";

pub fn identity(member: &str, instance: &Option<StrBytes>, epoch: i32) -> Identity {
    Identity { member: member.into(), instance: instance.as_deref().map(Into::into), epoch }
}

/// Consumers' messages start with their version. All begin alike, with the part that is needed.
fn understand<T: Decodable + Default>(bytes: &Bytes) -> T {
    let mut input = Input::new(bytes.clone());
    input.try_get_i16().ok().and_then(|_| input.decode(0).ok()).unwrap_or_default()
}

pub async fn join_group(session: &Session, request: JoinGroupRequest) -> JoinGroupResponse {
    let refusal = |code: Code, member| {
        let no_name = (session.version < 7).then(StrBytes::new);
        JoinGroupResponse::default()
            .with_error_code(code.code())
            .with_member_id(member)
            .with_protocol_name(no_name)
    };
    if !SESSION_TIMEOUTS_MS.contains(&request.session_timeout_ms) {
        return refusal(Code::InvalidSessionTimeout, request.member_id);
    }
    if request.protocols.len() > MAX_OFFERS {
        return refusal(Code::InvalidRequest, request.member_id);
    }
    let instance = request.group_instance_id.as_deref();
    let prefix = instance.unwrap_or(&session.client_id);
    let new_id = format!("{}-{}", &prefix[..prefix.floor_char_boundary(255)], Uuid::new_v4());
    let offer = request.protocols.first().filter(|_| request.protocol_type == *CONSUMER);
    let subscription =
        offer.map(|offer| understand::<ConsumerProtocolSubscription>(&offer.metadata));
    let rebalance_timeout_ms = if session.version == 0 {
        request.session_timeout_ms
    } else {
        request.rebalance_timeout_ms
    };
    let join = Join {
        member: request.member_id.as_str().into(),
        new_id: new_id.as_str().into(),
        takes_invitation: session.version >= 4,
        can_skip_plan: session.version >= 9,
        purpose: request.protocol_type.to_string(),
        client: Client {
            instance: instance.map(Into::into),
            session_timeout: millis(request.session_timeout_ms),
            rebalance_timeout: millis(rebalance_timeout_ms),
            ..session.client()
        },
        topics: subscription
            .iter()
            .flat_map(|s| &s.topics)
            .map(|topic| topic.as_str().into())
            .collect(),
        // Copied, or the group would keep the connection's whole buffer alive.
        offers: request
            .protocols
            .iter()
            .map(|p| (p.name.to_string(), p.metadata.to_vec().into()))
            .collect(),
    };
    let joined = match session.ask(&request.group_id, Request::Join(join.into())).await {
        Ok(Answer::Joined(joined)) => joined,
        Ok(other) => unreachable!("a join was answered with {other:?}"),
        Err(failure) if failure.code == Code::MemberIdRequired => {
            return refusal(failure.code, new_id.into());
        }
        Err(failure) => return refusal(failure.code, request.member_id),
    };
    let members = joined.members.into_iter().map(|(id, instance, offer)| {
        let member = JoinGroupResponseMember::default().with_member_id(text(id));
        member.with_group_instance_id(instance.map(text)).with_metadata(offer)
    });
    JoinGroupResponse::default()
        .with_generation_id(joined.generation)
        .with_protocol_type(Some(joined.purpose.into()))
        .with_protocol_name(Some(joined.assignor.into()))
        .with_leader(text(joined.leader))
        .with_skip_assignment(joined.skip_plan)
        .with_member_id(text(joined.member))
        .with_members(members.collect())
}

pub async fn sync_group(session: &Session, request: SyncGroupRequest) -> SyncGroupResponse {
    let of_consumers = session
        .look(|state| state.group(&request.group_id).is_ok_and(|g| g.head.purpose == CONSUMER));
    let plan = request.assignments.iter().map(|each| {
        let partitions =
            if of_consumers { partitions_in(session, &each.assignment) } else { BTreeSet::new() };
        (
            each.member_id.as_str().into(),
            Share { assignment: each.assignment.to_vec().into(), partitions },
        )
    });
    let who = identity(&request.member_id, &request.group_instance_id, request.generation_id);
    let sync = Sync { who, plan: plan.collect() };
    match session.ask(&request.group_id, Request::Sync(sync)).await {
        Ok(Answer::Synced(synced)) => SyncGroupResponse::default()
            .with_protocol_type(Some(synced.purpose.into()))
            .with_protocol_name(Some(synced.assignor.into()))
            .with_assignment(synced.assignment),
        refused => SyncGroupResponse::default().with_error_code(refused.code()),
    }
}

fn partitions_in(session: &Session, assignment: &Bytes) -> BTreeSet<PartitionId> {
    let topics = understand::<ConsumerProtocolAssignment>(assignment).assigned_partitions;
    let named =
        topics.iter().flat_map(|each| each.partitions.iter().map(|&index| (&each.topic, index)));
    named.filter_map(|(topic, index)| session.partition(topic, index).ok()).collect()
}

pub async fn heartbeat(session: &Session, request: HeartbeatRequest) -> HeartbeatResponse {
    let who = identity(&request.member_id, &request.group_instance_id, request.generation_id);
    HeartbeatResponse::default()
        .with_error_code(session.ask(&request.group_id, Request::Ping(who)).await.code())
}

pub async fn leave_group(session: &Session, request: LeaveGroupRequest) -> LeaveGroupResponse {
    let leave = async |member: &str, instance: &Option<StrBytes>| {
        session.ask(&request.group_id, Request::Leave(identity(member, instance, 0))).await.code()
    };
    if session.version < 3 {
        return LeaveGroupResponse::default()
            .with_error_code(leave(&request.member_id, &None).await);
    }
    let mut members = Vec::new();
    for each in &request.members {
        let left = MemberResponse::default()
            .with_error_code(leave(&each.member_id, &each.group_instance_id).await);
        members.push(
            left.with_member_id(each.member_id.clone())
                .with_group_instance_id(each.group_instance_id.clone()),
        );
    }
    LeaveGroupResponse::default().with_members(members)
}
