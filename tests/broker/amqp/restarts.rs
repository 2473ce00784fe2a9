//! What is still there after `kill -9`, and what is not.

use serde_json::json;

use super::client::*;
use super::dead_letters::{deaths, with_dead_letters};
use super::wire::*;

#[test]
fn confirmed_messages_survive_and_the_unacked_come_back_as_redelivered() {
    let (mut broker, client) = with_queue(NONE, "a b c");
    let mut feed = client.consume("q");
    feed.expect("a b c");
    client.cancel(&feed);
    client.settle(2, "ack");
    broker.await_count("q", "acked", 1);
    let properties = with_headers(json!({ "n": 1 })).with_correlation_id("c-1".into());
    assert!(client.publish_with("", "q", "d", properties.clone()).is_ack());
    broker.crash_and_restart();

    let client = Client::connect(&broker);
    let mut feed = client.consume("q");
    feed.expect("a* c*");
    // It was never delivered, but the broker need not know that.
    let last = feed.receive();
    assert_eq!((&last.data[..], last.properties), (&b"d"[..], properties));
    client.fill("q", "e");
    feed.expect_only("e");
}

#[test]
fn durable_topology_survives_and_transient_and_exclusive_queues_do_not() {
    let (mut broker, client) = with_dead_letters(json!({ "x-max-length": 1 }));
    client.fanout("ex", &["q"]);
    let passing = [("transient", ""), ("exclusive", "exclusive"), ("both", "durable exclusive")];
    for (queue, flags) in passing {
        client.declare(queue, flags, NONE).unwrap();
        client.bind(queue, "ex", "", NONE).unwrap();
    }
    client.publish("ex", "", "old");
    broker.crash_and_restart();

    let client = Client::connect(&broker);
    for (queue, _) in passing {
        assert_eq!(client.probe(queue), 404, "{queue}");
        client.queue(queue, NONE);
    }
    assert_eq!(code(client.sibling().declare("q", "durable", NONE)), 406);
    client.publish("ex", "", "new");
    let letter = client.get("dlq");
    assert_eq!((&letter.data[..], deaths(&letter)), (&b"old"[..], json!([["q", "maxlen", 1]])));
    assert_eq!(client.drain("q"), "new");
    assert_eq!(passing.map(|(queue, _)| client.ready(queue)), [0; 3]);
}

#[test]
fn a_crash_amid_a_fan_out_leaves_each_message_in_every_queue_or_none() {
    let (mut broker, client) = with_queue(NONE, "");
    client.queue("q2", NONE);
    client.queue("q3", NONE);
    client.fanout("ex", &["q", "q2", "q3"]);
    let mut wire = Wire::open(&broker);
    wire.call(&method(1, CONFIRM, &[&[0]]), CONFIRM_OK);
    wire.send(&(0..2000).flat_map(|n| message("ex", "", &n.to_string())).collect::<Vec<_>>());
    let (answer, fields) = wire.next_method().unwrap();
    broker.crash_and_restart();

    assert_eq!(answer, ACK);
    let confirmed = u64::from_be_bytes(fields[..8].try_into().unwrap());
    let client = Client::connect(&broker);
    let counts = ["q", "q2", "q3"].map(|queue| u64::from(client.ready(queue)));
    assert!(counts == [counts[0]; 3] && counts[0] >= confirmed, "{counts:?} of {confirmed}");
}

#[test]
fn a_restart_keeps_priorities_and_deadlines() {
    let (mut broker, client) = with_dead_letters(json!({ "x-message-ttl": 500 }));
    client.queue("q2", json!({ "x-max-priority": 9 }));
    for priority in [1, 9, 5] {
        client.publish_with("", "q2", [priority], persistent().with_priority(priority));
    }
    client.fill("q", "stale");
    broker.crash_and_restart();

    let client = Client::connect(&broker);
    assert_eq!([(); 3].map(|()| client.get("q2").data[0]), [9, 5, 1]);
    assert_eq!(deaths(&client.get("dlq")), json!([["q", "expired", 1]]));
    assert_eq!([client.ready("q"), client.ready("dlq")], [0, 0]);
}
