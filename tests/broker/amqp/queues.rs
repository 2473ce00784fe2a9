//! Declaring, purging and deleting queues, how long each kind lives, and priorities.

use serde_json::json;

use super::client::*;
use crate::harness::*;

#[test]
fn a_queue_may_be_declared_again_only_as_it_was() {
    let ttl = || json!({ "x-message-ttl": 3_600_000 });
    let and = |name: &str, value| {
        let mut arguments = ttl();
        arguments[name] = value;
        arguments
    };
    let (_broker, client) = with_queue(ttl(), "kept");
    for (flags, arguments, expected) in [
        ("durable", ttl(), 200),
        ("durable", and("x-queue-type", json!("classic")), 200),
        ("durable", and("unheard-of", json!(1)), 200),
        ("passive auto-delete", json!({ "x-max-length": 1 }), 200),
        ("", ttl(), 406),
        ("durable auto-delete", ttl(), 406),
        ("durable exclusive", ttl(), 405),
        ("durable", NONE, 406),
        ("durable", json!({ "x-message-ttl": 1 }), 406),
        ("durable", and("x-queue-type", json!("quorum")), 406),
        ("durable", and("x-max-length", json!(1)), 406),
        ("durable", and("x-max-priority", json!(1)), 406),
        ("durable", and("x-dead-letter-exchange", json!("dlx")), 406),
    ] {
        let answer = code(client.sibling().declare("q", flags, arguments.clone()));
        assert_eq!(answer, expected, "{flags} {arguments}");
    }
    assert_eq!(client.drain("q"), "kept");
}

#[test]
fn a_bad_queue_argument_is_refused_by_name() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    for (name, value) in [
        ("x-message-ttl", json!(-1)),
        ("x-message-ttl", json!("soon")),
        ("x-expires", json!(0)),
        ("x-max-length", json!(-1)),
        ("x-max-length-bytes", json!("many")),
        ("x-overflow", json!("spill")),
        ("x-max-priority", json!(256)),
        ("x-dead-letter-exchange", json!(1)),
        ("x-dead-letter-routing-key", json!("with no exchange")),
        ("x-single-active-consumer", json!(1)),
    ] {
        let (code, reason) =
            refusal(client.sibling().declare("q", "durable", json!({ name: value })));
        assert_eq!(code, 406, "{reason}");
        assert_has(&reason, name);
    }
    for flags in ["", "durable exclusive", "durable auto-delete"] {
        let quorum = client.sibling().declare("q", flags, json!({ "x-queue-type": "quorum" }));
        assert_eq!(code(quorum), 406, "a quorum queue that is {flags:?}");
    }
    assert_eq!(client.probe("q"), 404);
}

#[test]
fn a_missing_queue_can_be_deleted_but_not_used() {
    let (_broker, client) = with_queue(NONE, "");
    assert_eq!(client.probe("missing"), 404);
    assert_eq!(code(client.sibling().purge("missing")), 404);
    assert_eq!(code(client.sibling().try_get("missing", true)), 404);
    assert_eq!(code(client.sibling().subscribe("missing", "", "", NONE)), 404);
    assert_eq!(client.delete("missing", "").unwrap(), 0);
}

#[test]
fn the_server_names_a_queue_that_has_no_name_and_keeps_the_amq_prefix_to_itself() {
    let (_broker, client) = with_queue(NONE, "");
    let [first, last] =
        [(); 2].map(|()| client.declare("", "exclusive", NONE).unwrap().name().to_string());
    assert!(first.starts_with("amq.gen-") && first != last, "{first} {last}");
    client.fill(&last, "a b");
    // No name means the queue that this channel declared last.
    assert_eq!(label(&client.get("")), "a");
    assert_eq!(client.purge("").unwrap(), 1);
    assert_eq!(code(client.sibling().purge("")), 404);
    assert_eq!(code(client.declare("amq.mine", "durable", NONE)), 403);
}

#[test]
fn an_exclusive_queue_is_locked_to_its_connection_and_goes_with_it() {
    let broker = Broker::start();
    let [owner, other] = [(); 2].map(|()| Client::connect(&broker));
    let declarer = owner.sibling();
    declarer.declare("q", "exclusive", NONE).unwrap();
    declarer.close();

    let on = || other.sibling();
    assert_eq!(other.probe("q"), 405);
    assert_eq!(code(on().declare("q", "exclusive", NONE)), 405);
    assert_eq!(code(on().subscribe("q", "", "", NONE)), 405);
    assert_eq!(code(on().try_get("q", true)), 405);
    assert_eq!(code(on().bind("q", "amq.direct", "q", NONE)), 405);
    assert_eq!(code(on().purge("q")), 405);
    assert_eq!(code(on().delete("q", "")), 405);
    other.fill("q", "reply");
    assert_eq!(owner.drain("q"), "reply");

    owner.disconnect();
    other.await_gone("q");
}

#[test]
fn an_auto_delete_queue_goes_with_its_last_consumer() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.declare("q", "auto-delete", NONE).unwrap();
    client.fill("q", "pulled");
    assert_eq!(client.drain("q"), "pulled");
    let other = client.sibling();
    let feeds = [client.consume("q"), other.consume("q")];
    client.cancel(&feeds[0]);
    assert_eq!(client.probe("q"), 200);
    other.close();
    client.await_gone("q");
}

#[test]
fn a_queue_with_an_expiry_goes_once_it_is_unused() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.fanout("ex", &[]);
    // A slow start can let the queue expire before it has its consumer.
    let (consumer, feed) = until("the queue has a consumer", || {
        let consumer = client.sibling();
        consumer.queue("q", json!({ "x-expires": 400 }));
        let feed = consumer.subscribe("q", "", "no-ack", NONE).ok()?;
        Some((consumer, feed))
    });
    client.bind("q", "ex", "", NONE).unwrap();
    std::thread::sleep(MOMENT * 6);
    assert_eq!(client.probe("q"), 200);
    consumer.cancel(&feed);
    // Declaring it would count as using it. Publishing does not.
    until("the queue has gone", || client.publish("ex", "", "x").take_message());
    assert_eq!(client.probe("q"), 404);
}

#[test]
fn purge_drops_and_counts_what_is_ready_and_spares_what_is_unacked() {
    let (_broker, client) = with_queue(NONE, "a b c");
    let held = client.get("q");
    assert_eq!(client.purge("q").unwrap(), 2);
    client.fill("q", "d");
    client.settle(held.delivery_tag, "reject requeue");
    client.await_ready("q", 2);
    assert_eq!(client.drain("q"), "a* d");
}

#[test]
fn delete_honours_its_conditions_and_counts_what_it_drops() {
    let (_broker, client) = with_queue(NONE, "a b c");
    assert_eq!(code(client.sibling().delete("q", "if-empty")), 406);
    client.prefetch(1, "");
    let mut feed = client.consume("q");
    feed.expect("a");
    assert_eq!(code(client.sibling().delete("q", "if-unused")), 406);
    client.cancel(&feed);
    assert_eq!(client.delete("q", "if-unused").unwrap(), 2);

    assert_eq!(client.declare("q", "", NONE).unwrap().message_count(), 0);
    assert_eq!(client.delete("q", "if-unused if-empty").unwrap(), 0);
    assert_eq!(client.probe("q"), 404);
}

#[test]
fn higher_priorities_go_first_up_to_the_queues_maximum() {
    let (_broker, client) = with_queue(json!({ "x-max-priority": 5 }), "none");
    client.queue("q2", NONE);
    client.fanout("ex", &["q", "q2"]);
    for (body, priority) in [("1a", 1), ("5", 5), ("0", 0), ("9", 9), ("1b", 1), ("3", 3)] {
        client.publish_with("ex", "", body, persistent().with_priority(priority));
    }
    client.settle(client.get("q").delivery_tag, "reject requeue");
    client.await_ready("q", 7);
    assert_eq!(client.drain("q"), "5* 9 3 1a 1b none 0");
    assert_eq!(client.drain("q2"), "1a 5 0 9 1b 3");
}

#[test]
fn a_declare_that_meets_a_deletion_still_succeeds() {
    let (broker, client) = with_queue(NONE, "");
    let deleter = Client::connect(&broker);
    for _ in 0..200 {
        client.queue("q", NONE);
        std::thread::scope(|scope| {
            scope.spawn(|| deleter.delete("q", "").unwrap());
            (0..5).for_each(|_| client.queue("q", NONE));
        });
    }
    client.queue("q", NONE);
    assert_eq!(client.probe("q"), 200);
}
