//! A member of the group "g", in either protocol of consumer groups.

use bytes::Bytes;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::protocol::Encodable;

use super::wire::*;
use crate::harness::*;

/// As a classic consumer writes it, after the version.
fn versioned(message: &impl Encodable) -> Bytes {
    let mut bytes = vec![0, 1];
    message.encode(&mut bytes, 1).unwrap();
    bytes.into()
}

pub fn assignment(partitions: &[i32]) -> Bytes {
    let topic = TopicPartition::default().with_topic(s("t")).with_partitions(partitions.into());
    versioned(&ConsumerProtocolAssignment::default().with_assigned_partitions(vec![topic]))
}

pub struct Classic {
    pub wire: Wire,
    pub join: JoinGroupRequest,
    pub generation: i32,
}

impl Classic {
    pub fn new(broker: &Broker, instance: Option<&str>) -> Classic {
        let metadata =
            versioned(&ConsumerProtocolSubscription::default().with_topics(vec![s("t")]));
        let join = JoinGroupRequest::default()
            .with_group_id(s("g"))
            .with_group_instance_id(instance.map(s))
            .with_session_timeout_ms(60_000)
            .with_rebalance_timeout_ms(60_000)
            .with_protocol_type(s("consumer"))
            .with_protocols(vec![
                JoinGroupRequestProtocol::default().with_name(s("range")).with_metadata(metadata),
            ]);
        Classic { wire: Wire::connect(broker), join, generation: -1 }
    }

    /// The only member, which has these partitions.
    pub fn alone(broker: &Broker, instance: Option<&str>, partitions: &[i32]) -> Classic {
        let mut member = Classic::new(broker, instance);
        member.start_join();
        member.joined().unwrap();
        member.start_sync(&[(&member.id(), partitions)]);
        assert_eq!(member.synced(), Ok(assignment(partitions)));
        member
    }

    pub fn id(&self) -> String {
        self.join.member_id.to_string()
    }

    pub fn start_join(&mut self) {
        if self.join.member_id.is_empty() && self.join.group_instance_id.is_none() {
            let invitation = self.wire.call(9, &self.join);
            assert_eq!(outcome(invitation.error_code, ()), Err(Code::MemberIdRequired));
            self.join.member_id = invitation.member_id;
        }
        self.wire.send(9, &self.join);
    }

    pub fn joined(&mut self) -> Result<JoinGroupResponse, Code> {
        let answer: JoinGroupResponse = self.wire.receive(9);
        (self.join.member_id, self.generation) = (answer.member_id.clone(), answer.generation_id);
        outcome(answer.error_code, answer)
    }

    pub fn start_sync(&mut self, plan: &[(&str, &[i32])]) {
        let plan = plan.iter().map(|(member, partitions)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(s(member))
                .with_assignment(assignment(partitions))
        });
        let request =
            SyncGroupRequest::default().with_group_id(s("g")).with_generation_id(self.generation);
        self.wire.send(5, &request.with_member_id(s(&self.id())).with_assignments(plan.collect()));
    }

    pub fn synced(&mut self) -> Result<Bytes, Code> {
        let answer: SyncGroupResponse = self.wire.receive(5);
        outcome(answer.error_code, answer.assignment)
    }

    pub fn heartbeat(&mut self) -> Result<(), Code> {
        let request =
            HeartbeatRequest::default().with_group_id(s("g")).with_generation_id(self.generation);
        let request = request
            .with_member_id(s(&self.id()))
            .with_group_instance_id(self.join.group_instance_id.clone());
        outcome(self.wire.call(4, &request).error_code, ())
    }

    pub fn await_rebalance(&mut self) {
        assert_eq!(
            until("a rebalance starts", || self.heartbeat().err()),
            Code::RebalanceInProgress
        );
    }

    pub fn commit(&mut self, partition: i32, offset: i64) -> Result<(), Code> {
        let id = self.id();
        self.wire.commit_as((&id, self.generation), "t", partition, offset)
    }

    pub fn leave(&mut self) {
        let request =
            LeaveGroupRequest::default().with_group_id(s("g")).with_member_id(s(&self.id()));
        assert_eq!(self.wire.call(1, &request).error_code, 0);
    }
}

/// A member in the KIP-848 protocol, which says everything in each heartbeat.
pub struct Planned {
    pub wire: Wire,
    pub request: ConsumerGroupHeartbeatRequest,
    /// What it was last told to have.
    pub assigned: Vec<TopicPartitions>,
}

impl Planned {
    pub fn new(broker: &Broker, id: &str, assignor: Option<&str>) -> Planned {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(s("g"))
            .with_member_id(s(id))
            .with_rebalance_timeout_ms(60_000)
            .with_subscribed_topic_names(Some(vec![s("t")]))
            .with_server_assignor(assignor.map(s))
            .with_topic_partitions(Some(Vec::new()));
        Planned { wire: Wire::connect(broker), request, assigned: Vec::new() }
    }

    /// Sends a heartbeat, but goes on claiming the partitions that it had.
    pub fn listen(&mut self) -> Result<Vec<i32>, Code> {
        let answer = self.wire.call(1, &self.request);
        self.request.member_epoch = outcome(answer.error_code, answer.member_epoch)?;
        if let Some(assignment) = answer.assignment {
            let topics = assignment.topic_partitions.into_iter();
            self.assigned = topics
                .map(|t| {
                    TopicPartitions::default()
                        .with_topic_id(t.topic_id)
                        .with_partitions(t.partitions)
                })
                .collect();
        }
        Ok(self.assigned.iter().flat_map(|topic| topic.partitions.clone()).collect())
    }

    pub fn beat(&mut self) -> Vec<i32> {
        let partitions = self.listen().unwrap();
        self.request.topic_partitions = Some(self.assigned.clone());
        partitions
    }

    pub fn await_partitions(&mut self, partitions: &[i32]) {
        until(&format!("it has {partitions:?}"), || (self.beat() == partitions).then_some(()));
    }

    pub fn leave(&mut self, epoch: i32) {
        self.request.member_epoch = epoch;
        self.listen().unwrap();
    }
}

/// Lets them all beat until the group is stable, and checks that no partition ever has two owners.
pub fn settle(broker: &Broker, members: &mut [Planned]) -> Vec<Vec<i32>> {
    let mut owned = vec![Vec::new(); members.len()];
    until("the group is stable", || {
        for (at, member) in members.iter_mut().enumerate() {
            owned[at] = member.beat();
            let mut all = owned.concat();
            all.sort();
            assert!(all.windows(2).all(|pair| pair[0] != pair[1]), "{owned:?}");
        }
        (broker.get("/v1/groups/g")["state"] == "Stable").then_some(())
    });
    owned
}
