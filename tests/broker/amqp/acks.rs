//! Verdicts on deliveries, and the return of deliveries that got none.

use lapin::options::BasicRecoverOptions;
use serde_json::json;

use super::client::*;
use super::wire::*;

#[test]
fn a_verdict_settles_its_tag_or_with_multiple_every_tag_up_to_it() {
    let (_broker, client) = with_queue(json!({ "x-dead-letter-exchange": "dlx" }), "");
    client.queue("dlq", NONE);
    client.fanout("dlx", &["dlq"]);
    let count = |labels: &str| labels.split_whitespace().count() as u32;
    // What the verdict requeues, what it dead-letters, and what it leaves unacked.
    for (verdict, tag, requeued, dead, held) in [
        ("ack", 2, "", "", "a* c*"),
        ("ack multiple", 2, "", "", "c*"),
        ("ack multiple", 0, "", "", ""),
        ("nack", 2, "", "b", "a* c*"),
        ("nack multiple", 2, "", "a b", "c*"),
        ("nack requeue", 2, "b*", "", "a* c*"),
        ("nack multiple requeue", 2, "a* b*", "", "c*"),
        ("nack multiple requeue", 0, "a* b* c*", "", ""),
        ("reject", 2, "", "b", "a* c*"),
        ("reject requeue", 2, "b*", "", "a* c*"),
    ] {
        let expect = |queue, labels| {
            client.await_ready(queue, count(labels));
            assert_eq!(client.drain(queue), labels, "{verdict} {tag}");
        };
        client.fill("q", "a b c");
        let consumer = client.sibling();
        assert_eq!(labels(&[(); 3].map(|()| consumer.get("q"))), "a b c");
        consumer.settle(tag, verdict);
        expect("q", requeued);
        expect("dlq", dead);
        consumer.close();
        expect("q", held);
    }
}

#[test]
fn a_rejected_message_is_discarded_if_there_is_no_dead_letter_exchange() {
    let (_broker, client) = with_queue(NONE, "a b");
    let consumer = client.sibling();
    consumer.settle(consumer.get("q").delivery_tag, "reject");
    consumer.close();
    client.consume("q").expect_only("b");
    assert_eq!(client.probe("q.dead"), 404);
}

#[test]
fn requeued_messages_go_back_to_their_places_whatever_order_they_return_in() {
    let (_broker, client) = with_queue(NONE, "a b c d");
    assert_eq!(labels(&[(); 3].map(|()| client.get("q"))), "a b c");
    for tag in [2, 3, 1] {
        client.settle(tag, "reject requeue");
    }
    client.await_ready("q", 4);
    assert_eq!(client.drain("q"), "a* b* c* d");
}

#[test]
fn recover_redelivers_what_is_unacked_under_new_tags() {
    let (_broker, client) = with_queue(NONE, "a b c");
    let mut feed = client.consume("q");
    feed.expect("a b c");
    client.settle(2, "ack");
    wait(client.channel.basic_recover(BasicRecoverOptions { requeue: true })).unwrap();
    let tags: Vec<_> = feed.expect_only("a* c*").iter().map(|m| m.delivery_tag).collect();
    assert_eq!(tags, [4, 5]);
    let without_requeue = client.channel.basic_recover(BasicRecoverOptions { requeue: false });
    assert_eq!(code(wait(without_requeue)), 540);
}

#[test]
fn unacked_messages_return_once_and_in_place_when_the_channel_or_connection_closes() {
    let (broker, client) = with_queue(NONE, "");
    let fail = |consumer: &Client| assert_eq!(code(consumer.purge("missing")), 404);
    for end in [Client::close, Client::disconnect, fail] {
        client.fill("q", "a b c d e");
        let consumer = Client::connect(&broker);
        assert_eq!(label(&consumer.get("q")), "a");
        consumer.prefetch(2, "");
        let mut feed = consumer.consume("q");
        feed.expect("b c");
        consumer.settle(2, "ack");
        feed.expect("d");
        end(&consumer);
        client.await_ready("q", 4);
        assert_eq!(client.drain("q"), "a* c* d* e");
    }
}

#[test]
fn a_second_ack_closes_the_channel_and_returns_what_it_held() {
    let (broker, client) = with_queue(NONE, "a b");
    let mut wire = Wire::open(&broker);
    wire.call(&consume("q", ""), CONSUME_OK);
    assert_eq!([wire.delivery(), wire.delivery()], ["a", "b"]);
    wire.send(&[ack(1), ack(1)].concat());
    assert_eq!(wire.closed(), Closed::Channel(406));
    wire.send(&method(1, CHANNEL_CLOSE_OK, &[]));
    client.consume("q").expect_only("b*");
}

#[test]
fn an_ack_on_a_channel_that_the_server_is_closing_is_ignored() {
    let (broker, client) = with_queue(NONE, "a b");
    let mut wire = Wire::open(&broker);
    wire.call(&consume("q", ""), CONSUME_OK);
    assert_eq!([wire.delivery(), wire.delivery()], ["a", "b"]);
    wire.send(&[passive_declare(1, "missing"), ack(1)].concat());
    assert_eq!(wire.closed(), Closed::Channel(404));
    wire.send(&[ack(2), message("", "q", "ignored"), method(1, CHANNEL_CLOSE_OK, &[])].concat());

    wire.open_channel(1);
    wire.call(&passive_declare(1, "q"), DECLARE_OK);
    client.await_ready("q", 2);
    assert_eq!(client.drain("q"), "a* b*");
}
