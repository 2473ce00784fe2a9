//! `emit` and `route`.

use serde_json::json;

use super::*;
use crate::amqp::client::{Client, NONE, headers};

#[test]
fn only_a_call_that_acks_emits_and_stores() {
    let mut broker = with_handler(1, "--timeout 300ms --max-attempts 2");
    let endings = ["fine", "nack 2", "reject", "trap", "spin", "nack", "trap 2"];
    broker.publish(
        "t",
        (0..).zip(endings).map(|(n, end)| format!("emit out k {n} ; count c ; {end}")),
    );
    assert_eq!(broker.settled("h"), (3, 4));
    broker.crash_and_restart();
    assert_eq!((values(&broker, "out"), state(&broker, "h")), ("0 1 6".into(), "c=3".into()));
}

#[test]
fn an_emit_keeps_its_key_and_headers_and_goes_to_its_keys_partition() {
    let broker = with_handler(1, "");
    broker.run("topic alter out --partitions 7");
    broker.publish_keyed("out", [("key".into(), "published".into())]);
    broker.publish("t", ["emit out key emitted a=1 a=2"]);
    broker.settled("h");
    let both = broker.rows("fetch out");
    assert_eq!((&both[1]["key"], &both[1]["partition"]), (&json!("key"), &both[0]["partition"]));
    assert_eq!(
        both[1]["headers"],
        json!([{ "name": "a", "value": "1" }, { "name": "a", "value": "2" }])
    );
}

#[test]
fn it_publishes_only_where_it_was_granted() {
    let broker = with_handler(1, "--allow-emit some.* --allow-route amq.default");
    broker.run("topic create other");
    broker.run("topic create some.more");
    for (steps, why) in [
        ("emit other k v", "may not emit to \"other\""),
        ("emit some.missing k v", "no topic named \"some.missing\""),
        ("route  other v", "may not emit to \"other\""),
        ("route amq.fanout k v", "may not route through \"amq.fanout\""),
        ("emit out k v verdict.amqp=1", "is reserved"),
    ] {
        assert_has(&refusal_of(&broker, steps), why);
        assert_has(&broker.run("handler logs h"), why);
    }
    broker.run("handler deploy h --allow-emit *");
    assert_has(&refusal_of(&broker, "emit h.dead k v"), "holds dead letters");
    broker.run("handler deploy h --allow-emit none");
    assert_has(&refusal_of(&broker, "emit out k v"), "may not emit");
    broker.run("handler rollback h");
    broker.publish("t", ["emit some.more k v"]);
    broker.settled("h");
    assert_eq!(["out", "other", "some.more"].map(|topic| values(&broker, topic)), ["", "", "v"]);

    assert_has(&broker.refusal("handler deploy h --allow-emit typo"), "no topic named \"typo\"");
    assert_has(
        &broker.refusal("handler deploy h --allow-route typo"),
        "no exchange named \"typo\"",
    );
}

#[test]
fn a_routed_message_reaches_the_bound_queues_with_its_properties() {
    let broker = with_handler(1, "--allow-route amq.topic");
    let client = Client::connect(&broker);
    for queue in ["a", "b"] {
        client.queue(queue, NONE);
        client.bind(queue, "amq.topic", "order.*", NONE).unwrap();
    }
    broker.publish("t", ["route amq.topic order.new body amqp.correlation-id=7 colour=red"]);
    broker.settled("h");
    for message in ["a", "b"].map(|queue| client.get(queue)) {
        assert_eq!((message.routing_key.as_str(), &message.data[..]), ("order.new", &b"body"[..]));
        assert_eq!(message.properties.correlation_id().as_ref().unwrap().as_str(), "7");
        assert_eq!(headers(&message), json!({ "colour": "red" }));
    }
    assert_has(&refusal_of(&broker, "route amq.topic stray v"), "no queue is bound");
    assert_has(
        &refusal_of(&broker, &format!("route amq.topic order.{} v", "x".repeat(255))),
        "255 bytes",
    );
    assert_has(
        &refusal_of(&broker, "route amq.topic order.new v amqp.expiration=soon"),
        "milliseconds",
    );
}

#[test]
fn a_full_queue_that_refuses_overflow_refuses_a_handler_too() {
    let broker = Broker::with_topic(1);
    let client = Client::connect(&broker);
    client.queue("q", json!({ "x-max-length": 3, "x-overflow": "reject-publish" }));
    broker.deploy("--allow-emit q");
    broker.publish("t", (0..10).map(|n| format!("emit q k {n}")));
    assert_eq!(broker.settled("h"), (3, 7));
    assert_has(&joined(&broker.rows("dead list h"), "reason"), "is full");
    assert_eq!(client.drain("q"), "0 1 2");
}

#[test]
fn a_flood_of_emits_meets_a_quota_and_leaves_nothing() {
    let broker = with_handler(1, "");
    for size in [0, 100_000, 10_000_000] {
        assert_has(
            &refusal_of(&broker, &format!("flood-emits {size}")),
            "at most 10000 messages and 32.0 MiB",
        );
    }
    assert_has(&refusal_of(&broker, "flood-emits 17000000"), "larger than the limit of 16.0 MiB");
    assert_eq!(values(&broker, "out"), "");
    assert!(broker.peak_resident_mib() < 300, "{} MiB", broker.peak_resident_mib());

    broker.run("handler deploy h --memory 8MiB --max-attempts 1");
    assert_has(&refusal_of(&broker, "flood-emits 100000"), "out of memory");
}

#[test]
fn a_call_whose_message_an_operator_took_leaves_nothing_behind() {
    let broker = with_handler(1, "");
    broker.publish("t", ["count c ; emit out k taken ; sleep 3000", "count c ; emit out k next"]);
    broker.await_count("h", "unacknowledged", 1);
    broker.run("handler dead-letter h --offset 0");
    assert_eq!(broker.settled("h"), (1, 1));
    assert_eq!((values(&broker, "out"), state(&broker, "h")), ("next".into(), "c=1".into()));
}

#[test]
fn with_no_room_on_disk_a_call_that_emits_is_not_acked() {
    let mut broker = with_handler(1, "");
    broker.run("handler pause h");
    broker.publish("t", ["emit out k v"]);
    broker.terminate();
    broker.options = vec!["--disk-reserve=1000TiB".into()];
    broker.revive();
    broker.run("handler resume h");
    until("it is held up", || {
        broker.run("handler describe h").contains("nearly full").then_some(())
    });
    assert_eq!(broker.count("h", "acked"), 0);
    broker.options.clear();
    broker.crash_and_restart();
    assert_eq!((broker.settled("h"), values(&broker, "out")), ((1, 0), "v".into()));
}
