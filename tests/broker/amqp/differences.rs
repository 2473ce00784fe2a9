//! Where Verdict does more than RabbitMQ, or deliberately does otherwise.

use std::io::Read;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use super::client::*;
use super::dead_letters::{deaths, with_dead_letters};
use super::wire::*;
use crate::harness::*;

#[test]
fn any_user_but_guest_may_log_in_with_any_password() {
    let broker = Broker::start();
    assert_eq!(code(log_in(&broker, "someone:anything")), 200);
}

#[test]
fn prefetch_by_size_holds_back_what_would_not_fit_but_never_a_lone_message() {
    let bodies = [("a", 400), ("b", 400), ("c", 400), ("d", 5000), ("e", 400)];
    let [a, b, c, d, e] = bodies.map(|(letter, bytes)| letter.repeat(bytes));
    for global in [0, 1] {
        let (broker, _client) = with_queue(NONE, &format!("{a} {b} {c} {d} {e}"));
        let mut wire = Wire::open(&broker);
        wire.call(&method(1, QOS, &[&1000_u32.to_be_bytes(), &[0, 0, global]]), QOS_OK);
        wire.call(&consume("q", ""), CONSUME_OK);
        for (acks, arrivals) in
            [(&[][..], &[&a, &b][..]), (&[1], &[&c]), (&[2], &[]), (&[3], &[&d]), (&[4], &[&e])]
        {
            acks.iter().for_each(|tag| wire.send(&ack(*tag)));
            for body in arrivals {
                assert_eq!(&wire.delivery(), *body);
            }
            wire.expect_silence();
        }
    }
}

#[test]
fn a_change_of_prefetch_reaches_live_consumers() {
    let (_broker, client) = with_queue(NONE, "a b c d e f");
    client.prefetch(1, "");
    let mut feed = client.consume("q");
    feed.expect_only("a");
    client.prefetch(3, "");
    feed.expect_only("b c");
    client.prefetch(1, "");
    client.settle(2, "ack multiple");
    feed.expect_only("");
    client.settle(3, "ack");
    feed.expect_only("d");
    client.prefetch(0, "");
    feed.expect("e f");
}

#[test]
fn a_requeued_message_goes_to_another_consumer_if_there_is_one() {
    let (_broker, client) = with_queue(NONE, "x");
    let other = client.sibling();
    let mut first = client.consume("q");
    first.expect("x");
    let mut second = other.consume("q");
    for tag in 1..=2 {
        client.settle(tag, "reject requeue");
        second.expect("x*");
        other.settle(tag, "nack requeue");
        first.expect("x*");
    }
}

#[test]
fn an_endless_requeue_loop_is_slowed_and_nothing_overtakes_it() {
    let (_broker, client) = with_queue(NONE, "poison next");
    client.prefetch(1, "");
    let mut feed = client.consume("q");
    let mut message = feed.expect("poison").remove(0);
    let (started, mut returns) = (Instant::now(), 0);
    while returns < 6 || started.elapsed() < Duration::from_secs(2) {
        client.settle(message.delivery_tag, "reject requeue");
        message = feed.expect("poison*").remove(0);
        returns += 1;
    }
    assert!(returns < 50, "it went round {returns} times in two seconds");
    client.settle(message.delivery_tag, "ack");
    feed.expect("next");
}

#[test]
fn a_message_that_keeps_crashing_its_consumer_takes_no_healthy_ones_with_it() {
    let (broker, client) = with_dead_letters(json!({ "x-delivery-limit": 2 }));
    client.fill("q", "a poison b c");
    let start = || {
        let consumer = Client::connect(&broker);
        consumer.prefetch(10, "");
        (consumer.consume("q"), consumer)
    };
    let (mut feed, consumer) = start();
    feed.expect("a poison b c");
    consumer.disconnect();
    client.await_ready("q", 4);

    let (mut feed, consumer) = start();
    feed.expect_only("a*");
    consumer.settle(1, "ack");
    feed.expect_only("poison*");
    consumer.disconnect();
    client.await_ready("q", 3);

    let (mut feed, consumer) = start();
    feed.expect_only("poison*");
    consumer.disconnect();
    let letter = client.get("dlq");
    assert_eq!(letter.data, b"poison");
    assert_eq!(deaths(&letter), json!([["q", "delivery_limit", 1]]));

    let (mut feed, consumer) = start();
    feed.expect_only("b*");
    consumer.settle(1, "ack");
    feed.expect("c*");
    consumer.settle(2, "ack");
    client.fill("q", "d e");
    feed.expect("d e");
    assert_eq!(client.ready("dlq"), 0);
}

#[test]
fn a_message_past_the_delivery_limit_is_kept_as_a_dead_letter_if_no_exchange_takes_it() {
    for kind in ["classic", "quorum"] {
        let arguments = json!({ "x-queue-type": kind, "x-delivery-limit": 1 });
        let (broker, client) = with_queue(arguments, "discarded poison");
        client.prefetch(1, "");
        let mut feed = client.consume("q");
        for (expected, verdict) in
            [("discarded", "reject"), ("poison", "nack requeue"), ("poison*", "nack requeue")]
        {
            client.settle(feed.expect(expected)[0].delivery_tag, verdict);
        }
        let letters = || column(&broker.rows("dead list q"), "value");
        until("there is a dead letter", || (letters() != json!([])).then_some(()));
        feed.expect_only("");
        assert_eq!(letters(), json!(["poison"]), "{kind}");
        client.purge("q").unwrap();
        assert_eq!(letters(), json!(["poison"]), "{kind}");
    }
}

#[test]
fn a_known_argument_that_is_not_honoured_is_refused_by_name() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    for (arguments, name) in [
        (json!({ "x-queue-type": "stream" }), "stream"),
        (json!({ "x-max-age": "1D" }), "x-max-age"),
    ] {
        let (code, reason) = refusal(client.sibling().declare("q", "durable", arguments));
        assert_eq!(code, 406, "{reason}");
        assert_has(&reason, name);
    }
    assert_eq!(client.probe("q"), 404);
}

#[test]
fn a_consumer_timeout_closes_the_channel_that_holds_a_message_too_long() {
    let (broker, client) = with_queue(json!({ "x-consumer-timeout": 500 }), "slow");
    let mut wire = Wire::open(&broker);
    let started = Instant::now();
    wire.call(&consume("q", ""), CONSUME_OK);
    assert_eq!(wire.delivery(), "slow");
    assert_eq!(wire.closed(), Closed::Channel(406));
    // The upper bound tells a deadline from a check once a minute, and spares a busy machine.
    let waited = started.elapsed();
    assert!((450..20_000).contains(&waited.as_millis()), "it took {waited:?}");
    wire.send(&method(1, CHANNEL_CLOSE_OK, &[]));
    wire.open_channel(1);
    client.await_ready("q", 1);
    assert_eq!(client.drain("q"), "slow*");
}

#[test]
fn a_nearly_full_disk_blocks_publishers_and_no_one_else() {
    let broker = Broker::start_with("--disk-reserve 1000TiB");
    let client = Client::connect(&broker);
    client.queue("q", NONE);
    let mut publisher = Wire::open(&broker);
    publisher.call(&method(1, CONFIRM, &[&[0]]), CONFIRM_OK);
    publisher.call(&message("", "q", "held"), BLOCKED);
    publisher.expect_silence();
    assert_eq!(client.drain("q"), "");
    assert_eq!(client.delete("q", "").unwrap(), 0);
}

/// A table with one field, in which tables (`F`) or arrays (`A`) nest 15,000 deep.
fn deeply_nested(kind: u8) -> Vec<u8> {
    let name = if kind == b'F' { short("n") } else { Vec::new() };
    let level = |inner: Vec<u8>, _| long(&[&name[..], &[kind], &inner].concat());
    long(&[short("n"), vec![kind], (0..15_000).fold(long(&[]), level)].concat())
}

#[test]
fn a_very_deeply_nested_table_is_refused_wherever_it_is_sent() {
    let (broker, client) = with_queue(NONE, "");
    for table in [b'F', b'A'].map(deeply_nested) {
        let declare = method(1, DECLARE, &[&[0, 0], &short("q2"), &[2], &table]);
        let message = [publish("", "q"), header(0, &[&[0x20, 0][..], &table].concat())].concat();
        for frames in [declare, message] {
            let mut wire = Wire::open(&broker);
            wire.send(&frames);
            let closed = wire.closed();
            assert!(matches!(closed, Closed::Connection(501 | 502)), "{closed:?}");
        }
        let mut wire = Wire::greet(&broker);
        wire.send(&start_ok(&table));
        let answer = wire.next_method();
        assert!(matches!(answer, None | Some((CLOSE, _))), "{answer:?}");
    }
    assert_eq!((client.ready("q"), client.probe("q2")), (0, 404));
}

/// RabbitMQ drops the socket without a word for some of these, and lets the others pass.
#[test]
fn frames_that_rabbitmq_does_not_answer_get_a_reply_code_too() {
    use Closed::{Channel, Connection};
    let (broker, client) = with_queue(NONE, "");
    let content = |bytes| [publish("", "q"), header(bytes, &[0, 0]), frame(BODY, 1, b"body")];
    let field = method(1, DECLARE, &[&[0, 0], &short("q"), &[1], &long(b"\x01a?")]);
    let channel = method(CHANNEL_MAX + 1, CHANNEL_OPEN, &[&[0]]);
    let unknown = [501, 503, 540].map(Connection);
    for (name, frames, fitting) in [
        ("an unknown class", method(1, (99, 10), &[]), &unknown[..]),
        ("an unknown method", method(1, (60, 99), &[]), &unknown),
        ("an unknown type of field", field, &[501, 502].map(Connection)),
        ("a channel over the limit", channel, &[504, 530].map(Connection)),
        ("a body longer than its header said", content(2).concat(), &[501, 505].map(Connection)),
        ("a body of a terabyte", content(1 << 40).concat(), &[Channel(406)]),
    ] {
        let mut wire = Wire::open(&broker);
        wire.send(&frames);
        let closed = wire.closed();
        assert!(fitting.contains(&closed), "{name}: {closed:?}");
    }
    assert_eq!(client.ready("q"), 0);
}

/// RabbitMQ offers AMQP 1.0 to all but the first of these.
#[test]
fn a_wrong_protocol_header_is_answered_with_the_right_one() {
    let broker = Broker::start();
    for greeting in [b"AMQP\0\0\x09\x02", b"AMQP\0\x01\0\0", b"GET / HT"] {
        let mut wire = Wire::dial(&broker);
        wire.send(greeting);
        let mut answer = [0; 8];
        wire.socket.read_exact(&mut answer).unwrap();
        assert_eq!(answer, PROTOCOL, "{}", greeting.escape_ascii());
        assert_eq!(wire.read(), None);
    }
}

/// The harness allows each broker 1,024 open files.
#[test]
fn ten_thousand_queues_each_hold_a_message() {
    const CLIENTS: usize = 25;
    let broker = Broker::start();
    // Many clients at once, so that they share the broker's syncs.
    let for_each_queue = |work: fn(&Client, &str)| {
        thread::scope(|scope| {
            for first in 0..CLIENTS {
                let client = Client::connect(&broker);
                let numbers = (first..10_000).step_by(CLIENTS);
                scope.spawn(move || numbers.for_each(|n| work(&client, &format!("many-{n}"))));
            }
        });
    };
    for_each_queue(|client, queue| {
        client.queue(queue, NONE);
        assert!(client.publish("", queue, queue).is_ack());
    });
    for_each_queue(|client, queue| {
        assert_eq!(label(&client.try_get(queue, true).unwrap().unwrap()), queue);
    });
}

#[test]
fn a_consumer_with_no_prefetch_holds_a_huge_queue_in_little_memory() {
    const COUNT: usize = 500_000;
    let (mut broker, _client) = with_queue(NONE, "");
    broker.feed("publish q -", format!("{}\n", "x".repeat(200)).repeat(COUNT));
    assert!(broker.terminate().success());
    broker.revive();

    let (before, mut wire) = (broker.anonymous_mib(), Wire::open(&broker));
    wire.call(&consume("q", ""), CONSUME_OK);
    (0..COUNT).for_each(|_| assert_eq!(wire.delivery().len(), 200));
    assert_eq!(broker.count("q", "unacknowledged"), COUNT as u64);
    let grown = broker.anonymous_mib().saturating_sub(before);
    println!("holding 100 MB of messages took {grown} MiB");
    assert!(grown < 16);
}
