//! Pull consumers over HTTP.

use serde_json::{Value, json};

use crate::harness::*;

fn with_queue(options: &str) -> Broker {
    let broker = Broker::start();
    broker.run(format!("queue create q {options}").trim());
    broker
}

fn lease(broker: &Broker, request: Value) -> Vec<Value> {
    broker.ok("POST /v1/queues/q/lease", request)["messages"].as_array().unwrap().clone()
}

fn settle(broker: &Broker, verdict: &str, messages: &[Value]) -> (u16, Value) {
    let body = json!({ "receipts": column(messages, "receipt"), "reason": "because" });
    broker.http(&format!("POST /v1/queues/q/{verdict}"), body)
}

#[test]
fn leased_messages_are_acked_nacked_and_rejected_singly_or_in_bulk() {
    let broker = with_queue("--backoff 1ms");
    broker.publish("q", 0..10);
    let first = lease(&broker, json!({ "max": 6, "consumer": "worker-1" }));
    assert_eq!(column(&first, "value"), json!(["0", "1", "2", "3", "4", "5"]));
    let queue = broker.rows("queue list").remove(0);
    let shown =
        ["messages_ready", "messages_unacknowledged", "consumers", "oldest_unacknowledged_by"];
    assert_eq!(
        shown.map(|field| queue[field].clone()),
        [json!(4), json!(6), json!(1), json!("worker-1")]
    );
    let rest = lease(&broker, json!({ "max": 100 }));

    assert_eq!(settle(&broker, "ack", &first[4..5]), (200, json!({ "settled": 1, "stale": [] })));
    assert_eq!(settle(&broker, "reject", &first[..2]).1["settled"], 2);
    assert_eq!(settle(&broker, "nack", &first[2..3]).1["settled"], 1);
    let (_, mixed) = settle(&broker, "ack", &[&first[3..], &rest].concat());
    assert_eq!(mixed, json!({ "settled": 6, "stale": [first[4]["receipt"]] }));
    assert_eq!(settle(&broker, "ack", &first[..1]).0, 409);

    let again = lease(&broker, json!({ "max": 100, "wait": "1m" }));
    assert_eq!((column(&again, "value"), column(&again, "attempt")), (json!(["2"]), json!([2])));
    settle(&broker, "ack", &again);
    assert_eq!(broker.settled("q"), (8, 2));
    assert_eq!(column(&broker.rows("dead list q"), "reason"), json!(["because", "because"]));
}

#[test]
fn an_expired_lease_counts_an_attempt_and_its_receipt_is_void() {
    let broker = with_queue("--backoff 1ms --max-attempts 3");
    broker.publish("q", ["x"]);
    let take = |attempt: u64| {
        let leased = lease(&broker, json!({ "lease": "50ms", "wait": "1m" }));
        assert_eq!(column(&leased, "attempt"), json!([attempt]));
        leased
    };
    let first = take(1);
    take(2);
    assert_eq!(settle(&broker, "ack", &first).1["code"], "stale");
    take(3);
    assert_eq!(broker.settled("q"), (0, 1));
    let letter = broker.rows("dead list q").remove(0);
    assert_eq!((&letter["reason"], &letter["attempts"]), (&json!("the lease expired"), &json!(3)));
}

#[test]
fn a_restart_returns_leased_messages_in_place_with_no_attempt_counted() {
    let mut broker = with_queue("");
    broker.publish("q", 0..4);
    let before = lease(&broker, json!({ "max": 3 }));
    settle(&broker, "ack", &before[1..2]);
    broker.crash_and_restart();

    let after = lease(&broker, json!({ "max": 10 }));
    assert_eq!(
        (column(&after, "offset"), column(&after, "attempt")),
        (json!([0, 2, 3]), json!([1, 1, 1]))
    );
    assert_eq!(settle(&broker, "ack", &before).0, 409);
}

#[test]
fn a_waiting_consumer_is_woken_by_a_publish() {
    let broker = with_queue("");
    assert!(lease(&broker, json!({})).is_empty());
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| lease(&broker, json!({ "wait": "5m" })));
        until("it waits", || (broker.get("/v1/queues/q")["consumers"] == 1).then_some(()));
        broker.publish("q", ["x"]);
        assert_eq!(column(&waiting.join().unwrap(), "value"), json!(["x"]));
    });
}

#[test]
fn a_nack_can_name_its_delay() {
    let broker = with_queue("--backoff 1ms");
    broker.publish("q", ["x"]);
    let receipts = column(&lease(&broker, json!({})), "receipt");
    broker.ok("POST /v1/queues/q/nack", json!({ "receipts": receipts, "after": "1h" }));
    assert!(lease(&broker, json!({ "wait": "200ms" })).is_empty());
    assert_eq!(broker.count("q", "delayed"), 1);
}

#[test]
fn a_byte_limit_leases_whole_messages_and_at_least_one() {
    let broker = with_queue("");
    broker.publish("q", ["0123456789"; 10]);
    assert_eq!(lease(&broker, json!({ "max": 10, "max_bytes": 39 })).len(), 3);
    assert_eq!(lease(&broker, json!({ "max": 10, "max_bytes": 1 })).len(), 1);
    assert_eq!([broker.count("q", "unacknowledged"), broker.count("q", "ready")], [4, 6]);
}

#[test]
fn under_an_order_a_key_or_a_partition_has_one_message_out_at_a_time() {
    for (order, rounds) in
        [("key", json!([[0, 2, 4], [1, 3]])), ("partition", json!([[0], [1], [2], [3], [4]]))]
    {
        let broker = with_queue(&format!("--order {order}"));
        broker.publish_keyed("q", ["a", "a", "b", "b", "c"].map(|key| (key.into(), "v".into())));
        for offsets in rounds.as_array().unwrap() {
            let leased = lease(&broker, json!({ "max": 10 }));
            assert_eq!(column(&leased, "offset"), *offsets);
            assert!(lease(&broker, json!({ "max": 10 })).is_empty());
            settle(&broker, "ack", &leased);
        }
        assert_eq!(broker.settled("q"), (5, 0));
    }
}

#[test]
fn a_handler_competes_with_pull_consumers_and_can_be_paused_alone() {
    let broker = with_queue("--max-attempts 2 --backoff 1ms");
    broker.publish("q", ["mine", "fine", "nack"]);
    let mine = lease(&broker, json!({}));
    broker.run("handler deploy h misbehave.wasm --queue q --env LOG=all");
    broker.await_count("q", "dead", 1);
    assert!(!broker.called_offsets("h").contains(&0));
    assert_eq!(broker.rows("dead list h")[0]["attempts"], 2);

    broker.run("handler pause h");
    broker.publish("q", ["later"]);
    let later = lease(&broker, json!({}));
    settle(&broker, "ack", &[mine, later].concat());
    assert_eq!(broker.settled("q"), (3, 1));
    assert_has(&broker.refusal("queue delete q"), "first delete these handlers: h");
    assert_eq!(broker.http("POST /v1/queues/h/lease", json!({})).0, 409);
}
