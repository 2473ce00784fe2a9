//! Who gets which message: push and pull, tags, cancels, the kinds of consumer, and prefetch.

use lapin::options::BasicGetOptions;
use serde_json::json;

use super::client::*;

#[test]
fn messages_wait_for_a_consumer_and_are_then_pushed_in_order() {
    let (_broker, client) = with_queue(NONE, "a b");
    assert_eq!(client.ready("q"), 2);
    let mut feed = client.consume("q");
    client.fill("q", "c");
    for (message, tag) in feed.expect_only("a b c").iter().zip(1..) {
        assert_eq!(message.delivery_tag, tag);
        assert_eq!((message.exchange.as_str(), message.routing_key.as_str()), ("", "q"));
    }
    let queue = client.declare("q", "passive", NONE).unwrap();
    assert_eq!((queue.message_count(), queue.consumer_count()), (0, 1));
}

#[test]
fn get_pulls_one_message_and_says_how_many_are_left_whatever_the_prefetch() {
    let (_broker, client) = with_queue(NONE, "a b c");
    client.prefetch(1, "");
    let get = || {
        let got = wait(client.channel.basic_get("q".into(), BasicGetOptions::default())).unwrap();
        got.map(|got| (label(&got.delivery), got.delivery.delivery_tag, got.message_count))
    };
    for (body, tag, left) in [("a", 1, 2), ("b", 2, 1), ("c", 3, 0)] {
        assert_eq!(get(), Some((body.into(), tag, left)));
    }
    assert_eq!(get(), None);
}

#[test]
fn a_consumer_tag_is_the_clients_or_else_the_servers_and_is_unique_on_its_channel() {
    let (_broker, client) = with_queue(NONE, "");
    let [first, second] = [client.consume("q"), client.consume("q")];
    assert!(first.0.tag().as_str().starts_with("amq.ctag-"), "{}", first.0.tag());
    assert_ne!(first.0.tag(), second.0.tag());

    let other = client.sibling();
    let feeds = [&client, &other].map(|on| on.subscribe("q", "mine", "", NONE).unwrap());
    assert_eq!(feeds.each_ref().map(|feed| feed.0.tag().to_string()), ["mine", "mine"]);
    client.cancel(&feeds[0]);
    let _again = client.subscribe("q", "mine", "", NONE).unwrap();
    assert_eq!(code(other.subscribe("q", "mine", "", NONE)), 530);
}

#[test]
fn a_cancelled_consumer_gets_no_more_but_may_still_ack_what_it_holds() {
    let (_broker, client) = with_queue(NONE, "a b");
    let consumer = client.sibling();
    let mut feed = consumer.consume("q");
    feed.expect("a b");
    consumer.cancel(&feed);
    client.fill("q", "c");
    assert_eq!(client.drain("q"), "c");
    consumer.settle(1, "ack");
    consumer.close();
    client.await_ready("q", 1);
    assert_eq!(client.drain("q"), "b*");
}

#[test]
fn deleting_a_queue_cancels_its_consumers_and_a_late_ack_does_no_harm() {
    let (broker, client) = with_queue(NONE, "old");
    let mut feed = client.consume("q");
    feed.expect("old");
    let other = Client::connect(&broker);
    other.delete("q", "").unwrap();
    feed.expect_cancel();

    other.queue("q", NONE);
    other.fill("q", "new");
    client.settle(1, "ack");
    assert_eq!(client.drain("q"), "new");
}

#[test]
fn an_exclusive_consumer_is_the_only_one() {
    let (_broker, client) = with_queue(NONE, "");
    for (first, second) in [("exclusive", ""), ("", "exclusive"), ("exclusive", "exclusive")] {
        let feed = client.subscribe("q", "", first, NONE).unwrap();
        let refused = client.sibling().subscribe("q", "", second, NONE);
        assert_eq!(code(refused), 403, "{second:?} after {first:?}");
        client.cancel(&feed);
    }
}

#[test]
fn a_single_active_consumer_gets_everything_until_the_next_takes_over() {
    let (_broker, client) = with_queue(json!({ "x-single-active-consumer": true }), "");
    let channels = [(); 3].map(|()| client.sibling());
    let [mut first, mut second, mut third] = channels.each_ref().map(|on| on.consume("q"));
    client.fill("q", "a b c");
    first.expect("a b c");
    channels[0].settle(2, "ack multiple");
    channels[0].close();
    second.expect("c*");
    client.fill("q", "d e");
    second.expect("d e");
    channels[1].settle(3, "ack multiple");
    channels[1].cancel(&second);
    client.fill("q", "f");
    third.expect_only("f");
}

#[test]
fn consumers_of_equal_priority_take_turns() {
    let (_broker, client) = with_queue(NONE, "");
    let mut feeds = [client.consume("q"), client.consume("q")];
    client.fill("q", "a b c d");
    let mut shares = feeds.each_mut().map(|feed| labels(&[feed.receive(), feed.receive()]));
    shares.sort();
    assert_eq!(shares, ["a c", "b d"]);
}

#[test]
fn a_consumer_of_lower_priority_gets_only_what_the_higher_has_no_room_for() {
    let (_broker, client) = with_queue(NONE, "");
    let mut low = client.subscribe("q", "", "", json!({ "x-priority": -1 })).unwrap();
    let eager = client.sibling();
    eager.prefetch(2, "");
    let mut high = eager.subscribe("q", "", "", json!({ "x-priority": 5 })).unwrap();
    client.fill("q", "a b c d");
    high.expect("a b");
    low.expect("c d");
}

#[test]
fn prefetch_limits_each_consumer_and_every_verdict_frees_a_slot() {
    let (_broker, client) = with_queue(NONE, "a b c d e f g h i");
    client.prefetch(2, "");
    let mut first = client.consume("q");
    first.expect_only("a b");
    let mut second = client.consume("q");
    second.expect_only("c d");
    client.settle(1, "ack");
    first.expect_only("e");
    client.settle(3, "reject");
    second.expect_only("f");
    client.settle(2, "nack");
    first.expect_only("g");
    assert_eq!(client.ready("q"), 2);
}

#[test]
fn global_prefetch_is_shared_by_a_channels_consumers_and_can_be_raised() {
    let (_broker, client) = with_queue(NONE, "a b");
    client.queue("q2", NONE);
    client.fill("q2", "c d e f g");
    client.prefetch(3, "global");
    let mut first = client.consume("q");
    first.expect("a b");
    let mut second = client.consume("q2");
    second.expect_only("c");
    client.settle(1, "ack");
    second.expect_only("d");
    client.prefetch(5, "global");
    second.expect_only("e f");
}

#[test]
fn automatic_acks_ignore_prefetch_and_leave_nothing_to_return() {
    let (_broker, client) = with_queue(NONE, "a b c d");
    let consumer = client.sibling();
    assert_eq!(label(&consumer.try_get("q", true).unwrap().unwrap()), "a");
    consumer.prefetch(1, "");
    let mut feed = consumer.subscribe("q", "", "no-ack", NONE).unwrap();
    feed.expect("b c d");
    consumer.close();
    client.fill("q", "e");
    client.consume("q").expect_only("e");
}
