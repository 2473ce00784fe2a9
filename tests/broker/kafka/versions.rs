//! The broker advertises only what works, and the manual lists exactly that.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut};
use kafka_protocol::protocol::Request;

use super::batch::*;
use super::member::{Classic, Planned};
use super::wire::*;
use crate::harness::*;

/// Calls each request in all the versions that are advertised for it.
struct Sweep {
    wire: Wire,
    untried: BTreeSet<(i16, i16)>,
}

impl Sweep {
    fn each<R: Request>(&mut self, request: impl Fn(i16) -> R) -> Vec<R::Response> {
        let versions: Vec<_> = self.untried.extract_if(.., |(key, _)| *key == R::KEY).collect();
        versions
            .into_iter()
            .map(|(_, version)| self.wire.call(version, &request(version)))
            .collect()
    }
}

fn advertised(wire: &mut Wire) -> Vec<(i16, i16, i16)> {
    let apis = wire.call(3, &ApiVersionsRequest::default()).api_keys;
    apis.iter().map(|api| (api.api_key, api.min_version, api.max_version)).collect()
}

/// `old` before this version, and the default from it on.
fn before<T: Default>(version: i16, first_without: i16, old: T) -> T {
    if version < first_without { old } else { T::default() }
}

#[test]
fn the_manual_lists_what_is_advertised() {
    let manual = std::fs::read_to_string(format!("{ROOT}/docs/kafka.md")).unwrap();
    for (key, min, max) in advertised(&mut Wire::connect(&Broker::start())) {
        let versions = if min == max { format!("{min}") } else { format!("{min}–{max}") };
        let entry = format!(" {:?} {versions}", ApiKey::try_from(key).unwrap());
        assert!([",", " |"].iter().any(|end| manual.contains(&format!("{entry}{end}"))), "{entry}");
    }
}

#[test]
fn produce_is_advertised_from_version_0_and_refused_before_version_3() {
    let (_broker, mut wire) = Wire::with_topic(1);
    assert!(advertised(&mut wire).contains(&(0, 0, 13)));
    for version in 0..3 {
        let mut body = b"\xff\xff\0\0\0\0\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\0".to_vec();
        body.put_u32(words("a").bytes().len() as u32);
        body.put(words("a").bytes());
        wire.send_bytes(0, version, 1, &body);
        let mut answer = wire.receive_bytes(0).split_off(15);
        assert_eq!(outcome(answer.get_i16(), ()), Err(Code::UnsupportedVersion));
        assert_eq!(answer.len(), [8, 12, 20][version as usize]);
    }
    assert_eq!(wire.stored(), "");
}

#[test]
fn a_newer_client_is_told_the_versions_and_an_unserved_request_ends_its_connection() {
    let broker = Broker::start();
    let mut wire = Wire::connect(&broker);
    wire.send_bytes(18, 99, 2, b"from the future");
    let answer: ApiVersionsResponse = wire.receive(0);
    assert!(answer.error_code == Code::UnsupportedVersion.code() && answer.api_keys.len() > 30);
    wire.send(3, &EndTxnRequest::default());
    assert!(wire.is_closed());
    assert_has(&broker.log(), "cannot answer EndTxn version 3");
}

#[test]
fn every_advertised_version_is_answered() {
    let (broker, mut wire) = Wire::with_topic(1);
    let id = wire.topic_id("t");
    let untried = advertised(&mut wire)
        .into_iter()
        .flat_map(|(key, min, max)| (min..=max).map(move |version| (key, version)));
    let mut sweep =
        Sweep { wire, untried: untried.filter(|&(key, version)| key > 0 || version > 2).collect() };
    sweep.each(|_| ApiVersionsRequest::default());
    sweep_records(&mut sweep, id);
    sweep_classic_groups(&mut sweep, &broker, id);
    sweep_planned_groups(&mut sweep, &broker);
    sweep_administration(&mut sweep);
    assert_eq!(sweep.untried, BTreeSet::new());
}

fn sweep_records(sweep: &mut Sweep, id: uuid::Uuid) {
    use list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
    use offset_for_leader_epoch_request::OffsetForLeaderTopic;
    assert!(
        sweep
            .each(|_| metadata_request("t"))
            .iter()
            .all(|answer| answer.topics[0].partitions.len() == 1)
    );
    assert!(
        sweep
            .each(|_| InitProducerIdRequest::default().with_transactional_id(None))
            .iter()
            .all(|a| a.producer_id.0 >= 0)
    );
    let big = "x".repeat(5000);
    let produced = sweep.each(|_| {
        let mut request = produce_request("t", &[(0, words(&big).bytes())]);
        request.topic_data[0].topic_id = id;
        request
    });
    assert!(
        produced
            .iter()
            .map(|answer| answer.responses[0].partition_responses[0].base_offset)
            .eq(0..11)
    );
    for answer in sweep.each(|_| {
        let mut request = fetch_request("t", &[(0, 10, 1 << 20), (1, 0, 1), (0, 10, 1 << 20)]);
        request.topics[0].topic_id = id;
        request
    }) {
        let partitions = answer.responses[0].partitions.iter();
        assert!(partitions.map(|each| values(each.records.as_ref().unwrap())).eq([&big, "", &big]));
    }
    let topic = ListOffsetsTopic::default()
        .with_name(s("t"))
        .with_partitions(vec![ListOffsetsPartition::default().with_timestamp(LATEST)]);
    let listed = sweep.each(|_| ListOffsetsRequest::default().with_topics(vec![topic.clone()]));
    assert!(listed.iter().all(|answer| answer.topics[0].partitions[0].offset == 11));
    let topic = OffsetForLeaderTopic::default()
        .with_topic(s("t"))
        .with_partitions(vec![Default::default()]);
    let ends =
        sweep.each(|_| OffsetForLeaderEpochRequest::default().with_topics(vec![topic.clone()]));
    assert!(ends.iter().all(|answer| answer.topics[0].partitions[0].end_offset == 11));
}

fn sweep_classic_groups(sweep: &mut Sweep, broker: &Broker, id: uuid::Uuid) {
    use leave_group_request::MemberIdentity;
    use offset_commit_request::OffsetCommitRequestTopic;
    use offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopic};
    sweep.each(|v| {
        FindCoordinatorRequest::default()
            .with_key(before(v, 4, s("g")))
            .with_coordinator_keys(vec![s("g"); usize::from(v >= 4)])
    });
    let mut member = Classic::alone(broker, Some("a"), &[0]);
    let name = || s::<kafka_protocol::protocol::StrBytes>(&member.id());
    let joins = sweep.each(|_| member.join.clone().with_group_instance_id(None));
    assert!(joins.iter().all(|answer| answer.members.len() == 1));
    let generation = joins[0].generation_id;
    let sync = SyncGroupRequest::default()
        .with_group_id(s("g"))
        .with_member_id(name())
        .with_generation_id(generation);
    assert!(sweep.each(|_| sync.clone()).iter().all(|answer| answer.error_code == 0));
    let ping = HeartbeatRequest::default()
        .with_group_id(s("g"))
        .with_member_id(name())
        .with_generation_id(generation);
    assert!(sweep.each(|_| ping.clone()).iter().all(|answer| answer.error_code == 0));

    let topic = OffsetCommitRequestTopic::default()
        .with_name(s("t"))
        .with_topic_id(id)
        .with_partitions(vec![Default::default()]);
    let commit = OffsetCommitRequest::default()
        .with_group_id(s("g"))
        .with_member_id(name())
        .with_topics(vec![topic]);
    let commits = sweep.each(|_| commit.clone().with_generation_id_or_member_epoch(generation));
    assert!(commits.iter().all(|answer| answer.topics[0].partitions[0].error_code == 0));
    let topic =
        OffsetFetchRequestTopic::default().with_name(s("t")).with_partition_indexes(vec![0]);
    let fetches = sweep.each(|version| match version {
        ..8 => OffsetFetchRequest::default()
            .with_group_id(s("g"))
            .with_topics(Some(vec![topic.clone()])),
        _ => OffsetFetchRequest::default().with_groups(vec![
            OffsetFetchRequestGroup::default().with_group_id(s("g")).with_topics(None),
        ]),
    });
    assert!(
        fetches.iter().all(|answer| answer.topics.len() == 1 || answer.groups[0].topics.len() == 1)
    );

    let described =
        sweep.each(|_| DescribeGroupsRequest::default().with_groups(vec![s("g"), s("missing")]));
    assert!(described.iter().all(|answer| answer.groups[0].group_state == *"Stable"
        && answer.groups[1].group_state == *"Dead"));
    assert!(
        sweep.each(|_| ListGroupsRequest::default()).iter().all(|answer| answer.groups.len() == 1)
    );
    let deletions = sweep.each(|_| DeleteGroupsRequest::default().with_groups_names(vec![s("g")]));
    assert!(
        deletions.iter().all(|answer| answer.results[0].error_code == Code::NonEmptyGroup.code())
    );
    let topic = offset_delete_request::OffsetDeleteRequestTopic::default()
        .with_name(s("t"))
        .with_partitions(vec![Default::default()]);
    let forget = OffsetDeleteRequest::default().with_group_id(s("g")).with_topics(vec![topic]);
    assert_eq!(
        sweep.each(|_| forget.clone())[0].topics[0].partitions[0].error_code,
        Code::GroupSubscribedToTopic.code()
    );
    sweep.each(|version| match version {
        ..3 => LeaveGroupRequest::default().with_group_id(s("g")).with_member_id(name()),
        _ => LeaveGroupRequest::default()
            .with_group_id(s("g"))
            .with_members(vec![MemberIdentity::default().with_member_id(name())]),
    });
    sweep.wire.call(0, &forget);
    assert_eq!(member.wire.committed(&[0]), [-1]);
}

fn sweep_planned_groups(sweep: &mut Sweep, broker: &Broker) {
    use alter_share_group_offsets_request::AlterShareGroupOffsetsRequestTopic as AlterTopic;
    use delete_share_group_offsets_request::DeleteShareGroupOffsetsRequestTopic as DeleteTopic;
    use describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup as Asked;
    let member = Planned::new(broker, "a", None);
    assert!(sweep.each(|_| member.request.clone()).iter().all(|answer| answer.member_epoch > 0));
    let described =
        sweep.each(|_| ConsumerGroupDescribeRequest::default().with_group_ids(vec![s("g")]));
    assert!(described.iter().all(|answer| answer.groups[0].members.len() == 1));

    let topic =
        AlterTopic::default().with_topic_name(s("t")).with_partitions(vec![Default::default()]);
    sweep.each(|_| {
        AlterShareGroupOffsetsRequest::default()
            .with_group_id(s("share"))
            .with_topics(vec![topic.clone()])
    });
    let describe = DescribeShareGroupOffsetsRequest::default()
        .with_groups(vec![Asked::default().with_group_id(s("share")).with_topics(None)]);
    assert_eq!(sweep.each(|_| describe.clone())[1].groups[0].topics[0].partitions[0].lag, 11);
    let topic = DeleteTopic::default().with_topic_name(s("t"));
    sweep.each(|_| {
        DeleteShareGroupOffsetsRequest::default()
            .with_group_id(s("share"))
            .with_topics(vec![topic.clone()])
    });
    assert!(sweep.wire.call(1, &describe).groups[0].topics.is_empty());

    sweep.each(|_| {
        ShareGroupHeartbeatRequest::default().with_group_id(s("share")).with_member_id(s("a"))
    });
    assert_eq!(
        sweep.each(|_| ShareGroupDescribeRequest::default().with_group_ids(vec![s("share")]))[0]
            .groups[0]
            .members
            .len(),
        1
    );
    let fetches = sweep.each(|_| ShareFetchRequest::default().with_group_id(Some(s("share"))));
    let verdicts = sweep.each(|v| {
        ShareAcknowledgeRequest::default()
            .with_group_id(Some(s("share")))
            .with_share_session_epoch(v.into())
    });
    assert!(
        fetches
            .iter()
            .map(|a| a.error_code)
            .chain(verdicts.iter().map(|a| a.error_code))
            .eq([0; 4])
    );
}

fn sweep_administration(sweep: &mut Sweep) {
    use create_partitions_request::CreatePartitionsTopic;
    use create_topics_request::CreatableTopic;
    use delete_records_request::DeleteRecordsTopic;
    use delete_topics_request::DeleteTopicState;
    let name = |version: i16| s::<TopicName>(&format!("v{version}"));
    let topic = CreatableTopic::default().with_num_partitions(1).with_replication_factor(1);
    let created = sweep.each(|v| {
        CreateTopicsRequest::default().with_topics(vec![topic.clone().with_name(name(v - 1))])
    });
    assert!(created.iter().all(|answer| answer.topics[0].error_code == 0));
    let deleted = sweep.each(|version| match version {
        ..6 => DeleteTopicsRequest::default().with_topic_names(vec![name(version)]),
        _ => DeleteTopicsRequest::default().with_topics(vec![
            DeleteTopicState::default().with_topic_id(created[5].topics[0].topic_id),
        ]),
    });
    assert!(deleted.iter().all(|answer| answer.responses[0].error_code == 0));
    let topic = CreatePartitionsTopic::default().with_name(s("t"));
    let grown = sweep.each(|v| {
        CreatePartitionsRequest::default()
            .with_topics(vec![topic.clone().with_count(2 + i32::from(v))])
    });
    assert!(grown.iter().all(|answer| answer.results[0].error_code == 0));
    let topic =
        DeleteRecordsTopic::default().with_name(s("t")).with_partitions(vec![Default::default()]);
    sweep.each(|_| DeleteRecordsRequest::default().with_topics(vec![topic.clone()]));

    let resource = alter_configs_request::AlterConfigsResource::default()
        .with_resource_type(2)
        .with_resource_name(s("t"));
    assert!(
        sweep
            .each(|_| AlterConfigsRequest::default().with_resources(vec![resource.clone()]))
            .iter()
            .all(|a| a.responses[0].error_code == 0)
    );
    sweep.each(|_| {
        IncrementalAlterConfigsRequest::default().with_resources(vec![Default::default()])
    });
    let resource = describe_configs_request::DescribeConfigsResource::default()
        .with_resource_type(4)
        .with_resource_name(s("1"));
    let described = sweep.each(|_| {
        DescribeConfigsRequest::default()
            .with_include_synonyms(true)
            .with_resources(vec![resource.clone()])
    });
    assert!(described.iter().all(|answer| answer.results[0].configs.len() > 10));
    assert_eq!(sweep.each(|_| ListConfigResourcesRequest::default())[1].config_resources.len(), 2);
    assert!(
        sweep
            .each(|_| DescribeClusterRequest::default())
            .iter()
            .all(|answer| answer.brokers.len() == 1)
    );
    let folders = sweep.each(|_| DescribeLogDirsRequest::default().with_topics(None));
    assert!(
        folders
            .iter()
            .all(|answer| answer.results[0].topics[0].partitions[0].partition_size > 55_000)
    );
}
