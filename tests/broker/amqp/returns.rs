//! When a message that comes back counts as returned, and what that holds up.

use serde_json::json;

use super::client::*;
use super::dead_letters::with_dead_letters;

#[test]
fn a_consumer_that_acks_only_whole_batches_is_not_stalled_by_suspects() {
    let (broker, client) = with_queue(json!({ "x-queue-type": "quorum" }), "a b c");
    let lost = Client::connect(&broker);
    let mut feed = lost.consume("q");
    feed.expect("a b c");
    lost.disconnect();
    client.fill("q", "d");

    client.consume("q").expect("a* b* c* d");
}

#[test]
fn a_lost_connection_counts_once_however_many_channels_it_had() {
    let (broker, client) = with_dead_letters(json!({ "x-delivery-limit": 1 }));
    let lost = Client::connect(&broker);
    let channels: Vec<_> = (0..8).map(|_| lost.sibling()).collect();
    let _feeds: Vec<_> = channels.iter().map(|channel| channel.consume("q")).collect();
    client.fill("q", "a b c d e f g h");
    broker.await_count("q", "unacknowledged", 8);
    lost.disconnect();

    client.await_ready("q", 8);
    assert_eq!(headers(&client.get("q"))["x-delivery-count"], 1);
}

#[test]
fn stopping_the_broker_counts_against_no_delivery_limit() {
    let (mut broker, client) = with_dead_letters(json!({ "x-delivery-limit": 0 }));
    client.fill("q", "a");
    client.get("q");
    assert!(broker.terminate().success());
    broker.revive();
    assert_eq!(Client::connect(&broker).drain("q"), "a*");
}

#[test]
fn a_message_that_is_waiting_to_go_back_does_so_when_its_channel_closes() {
    let (_broker, client) = with_queue(NONE, "poison next");
    let consumer = client.sibling();
    consumer.prefetch(1, "");
    let mut feed = consumer.consume("q");
    for _ in 0..10 {
        consumer.settle(feed.receive().delivery_tag, "reject requeue");
    }
    consumer.close();
    assert_eq!(client.drain("q"), "poison* next");
}

#[test]
fn counted_returns_keep_their_place_in_whatever_order_they_come() {
    let (_broker, client) = with_queue(json!({ "x-queue-type": "quorum" }), "a b c d");
    for _ in 0..3 {
        client.get("q");
    }
    for tag in [3, 1, 2] {
        let ready = client.ready("q");
        client.settle(tag, "reject requeue");
        client.await_ready("q", ready + 1);
        std::thread::sleep(MOMENT);
    }
    assert_eq!(client.drain("q"), "a* b* c* d");
}
