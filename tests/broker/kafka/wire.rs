//! A Kafka connection that sends exactly the requests that a test makes.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use bytes::Bytes;
pub use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
pub use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};
use uuid::Uuid;

use super::batch::{Batch, values};
use crate::harness::Broker;

pub const EARLIEST: i64 = -2;
pub const LATEST: i64 = -1;

pub struct Wire {
    pub socket: TcpStream,
    sent: i32,
    received: i32,
}

/// Text as any of the protocol's string types.
pub fn s<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from(text.to_owned()).into()
}

/// `value`, unless the code is an error.
pub fn outcome<T>(code: i16, value: T) -> Result<T, Code> {
    Code::try_from_code(code).map_or(Ok(value), Err)
}

pub fn produce_request(topic: &str, batches: &[(i32, Bytes)]) -> ProduceRequest {
    let data = batches.iter().map(|(index, batch)| {
        PartitionProduceData::default().with_index(*index).with_records(Some(batch.clone()))
    });
    let topic = TopicProduceData::default().with_name(s(topic)).with_partition_data(data.collect());
    ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic])
}

/// Each partition comes with its offset and its byte limit.
pub fn fetch_request(topic: &str, partitions: &[(i32, i64, i32)]) -> FetchRequest {
    let partitions = partitions.iter().map(|&(index, offset, limit)| {
        FetchPartition::default()
            .with_partition(index)
            .with_fetch_offset(offset)
            .with_partition_max_bytes(limit)
    });
    let topic = FetchTopic::default().with_topic(s(topic)).with_partitions(partitions.collect());
    FetchRequest::default().with_min_bytes(1).with_topics(vec![topic])
}

pub fn metadata_request(topic: &str) -> MetadataRequest {
    MetadataRequest::default()
        .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(s(topic)))]))
}

impl Wire {
    pub fn connect(broker: &Broker) -> Wire {
        let socket = TcpStream::connect(&broker.kafka).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        socket.set_nodelay(true).unwrap();
        Wire { socket, sent: 0, received: 0 }
    }

    /// A broker with the topic "t", and a connection to it.
    pub fn with_topic(partitions: u32) -> (Broker, Wire) {
        let broker = Broker::with_topic(partitions);
        let wire = Wire::connect(&broker);
        (broker, wire)
    }

    pub fn send_bytes(&mut self, key: i16, version: i16, header_version: i16, body: &[u8]) {
        self.sent += 1;
        let header =
            RequestHeader::default().with_request_api_key(key).with_request_api_version(version);
        let mut frame = Vec::new();
        header
            .with_correlation_id(self.sent)
            .with_client_id(Some(s("test")))
            .encode(&mut frame, header_version)
            .unwrap();
        let len = (frame.len() + body.len()) as u32;
        self.socket.write_all(&[&len.to_be_bytes()[..], &frame, body].concat()).unwrap();
    }

    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        let mut body = Vec::new();
        request.encode(&mut body, version).unwrap();
        self.send_bytes(R::KEY, version, R::header_version(version), &body);
    }

    /// For a request that gets no answer.
    pub fn skip_answer(&mut self) {
        self.received += 1;
    }

    pub fn receive_bytes(&mut self, header_version: i16) -> Bytes {
        let mut len = [0; 4];
        self.socket.read_exact(&mut len).unwrap();
        let mut frame = vec![0; u32::from_be_bytes(len) as usize];
        self.socket.read_exact(&mut frame).unwrap();
        let mut frame = Bytes::from(frame);
        self.received += 1;
        assert_eq!(
            ResponseHeader::decode(&mut frame, header_version).unwrap().correlation_id,
            self.received
        );
        frame
    }

    pub fn receive<A: Decodable + HeaderVersion>(&mut self, version: i16) -> A {
        let mut body = self.receive_bytes(A::header_version(version));
        let answer = A::decode(&mut body, version).unwrap();
        assert!(body.is_empty(), "the answer has bytes left over");
        answer
    }

    pub fn call<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.send(version, request);
        self.receive(version)
    }

    /// Waits for the broker to hang up.
    pub fn is_closed(&mut self) -> bool {
        match self.socket.read(&mut [0]) {
            Err(error) => error.kind() == std::io::ErrorKind::ConnectionReset,
            Ok(len) => len == 0,
        }
    }

    pub fn topic_id(&mut self, topic: &str) -> Uuid {
        self.call(12, &metadata_request(topic)).topics[0].topic_id
    }

    /// The batch's offset, or the error and its message.
    pub fn try_produce(
        &mut self,
        topic: &str,
        partition: i32,
        batch: Bytes,
    ) -> Result<i64, (Code, String)> {
        let answer = self.call(12, &produce_request(topic, &[(partition, batch)]));
        let answer = &answer.responses[0].partition_responses[0];
        let message = answer.error_message.as_deref().unwrap_or_default().to_owned();
        outcome(answer.error_code, answer.base_offset).map_err(|code| (code, message))
    }

    /// To the first partition of "t".
    pub fn produce(&mut self, batch: Batch) -> Result<i64, Code> {
        self.try_produce("t", 0, batch.bytes()).map_err(|(code, _)| code)
    }

    pub fn fetch(&mut self, topic: &str, offset: i64) -> PartitionData {
        self.call(12, &fetch_request(topic, &[(0, offset, 1 << 20)]))
            .responses
            .remove(0)
            .partitions
            .remove(0)
    }

    /// All of the first partition of "t".
    pub fn stored(&mut self) -> String {
        values(&self.fetch("t", 0).records.unwrap())
    }

    /// In the first partition of "t": the offset and its timestamp.
    pub fn list_offset(&mut self, time: i64) -> (i64, i64) {
        let partition = ListOffsetsPartition::default().with_timestamp(time);
        let topic = ListOffsetsTopic::default().with_name(s("t")).with_partitions(vec![partition]);
        let found = self
            .call(7, &ListOffsetsRequest::default().with_topics(vec![topic]))
            .topics
            .remove(0)
            .partitions
            .remove(0);
        outcome(found.error_code, (found.offset, found.timestamp)).unwrap()
    }

    /// Commits for the group "g".
    pub fn commit_as(
        &mut self,
        (member, epoch): (&str, i32),
        topic: &str,
        partition: i32,
        offset: i64,
    ) -> Result<(), Code> {
        let partition = OffsetCommitRequestPartition::default()
            .with_partition_index(partition)
            .with_committed_offset(offset);
        let topic = OffsetCommitRequestTopic::default()
            .with_name(s(topic))
            .with_partitions(vec![partition]);
        let request = OffsetCommitRequest::default().with_group_id(s("g")).with_topics(vec![topic]);
        let request = request.with_member_id(s(member)).with_generation_id_or_member_epoch(epoch);
        outcome(self.call(9, &request).topics[0].partitions[0].error_code, ())
    }

    /// As a client that is no member, on "t".
    pub fn commit(&mut self, partition: i32, offset: i64) -> Result<(), Code> {
        self.commit_as(("", -1), "t", partition, offset)
    }

    pub fn committed(&mut self, partitions: &[i32]) -> Vec<i64> {
        let topic = OffsetFetchRequestTopic::default()
            .with_name(s("t"))
            .with_partition_indexes(partitions.into());
        let request =
            OffsetFetchRequest::default().with_group_id(s("g")).with_topics(Some(vec![topic]));
        self.call(7, &request).topics[0]
            .partitions
            .iter()
            .map(|each| each.committed_offset)
            .collect()
    }

    /// Sets a config of a topic (2) or a group (32), or with no value deletes it.
    pub fn configure(
        &mut self,
        kind: i8,
        resource: &str,
        name: &str,
        value: Option<&str>,
    ) -> Result<(), (Code, String)> {
        use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
        let config = AlterableConfig::default().with_name(s(name)).with_value(value.map(s));
        let configs = vec![config.with_config_operation(value.is_none().into())];
        let resource = AlterConfigsResource::default()
            .with_resource_type(kind)
            .with_resource_name(s(resource));
        let request = IncrementalAlterConfigsRequest::default()
            .with_resources(vec![resource.with_configs(configs)]);
        let answer = self.call(1, &request).responses.remove(0);
        outcome(answer.error_code, ())
            .map_err(|code| (code, answer.error_message.unwrap().to_string()))
    }
}
