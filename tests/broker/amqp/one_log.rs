//! AMQP shares one log with topics, handlers, HTTP and the command line.

use serde_json::{Value, json};

use super::client::*;
use super::dead_letters::{deaths, with_dead_letters};
use crate::harness::*;

#[test]
fn queues_read_a_topic_that_they_name_and_leave_it_whole() {
    let broker = Broker::with_topic(1);
    let client = Client::connect(&broker);
    client.queue("q", json!({ "x-topic": "t" }));
    client.queue("q2", json!({ "x-topic": "t" }));
    broker.publish("t", ["a", "b"]);
    client.await_ready("q", 2);
    assert_eq!(client.purge("q").unwrap(), 2);
    broker.publish("t", ["c"]);
    assert_eq!(label(&client.get("q")), "c");
    assert_eq!(code(client.sibling().bind("q", "amq.fanout", "", NONE)), 406);
    client.delete("q", "").unwrap();

    client.consume("q2").expect("a b c");
    client.delete("q2", "").unwrap();
    assert_eq!(column(&broker.rows("fetch t"), "value"), json!(["a", "b", "c"]));
}

#[test]
fn the_default_exchange_reaches_a_topic_whose_name_no_queue_may_take() {
    let broker = Broker::with_topic(1);
    let client = Client::connect(&broker);
    client.fill("t", "a b");
    let (code, reason) = refusal(client.declare("t", "durable", NONE));
    assert_eq!(code, 406);
    assert_has(&reason, "x-topic");
    assert_eq!(column(&broker.rows("fetch t"), "value"), json!(["a", "b"]));
}

#[test]
fn a_queue_may_be_named_like_the_dead_letters_of_another() {
    for names in [["q", "q.dead"], ["q.dead", "q"]] {
        let broker = Broker::start();
        let client = Client::connect(&broker);
        client.queue(names[0], json!({ "x-dead-letter-exchange": "dlx" }));
        client.queue(names[1], NONE);
        client.fanout("dlx", &[names[1]]);
        client.fill(names[1], "own");
        client.fill(names[0], "rejected kept");
        client.settle(client.get(names[0]).delivery_tag, "reject");
        client.await_ready(names[1], 2);
        assert_eq!(client.delete(names[0], "").unwrap(), 1);
        assert_eq!(client.drain(names[1]), "own rejected");
    }
}

#[test]
fn a_queue_keeps_its_dead_letters_even_if_another_queue_has_their_name() {
    let (broker, client) = with_queue(json!({ "x-delivery-limit": 0 }), "poison");
    client.queue("q.dead", NONE);
    client.fill("q.dead", "own");
    client.settle(client.get("q").delivery_tag, "reject requeue");
    broker.await_count("q", "dead", 1);
    assert_eq!(label(&client.get("q.dead")), "own");
    client.delete("q.dead", "").unwrap();
    assert_eq!(column(&broker.rows("dead list q"), "value"), json!(["poison"]));
}

#[test]
fn queue_list_finds_a_forgotten_ack_with_its_age_and_holder() {
    let (broker, client) = with_queue(NONE, "a b c");
    client.prefetch(1, "");
    let mut feed = client.subscribe("q", "forgetful", "", NONE).unwrap();
    feed.expect_only("a");
    let queue = broker.rows("queue list").remove(0);
    let counts = ["messages_ready", "messages_unacknowledged", "consumers"];
    assert_eq!(counts.map(|field| number(&queue[field])), [2, 1, 1]);
    assert_has(text(&queue["oldest_unacknowledged_by"]), "forgetful");
    assert!((100..600_000).contains(&number(&queue["oldest_unacknowledged_ms"])), "{queue}");
    let table = broker.run("queue list name messages_ready messages_unacknowledged");
    assert!(table.lines().any(|line| line.split_whitespace().eq(["q", "2", "1"])), "{table}");

    client.cancel(&feed);
    client.settle(1, "ack");
    broker.await_count("q", "acked", 1);
    assert_eq!(broker.rows("queue list")[0]["oldest_unacknowledged_by"], Value::Null);
}

#[test]
fn a_handler_competes_with_consumers_and_dead_letters_to_the_queues_exchange() {
    let (broker, client) = with_dead_letters(NONE);
    client.fill("q", "held fine");
    client.publish("", "q", "reject this");
    let consumer = client.sibling();
    consumer.prefetch(1, "");
    let mut feed = consumer.consume("q");
    feed.expect("held");
    broker.run("handler deploy h misbehave.wasm --queue q --env LOG=all");

    let letter = client.get("dlq");
    assert_eq!(label(&letter), "reject this");
    assert_eq!(deaths(&letter), json!([["q", "rejected", 1]]));
    broker.await_count("q", "acked", 1);
    assert!(!broker.called_offsets("h").contains(&0));
    assert!(broker.rows("dead list q").is_empty());

    consumer.close();
    broker.await_count("q", "acked", 2);
    until("the handler has had it", || broker.called_offsets("h").contains(&0).then_some(()));
}

#[test]
fn other_readers_see_headers_and_properties_as_text() {
    let (broker, client) = with_queue(NONE, "");
    let properties = with_headers(json!({ "colour": "red", "size": -42, "urgent": true }))
        .with_correlation_id("c-1".into())
        .with_content_type("text/plain".into())
        .with_reply_to("replies".into())
        .with_priority(3);
    client.publish_with("", "q", "body", properties);
    let fetched = broker.rows("fetch q").remove(0);
    assert_eq!(fetched["value"], "body");
    let found = fetched["headers"].as_array().unwrap();
    for (name, value) in [
        ("colour", "red"),
        ("size", "-42"),
        ("urgent", "true"),
        ("amqp.correlation-id", "c-1"),
        ("amqp.content-type", "text/plain"),
        ("amqp.reply-to", "replies"),
        ("amqp.priority", "3"),
    ] {
        assert!(found.contains(&json!({ "name": name, "value": value })), "{name}: {found:?}");
    }
    let own = found.iter().filter(|header| !text(&header["name"]).starts_with("amqp."));
    assert_eq!(own.count(), 3, "{found:?}");
}

#[test]
fn the_key_is_the_x_key_header_or_else_the_routing_key_of_a_named_exchange() {
    let (broker, client) = with_queue(NONE, "");
    client.fanout("ex", &["q"]);
    for exchange in ["", "ex"] {
        for fields in [NONE, json!({ "x-key": "mine" })] {
            client.publish_with(exchange, "q", "x", with_headers(fields));
        }
    }
    assert_eq!(column(&broker.rows("fetch q"), "key"), json!([null, "mine", "q", "mine"]));
}

#[test]
fn a_message_published_over_http_reaches_an_amqp_consumer() {
    let (broker, client) = with_queue(NONE, "first");
    let mut feed = client.consume("q");
    let message = json!({ "value": "second", "headers": [{ "name": "colour", "value": "red" }] });
    broker.ok("POST /v1/topics/q/messages", message);
    let message = feed.expect("first second").remove(1);
    assert_eq!((message.exchange.as_str(), message.routing_key.as_str()), ("", "q"));
    assert_eq!(headers(&message)["colour"], "red");
    client.settle(2, "ack multiple");
    assert_eq!(broker.settled("q"), (2, 0));
}
