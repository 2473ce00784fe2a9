//! TTLs, length limits and delivery limits, and the dead-letter exchanges that they feed.

use lapin::message::Delivery;
use serde_json::{Value, json};

use super::client::*;
use crate::harness::*;

/// As `with_queue`, and the dead letters of "q" go to the queue "dlq".
pub fn with_dead_letters(mut arguments: Value) -> (Broker, Client) {
    arguments["x-dead-letter-exchange"] = "dlx".into();
    let (broker, client) = with_queue(arguments, "");
    client.queue("dlq", NONE);
    client.fanout("dlx", &["dlq"]);
    (broker, client)
}

/// The queue, reason and count of each entry of `x-death`, the latest first.
pub fn deaths(message: &Delivery) -> Value {
    let entries = headers(message)["x-death"].as_array().cloned().unwrap_or_default();
    entries.iter().map(|entry| json!([entry["queue"], entry["reason"], entry["count"]])).collect()
}

#[test]
fn a_dead_letter_keeps_its_properties_and_says_where_and_why_it_died() {
    let (_broker, client) = with_dead_letters(json!({ "x-dead-letter-routing-key": "new" }));
    client.fanout("ex", &["q"]);
    let properties = with_headers(json!({ "mine": 1 })).with_message_id("id".into());
    client.publish_with("ex", "old", "body", properties);
    client.settle(client.get("q").delivery_tag, "reject");

    let letter = client.get("dlq");
    assert_eq!((letter.exchange.as_str(), letter.routing_key.as_str()), ("dlx", "new"));
    assert_eq!(label(&letter), "body");
    assert_eq!(letter.properties.message_id(), &Some("id".into()));
    let found = headers(&letter);
    let time = &found["x-death"][0]["time"];
    assert!((1_700_000_000..10_000_000_000).contains(&number(&time["timestamp"])), "{time}");
    let expected = json!({
        "mine": 1,
        "x-death": [{
            "count": 1, "exchange": "ex", "queue": "q", "reason": "rejected",
            "routing-keys": ["old"], "time": time,
        }],
        "x-first-death-exchange": "ex", "x-first-death-queue": "q",
        "x-first-death-reason": "rejected",
        "x-last-death-exchange": "ex", "x-last-death-queue": "q",
        "x-last-death-reason": "rejected",
    });
    assert_eq!(found, expected);
}

#[test]
fn the_shorter_of_the_queues_and_the_messages_ttl_applies() {
    for (queue_ms, message_ms) in [
        (Some(20), None),
        (None, Some("20")),
        (Some(20), Some("3600000")),
        (Some(1 << 22), Some("0")),
    ] {
        let arguments = queue_ms.map_or(NONE, |ms| json!({ "x-message-ttl": ms }));
        let (_broker, client) = with_dead_letters(arguments);
        let properties =
            message_ms.map_or(persistent(), |ms| persistent().with_expiration(ms.into()));
        client.publish_with("", "q", "stale", properties);
        let letter = client.get("dlq");
        assert_eq!(deaths(&letter), json!([["q", "expired", 1]]));
        assert_eq!(letter.routing_key.as_str(), "q");
        assert_eq!(letter.properties.expiration(), &None);
        assert_eq!(headers(&letter)["x-death"][0]["original-expiration"], json!(message_ms));
        assert_eq!(client.drain("q"), "");
    }
}

#[test]
fn a_message_that_expires_behind_the_head_is_never_delivered() {
    let (_broker, client) = with_queue(NONE, "a");
    client.publish_with("", "q", "stale", persistent().with_expiration("1".into()));
    client.publish_with("", "q", "b", persistent().with_expiration("3600000".into()));
    std::thread::sleep(MOMENT);
    client.consume("q").expect_only("a b");
}

#[test]
fn a_ttl_of_zero_delivers_to_a_waiting_consumer_and_does_not_touch_what_it_holds() {
    let (_broker, client) = with_dead_letters(json!({ "x-message-ttl": 0 }));
    let mut feed = client.consume("q");
    client.fill("q", "prompt");
    feed.expect_only("prompt");
    assert_eq!(client.ready("dlq"), 0);
    client.cancel(&feed);
    client.settle(1, "reject requeue");
    assert_eq!(deaths(&client.get("dlq")), json!([["q", "expired", 1]]));
}

#[test]
fn a_full_queue_drops_its_head_or_refuses_the_publish_as_declared() {
    let by_count = |mode| json!({ "x-max-length": 2, "x-overflow": mode });
    for (arguments, accepted, kept, dead) in [
        (json!({ "x-max-length": 2 }), 4, "cc dd", "aa bb"),
        (json!({ "x-max-length": 0 }), 4, "", "aa bb cc dd"),
        (json!({ "x-max-length-bytes": 7 }), 4, "bb cc dd", "aa"),
        (json!({ "x-max-length-bytes": 4, "x-overflow": "reject-publish" }), 2, "aa bb", ""),
        (by_count("drop-head"), 4, "cc dd", "aa bb"),
        (by_count("reject-publish"), 2, "aa bb", ""),
        (by_count("reject-publish-dlx"), 2, "aa bb", "cc dd"),
    ] {
        let (_broker, client) = with_dead_letters(arguments.clone());
        for (n, body) in ["aa", "bb", "cc", "dd"].into_iter().enumerate() {
            assert_eq!(client.publish("", "q", body).is_ack(), n < accepted, "{body} {arguments}");
        }
        for letter in client.consume("dlq").expect(dead) {
            assert_eq!(deaths(&letter), json!([["q", "maxlen", 1]]), "{arguments}");
        }
        assert_eq!(client.drain("q"), kept, "{arguments}");
    }
}

#[test]
fn unacked_messages_do_not_count_towards_a_length_limit() {
    let arguments = json!({ "x-max-length": 1, "x-overflow": "reject-publish" });
    let (_broker, client) = with_queue(arguments, "a");
    assert!(client.publish("", "q", "refused").is_nack());
    assert_eq!(label(&client.get("q")), "a");
    assert!(client.publish("", "q", "b").is_ack());
    assert_eq!(client.drain("q"), "b");
}

#[test]
fn a_dead_letter_for_a_missing_exchange_is_dropped() {
    let (_broker, client) = with_queue(json!({ "x-dead-letter-exchange": "missing" }), "a b");
    client.prefetch(1, "");
    let mut feed = client.consume("q");
    feed.expect("a");
    client.settle(1, "reject");
    feed.expect_only("b");
}

#[test]
fn a_retry_cycle_of_reject_and_ttl_goes_round_and_counts_its_laps() {
    let to = |queue| json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue });
    let (_broker, client) = with_queue(to("q2"), "job");
    let mut waiting = to("q");
    waiting["x-message-ttl"] = 20.into();
    client.queue("q2", waiting);
    let mut feed = client.consume("q");
    let mut message = feed.receive();
    for lap in 1..=3 {
        client.settle(message.delivery_tag, "reject");
        message = feed.expect("job").remove(0);
        assert_eq!(deaths(&message), json!([["q2", "expired", lap], ["q", "rejected", lap]]));
        let found = headers(&message);
        assert_eq!([&found["x-first-death-queue"], &found["x-last-death-queue"]], ["q", "q2"]);
    }
}

#[test]
fn a_cycle_of_expiries_is_cut_only_for_the_queue_that_closes_it() {
    let to = |exchange| json!({ "x-message-ttl": 20, "x-dead-letter-exchange": exchange });
    let (_broker, client) = with_queue(to("ex"), "");
    client.queue("q2", to("ex2"));
    client.queue("dlq", NONE);
    client.fanout("ex", &["q", "q2", "dlq"]);
    client.fanout("ex2", &["q", "q2", "dlq"]);
    client.fill("q", "x");
    let letters = client.consume("dlq").expect_only("x x");
    assert_eq!(deaths(&letters[0]), json!([["q", "expired", 1]]));
    assert_eq!(deaths(&letters[1]), json!([["q2", "expired", 1], ["q", "expired", 1]]));
    assert_eq!([client.ready("q"), client.ready("q2")], [0, 0]);
}

#[test]
fn a_requeue_past_the_delivery_limit_dead_letters_and_frees_one_prefetch_slot() {
    let arguments = json!({ "x-queue-type": "quorum", "x-delivery-limit": 2 });
    let (_broker, client) = with_dead_letters(arguments);
    client.fill("q", "poison a b c");
    client.prefetch(1, "");
    let mut feed = client.consume("q");
    for (returns, expected) in (0..).zip(["poison", "poison*", "poison*"]) {
        let message = feed.expect(expected).remove(0);
        assert_eq!(headers(&message)["x-delivery-count"].as_u64().unwrap_or(0), returns);
        client.settle(message.delivery_tag, "reject requeue");
    }
    feed.expect_only("a");
    assert_eq!(deaths(&client.get("dlq")), json!([["q", "delivery_limit", 1]]));
    client.settle(4, "ack");
    feed.expect_only("b");
}

#[test]
fn a_quorum_queue_gives_up_after_twenty_lost_consumers_and_a_classic_queue_never() {
    for (kind, survivor) in [("quorum", "dlq"), ("classic", "q")] {
        let (_broker, client) = with_dead_letters(json!({ "x-queue-type": kind }));
        client.fill("q", "poison");
        for _ in 0..21 {
            let consumer = client.sibling();
            let mut feed = consumer.consume("q");
            assert_eq!(feed.receive().data, b"poison");
            consumer.close();
        }
        client.await_ready(survivor, 1);
        assert_eq!(client.ready("q") + client.ready("dlq"), 1);
    }
}

#[test]
fn a_dead_letter_that_a_client_publishes_again_starts_a_new_history() {
    let (_broker, client) = with_dead_letters(json!({ "x-message-ttl": 0 }));
    client.queue("retry", json!({ "x-message-ttl": 0, "x-dead-letter-exchange": "back" }));
    client.fanout("back", &["q"]);
    let mut properties = persistent();
    for _ in 0..2 {
        client.publish_with("", "retry", "job", properties);
        let letter = client.get("dlq");
        assert_eq!(deaths(&letter), json!([["q", "expired", 1], ["retry", "expired", 1]]));
        properties = letter.properties;
    }
}

#[test]
fn a_ttl_of_zero_spares_what_a_consumer_has_room_for_however_long_the_sync_takes() {
    let (_broker, client) = with_dead_letters(json!({ "x-message-ttl": 0 }));
    let mut feed = client.consume("q");
    let (publisher, body) = (client.sibling(), vec![7; 12 << 20]);
    for _ in 0..3 {
        feed.expect_only("");
        assert!(publisher.publish_with("", "q", &body, persistent()).is_ack());
        assert!(feed.receive().data == body);
    }
    assert_eq!(client.ready("dlq"), 0);
}

#[test]
fn messages_that_are_pushed_out_as_they_arrive_are_dead_lettered_without_a_hitch() {
    let (broker, client) = with_dead_letters(json!({ "x-max-length": 0 }));
    client.fill("q", &"a ".repeat(1500));
    client.await_ready("dlq", 1500);
    assert!(!broker.log().contains("held up"), "{}", broker.log());
}
