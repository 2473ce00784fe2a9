//! ConsumerGroupHeartbeat (KIP-848) and ShareGroupHeartbeat (KIP-932): joining, staying, leaving,
//! and learning one's partitions, all in one request.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse, TopicName, consumer_group_heartbeat_response as consumer,
    share_group_heartbeat_response as share,
};
use uuid::Uuid;
use verdict_node::rules::group::{Answer, Beat, Client, Heartbeat, Pattern, Protocol, Request};
use verdict_node::rules::{PartitionId, TopicId};
use verdict_runtime::bundled_assignor;

use super::classic_group::identity;
use super::share_offsets::share_topics;
use crate::configs::GroupConfigs;
use crate::error::{Code, Failure, Outcome, Result};
use crate::session::{Session, check_group_name, text};
use crate::topics::by_topic;
use crate::wire::millis;

/// While a member waits for partitions it is asked back this soon, so that a rebalance is brief.
const INTERVAL_IN_FLUX: Duration = Duration::from_millis(50);

/// What both answers have.
#[derive(Default)]
struct News {
    epoch: i32,
    interval_ms: i32,
    assignment: Option<Vec<(Uuid, Vec<i32>)>>,
}

fn names(topics: &Option<Vec<TopicName>>) -> Option<BTreeSet<Arc<str>>> {
    Some(topics.as_ref()?.iter().map(|name| name.as_str().into()).collect())
}

pub async fn consumer_group_heartbeat(
    session: &Session,
    mut request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    if request.member_id.is_empty() && request.member_epoch == 0 {
        request.member_id = text(Uuid::new_v4());
    }
    let news =
        async { beat(session, &request.group_id, of_consumer(session, &request)?).await }.await;
    let answer = ConsumerGroupHeartbeatResponse::default()
        .with_error_code(news.code())
        .with_error_message(news.message());
    let News { epoch, interval_ms, assignment } = news.unwrap_or_default();
    let assignment = assignment.map(|topics| {
        let each = |(id, indexes)| {
            consumer::TopicPartitions::default().with_topic_id(id).with_partitions(indexes)
        };
        consumer::Assignment::default()
            .with_topic_partitions(topics.into_iter().map(each).collect())
    });
    answer
        .with_member_id(Some(request.member_id))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(interval_ms)
        .with_assignment(assignment)
}

fn of_consumer(session: &Session, request: &ConsumerGroupHeartbeatRequest) -> Result<Heartbeat> {
    let pattern = request.subscribed_topic_regex.as_deref();
    pattern
        .map(Pattern::new)
        .transpose()
        .map_err(|error| Failure::new(Code::InvalidRegularExpression, error))?;
    let assignor = request.server_assignor.as_deref();
    let known = assignor.map(bundled_assignor).transpose();
    known.map_err(|error| Failure::new(Code::UnsupportedAssignor, error))?;
    // Its topics may have been deleted since, so they are not looked up.
    let owned = request.topic_partitions.as_ref().map(|topics| {
        let partitions = topics.iter().flat_map(|each| {
            let topic = TopicId(each.topic_id.as_u64_pair().1);
            each.partitions.iter().map(move |&index| PartitionId { topic, index: index as u32 })
        });
        partitions.collect()
    });
    let who = identity(&request.member_id, &request.instance_id, request.member_epoch);
    let client = Client {
        instance: who.instance.clone(),
        rack: request.rack_id.as_deref().map(Into::into),
        rebalance_timeout: millis(request.rebalance_timeout_ms),
        ..session.client()
    };
    let (topics, pattern, assignor) =
        (names(&request.subscribed_topic_names), pattern.map(Into::into), assignor.map(Into::into));
    Ok(Heartbeat { protocol: Protocol::Consumer, who, client, topics, pattern, assignor, owned })
}

pub async fn share_group_heartbeat(
    session: &Session,
    request: ShareGroupHeartbeatRequest,
) -> ShareGroupHeartbeatResponse {
    let heartbeat = Heartbeat {
        protocol: Protocol::Share,
        who: identity(&request.member_id, &None, request.member_epoch),
        client: Client { rack: request.rack_id.as_deref().map(Into::into), ..session.client() },
        topics: names(&request.subscribed_topic_names),
        pattern: None,
        assignor: None,
        owned: None,
    };
    let news = async {
        subscribe(session, &request.group_id, &heartbeat).await?;
        beat(session, &request.group_id, heartbeat).await
    };
    let news = news.await;
    let answer = ShareGroupHeartbeatResponse::default()
        .with_error_code(news.code())
        .with_error_message(news.message());
    let News { epoch, interval_ms, assignment } = news.unwrap_or_default();
    let assignment = assignment.map(|topics| {
        let each = |(id, indexes)| {
            share::TopicPartitions::default().with_topic_id(id).with_partitions(indexes)
        };
        share::Assignment::default().with_topic_partitions(topics.into_iter().map(each).collect())
    });
    answer
        .with_member_id(Some(request.member_id))
        .with_member_epoch(epoch)
        .with_heartbeat_interval_ms(interval_ms)
        .with_assignment(assignment)
}

/// Has the group's subscription read whichever of the member's topics exist by now.
async fn subscribe(session: &Session, group: &str, heartbeat: &Heartbeat) -> Result<()> {
    check_group_name(group)?;
    let known = session.look(|state| {
        let member = state.groups.get(group)?.members.get(&heartbeat.who.member)?;
        Some(member.planned.named_topics.clone())
    });
    if heartbeat.who.epoch < 0 || (heartbeat.who.epoch > 0 && known.is_none()) {
        return Ok(());
    }
    let topics = heartbeat.topics.clone().or(known).unwrap_or_default();
    share_topics(session, group, topics.iter().map(|name| &**name)).await
}

async fn beat(session: &Session, group: &str, mut heartbeat: Heartbeat) -> Result<News> {
    if heartbeat.who.member.is_empty() {
        return Err(Failure::invalid("the heartbeat has no member id"));
    }
    let configs = GroupConfigs::of(session, group);
    let interval = configs.heartbeat_interval(heartbeat.protocol);
    heartbeat.client.session_timeout = configs.session_timeout(heartbeat.protocol);
    let Beat { epoch, assignment, in_flux } =
        match session.ask(group, Request::Heartbeat(heartbeat.into())).await? {
            Answer::Beat(beat) => beat,
            other => unreachable!("a heartbeat was answered with {other:?}"),
        };
    let interval = if in_flux { interval.min(INTERVAL_IN_FLUX) } else { interval };
    let assignment = assignment.map(|ids| {
        by_topic(&ids).into_iter().map(|(id, all)| (session.cluster.uuid(id), all)).collect()
    });
    Ok(News { epoch, interval_ms: interval.as_millis() as i32, assignment })
}
