//! Kafka shares one log with handlers, AMQP and the command line.

use lapin::BasicProperties;
use serde_json::json;

use super::batch::*;
use super::wire::*;
use crate::amqp::client::{Client, NONE, with_headers};
use crate::amqp::wire::{self as amqp, long, short};
use crate::harness::*;

fn header(name: &str, value: Option<&str>) -> (String, Option<String>) {
    (name.into(), value.map(Into::into))
}

/// One with a key and duplicate headers, one with a null value, and one with an empty value.
fn awkward() -> Vec<Record> {
    let headers = vec![header("a", Some("1")), header("b", None), header("a", Some("2"))];
    vec![
        Record { key: Some("k".into()), headers, ..record("full") },
        Record { key: Some("".into()), value: None, timestamp: 7, ..record("") },
        record(""),
    ]
}

/// A persistent AMQP message's properties, with a table that may have a name twice.
fn properties(headers: &[(&str, Option<&str>)]) -> Vec<u8> {
    let field = |(name, value): &(&str, Option<&str>)| match value {
        Some(text) => [short(name), b"S".into(), long(text.as_bytes())].concat(),
        None => [short(name), b"V".into()].concat(),
    };
    [vec![0x30, 0], long(&headers.iter().flat_map(field).collect::<Vec<_>>()), vec![2]].concat()
}

#[test]
fn a_handler_sees_keys_duplicate_headers_and_null_values_in_every_codec() {
    let (broker, mut wire) = Wire::with_topic(1);
    CODECS
        .iter()
        .for_each(|codec| _ = wire.produce(Batch::of(&awkward()).compressed(codec)).unwrap());
    broker.deploy("--env ALWAYS=describe");
    assert_eq!(broker.settled("h"), (0, 18));
    let seen = [
        r#"Some("k") false [("a", "1"), ("b", ""), ("a", "2")] 1000"#,
        r#"Some("") true [] 7"#,
        "None false [] 1000",
    ];
    for (offset, letter) in broker.rows("dead list h").iter().enumerate() {
        assert_eq!(letter["reason"], format!("t 0 {offset} 1 {}", seen[offset % 3]));
    }
    // Its dead letters are whole too, and Kafka can read them, but not add to them.
    for ((_, mut letter), original) in
        read(&wire.fetch("h.dead", 0).records.unwrap()).into_iter().zip(awkward())
    {
        assert_eq!(
            letter.headers.split_off(original.headers.len())[0],
            header("verdict.topic", Some("t"))
        );
        assert_eq!(letter, original);
    }
    assert_eq!(
        wire.try_produce("h.dead", 0, words("a").bytes()).unwrap_err().0,
        Code::InvalidTopicException
    );
}

#[test]
fn an_amqp_consumer_sees_keys_duplicate_headers_and_null_values() {
    let (broker, mut wire) = Wire::with_topic(1);
    Client::connect(&broker).queue("q", json!({ "x-topic": "t" }));
    wire.produce(Batch::of(&awkward()).compressed("gzip")).unwrap();
    let mut consumer = amqp::Wire::open(&broker);
    consumer.call(&amqp::consume("q", "tag"), amqp::CONSUME_OK);
    let frames = std::iter::from_fn(|| consumer.read()).filter(|(kind, _)| *kind != amqp::METHOD);
    let full = properties(&[("a", Some("1")), ("b", None), ("a", Some("2")), ("x-key", Some("k"))]);
    let tombstone = properties(&[("x-key", Some("")), ("x-tombstone", Some("true"))]);
    let frames = frames.map(|(kind, payload)| amqp::frame(kind, 1, &payload));
    assert_eq!(
        frames.take(4).collect::<Vec<_>>(),
        [
            amqp::header(4, &full),
            amqp::frame(amqp::BODY, 1, b"full"),
            amqp::header(0, &tombstone),
            amqp::header(0, &[0x10, 0, 2])
        ]
    );
}

#[test]
fn a_kafka_consumer_sees_an_amqp_messages_key_headers_and_null_value_but_no_envelope() {
    let (broker, mut wire) = Wire::with_topic(1);
    let client = Client::connect(&broker);
    wire.produce(words("first")).unwrap();
    let typed =
        with_headers(json!({ "x-key": "k", "n": 5 })).with_content_type("text/plain".into());
    client.publish_with("", "t", "body", typed);
    client.publish_with("", "t", "", with_headers(json!({ "x-tombstone": true })));
    client.publish_with("", "t", "", BasicProperties::default());
    let mut publisher = amqp::Wire::open(&broker);
    publisher.call(&amqp::method(1, amqp::CONFIRM, &[&[0]]), amqp::CONFIRM_OK);
    let twice = amqp::header(0, &properties(&[("a", Some("1")), ("a", Some("2")), ("b", None)]));
    publisher.call(&[amqp::publish("", "t"), twice].concat(), amqp::ACK);

    let records = read(&wire.fetch("t", 0).records.unwrap());
    let seen = records.iter().map(|(offset, r)| (*offset, r.key.as_deref(), r.value.as_deref()));
    assert!(seen.eq([
        (0, None, Some("first")),
        (1, Some("k"), Some("body")),
        (2, None, None),
        (3, None, Some("")),
        (4, None, Some(""))
    ]));
    for expected in [header("n", Some("5")), header("amqp.content-type", Some("text/plain"))] {
        assert!(records[1].1.headers.contains(&expected), "{expected:?}");
    }
    assert_eq!(
        records[4].1.headers[..3],
        [header("a", Some("1")), header("a", Some("2")), header("b", None)]
    );
    // So a client can pass on what it has read.
    let copies: Vec<_> = records.into_iter().map(|(_, record)| record).collect();
    assert_eq!(wire.produce(Batch::of(&copies)), Ok(5));
}

#[test]
fn any_timestamp_and_any_header_reaches_every_reader() {
    let (broker, mut wire) = Wire::with_topic(1);
    let client = Client::connect(&broker);
    client.queue("q", json!({ "x-topic": "t" }));
    let headers =
        vec![header(&"é".repeat(300), Some("long name")), header("", Some(&"x".repeat(200_000)))];
    let records = [i64::MIN, -1, i64::MAX].map(|timestamp| Record {
        timestamp,
        headers: headers.clone(),
        ..record("a")
    });
    wire.produce(Batch::of(&records)).unwrap();
    assert_eq!(broker.rows("fetch t").len(), 3);
    assert_eq!(crate::amqp::client::headers(&client.get("q"))["x-omitted-headers"], "1");
    broker.deploy("--env ALWAYS=reject");
    assert_eq!(broker.settled("h"), (0, 3));
}

#[test]
fn a_queues_topic_keeps_its_messages_once_a_kafka_group_uses_it() {
    let broker = Broker::start();
    let (client, mut wire) = (Client::connect(&broker), Wire::connect(&broker));
    client.queue("t", NONE);
    wire.commit(0, 0).unwrap();
    wire.produce(words("a b")).unwrap();
    assert_eq!(client.drain("t"), "a b");
    client.delete("t", "").unwrap();
    assert_eq!(wire.stored(), "a b");
}

#[test]
fn a_full_queue_that_refuses_overflow_refuses_kafka_too() {
    let broker = Broker::start();
    Client::connect(&broker)
        .queue("t", json!({ "x-max-length": 3, "x-overflow": "reject-publish" }));
    let mut wire = Wire::connect(&broker);
    let full = Err(Code::PolicyViolation);
    assert_eq!(["a b", "c d"].map(|batch| wire.produce(words(batch))), [Ok(0), full]);
    // A batch that is stored already needs no room.
    assert_eq!(
        [0, 0, 1].map(|first| wire.produce(words("e").from(7, 0, first))),
        [Ok(2), Ok(2), full]
    );
}

#[test]
fn kafka_sees_only_the_default_vhost_and_names_that_it_can_use() {
    let broker = Broker::with_topic(1);
    broker.run("vhost create other");
    broker.run("topic create hidden --vhost other");
    Client::connect(&broker).queue("no good", NONE);
    let mut wire = Wire::connect(&broker);
    let topics = wire.call(12, &MetadataRequest::default().with_topics(None)).topics;
    assert_eq!(
        topics.iter().map(|topic| topic.name.clone().unwrap()).collect::<Vec<_>>(),
        [s::<TopicName>("t")]
    );

    let mut guess = fetch_request("", &[(0, 0, 100)]);
    guess.topics[0].topic_id = uuid::Uuid::from_u128(topics[0].topic_id.as_u128() + 1);
    assert_eq!(
        outcome(wire.call(13, &guess).responses[0].partitions[0].error_code, ()),
        Err(Code::UnknownTopicId)
    );
}

#[test]
fn pulling_a_little_from_many_compressed_batches_keeps_only_some_inflated() {
    const PARTITIONS: i32 = 80;
    let (broker, mut wire) = Wire::with_topic(PARTITIONS as u32);
    let batch = Batch::of(&[record("first"), record("second"), record(&"0".repeat(6 << 20))]);
    let batch = batch.compressed("zstd").bytes();
    (0..PARTITIONS).for_each(|index| _ = wire.try_produce("t", index, batch.clone()).unwrap());
    broker.run("queue create q --topic t --order partition");

    for value in ["first", "second"] {
        let mut leased = Vec::new();
        while leased.len() < PARTITIONS as usize {
            let answer = broker.ok("POST /v1/queues/q/lease", json!({ "max": 100, "lease": "5m" }));
            let messages = answer["messages"].as_array().unwrap();
            assert!((1..=6).contains(&messages.len()), "{} in one answer", messages.len());
            leased.extend_from_slice(messages);
        }
        assert!(leased.iter().all(|message| message["value"] == value));
        broker.ok("POST /v1/queues/q/ack", json!({ "receipts": column(&leased, "receipt") }));
    }
    // All of them together inflate to 480 MiB.
    assert!(broker.peak_resident_mib() < 300, "{} MiB", broker.peak_resident_mib());
}
