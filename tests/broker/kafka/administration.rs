//! Topics, configs and the cluster, as Kafka's tools manage them.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;

use super::wire::*;
use crate::harness::*;

fn topic(name: &str, partitions: i32, configs: &[(&str, &str)]) -> CreatableTopic {
    let configs = configs.iter().map(|(name, value)| {
        CreatableTopicConfig::default().with_name(s(name)).with_value(Some(s(value)))
    });
    let topic = CreatableTopic::default().with_name(s(name)).with_num_partitions(partitions);
    topic.with_replication_factor(-1).with_configs(configs.collect())
}

fn create(
    wire: &mut Wire,
    topic: CreatableTopic,
    validate_only: bool,
) -> Result<i32, (Code, String)> {
    let request =
        CreateTopicsRequest::default().with_topics(vec![topic]).with_validate_only(validate_only);
    let answer = wire.call(7, &request).topics.remove(0);
    outcome(answer.error_code, answer.num_partitions)
        .map_err(|code| (code, answer.error_message.unwrap().to_string()))
}

/// Those that are not defaults, such as "a=1 b=2".
fn set_configs(wire: &mut Wire, topic: &str) -> String {
    let resource =
        DescribeConfigsResource::default().with_resource_type(2).with_resource_name(s(topic));
    let configs = wire
        .call(4, &DescribeConfigsRequest::default().with_resources(vec![resource]))
        .results
        .remove(0)
        .configs;
    let set = configs.into_iter().filter(|config| config.config_source == 1);
    set.map(|config| format!("{}={}", config.name, config.value.unwrap()))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn configs_are_the_settings_that_the_command_line_shows() {
    let broker = Broker::start();
    let mut wire = Wire::connect(&broker);
    assert_eq!(
        create(&mut wire, topic("t", 3, &[("retention.ms", "60000"), ("segment.ms", "5")]), false),
        Ok(3)
    );
    assert_eq!(broker.get("/v1/topics/t")["retention"], "1m");
    broker.run("topic alter t --retention-bytes 1000");
    assert_eq!(set_configs(&mut wire, "t"), "retention.bytes=1000 retention.ms=60000 segment.ms=5");
    wire.configure(2, "t", "retention.ms", Some("-1")).unwrap();
    wire.configure(2, "t", "retention.bytes", None).unwrap();
    assert_eq!(set_configs(&mut wire, "t"), "retention.ms=-1 segment.ms=5");
    assert_eq!(broker.get("/v1/topics/t")["retention"], "none");
    wire.configure(2, "t", "retention.ms", Some("604800000")).unwrap();
    assert_eq!(set_configs(&mut wire, "t"), "retention.ms=604800000 segment.ms=5");
}

#[test]
fn a_topic_that_cannot_be_what_was_asked_for_is_refused_with_the_reason() {
    let (broker, mut wire) = Wire::with_topic(1);
    let with = |name, value| topic("u", 1, &[(name, value)]);
    let refused = [
        (
            with("cleanup.policy", "compact"),
            Code::InvalidConfig,
            "does not support compacted topics",
        ),
        (
            with("cleanup.policy", "delete,compact"),
            Code::InvalidConfig,
            "does not support compacted topics",
        ),
        (
            with("message.timestamp.type", "LogAppendTime"),
            Code::InvalidConfig,
            "can only be CreateTime",
        ),
        (with("retention.ms", "soon"), Code::InvalidConfig, "must be a number"),
        (with("retension.ms", "1"), Code::InvalidConfig, "no topic config \"retension.ms\""),
        (
            topic("u", 1, &[]).with_replication_factor(3),
            Code::InvalidReplicationFactor,
            "one broker",
        ),
        (topic("u", 0, &[]), Code::InvalidPartitions, "1 to 10000 partitions"),
        (topic("a b", 1, &[]), Code::InvalidTopicException, "not a valid topic name"),
        (topic("t", 1, &[]), Code::TopicAlreadyExists, "already exists"),
    ];
    for (topic, code, cause) in refused {
        let refusal = create(&mut wire, topic, false).unwrap_err();
        assert_eq!(refusal.0, code);
        assert_has(&refusal.1, cause);
    }
    assert_has(
        &wire.configure(2, "t", "cleanup.policy", Some("compact")).unwrap_err().1,
        "compacted",
    );
    assert_has(
        &wire.configure(32, "g", "share.auto.offset.reset", Some("by_duration:x")).unwrap_err().1,
        "earliest",
    );
    assert_eq!(create(&mut wire, topic("u", -1, &[]), true), Ok(1));
    assert_eq!(broker.rows("topic list").len(), 1);
}

#[test]
fn a_topic_grows_but_is_not_deleted_from_under_a_handler() {
    let (broker, mut wire) = Wire::with_topic(2);
    broker.deploy("");
    let grown = [3, 3, 2].map(|count| {
        let topic = CreatePartitionsTopic::default()
            .with_name(s("t"))
            .with_count(count)
            .with_assignments(None);
        outcome(
            wire.call(3, &CreatePartitionsRequest::default().with_topics(vec![topic])).results[0]
                .error_code,
            (),
        )
    });
    assert_eq!(grown, [Ok(()), Err(Code::InvalidPartitions), Err(Code::InvalidPartitions)]);

    let (id, delete) =
        (wire.topic_id("t"), DeleteTopicsRequest::default().with_topic_names(vec![s("t")]));
    assert_has(
        wire.call(5, &delete).responses[0].error_message.as_ref().unwrap(),
        "handlers or queues: h",
    );
    broker.run("handler delete h");
    assert_eq!(wire.call(5, &delete).responses[0].error_code, 0);
    assert_ne!(wire.topic_id("t"), id);
}

#[test]
fn the_cluster_keeps_its_id_and_tells_clients_the_advertised_address() {
    let describe = |broker: &Broker| {
        let cluster = Wire::connect(broker).call(2, &DescribeClusterRequest::default());
        let listed = Wire::connect(broker).call(12, &metadata_request("t")).brokers.remove(0);
        assert_eq!(
            (&listed.host, listed.port),
            (&cluster.brokers[0].host, cluster.brokers[0].port)
        );
        (cluster.cluster_id, format!("{}:{}", listed.host, listed.port))
    };
    let mut broker = Broker::start();
    let (id, address) = describe(&broker);
    assert_eq!(address, broker.kafka);
    broker.options = ["--kafka-advertise", "localhost:19092"].map(String::from).into();
    broker.crash_and_restart();
    assert_eq!(describe(&broker), (id.clone(), "localhost:19092".into()));
    assert_ne!(describe(&Broker::start()).0, id);
    assert_has(&broker.refusal("serve --kafka-advertise localhost"), "expected a host and a port");
}
