//! Malformed, oversized and out-of-order frames close what they must, and nothing else.

use super::client::*;
use super::wire::*;
use crate::harness::*;

/// Sends each case on a connection of its own, while a bystander consumes from "q".
fn assert_closes(cases: &[(&str, &[&[u8]], Closed)]) {
    let (broker, bystander) = with_queue(NONE, "before");
    let mut feed = bystander.consume("q");
    feed.expect("before");
    let mut wrong = Vec::new();
    for (name, frames, expected) in cases {
        let mut wire = Wire::open(&broker);
        wire.open_channel(2);
        wire.send(&frames.concat());
        let closed = wire.closed();
        if closed != *expected {
            wrong.push(format!("{name}: {closed:?}, not {expected:?}"));
        } else if let Closed::Channel(_) = closed {
            wire.call(&passive_declare(2, "q"), DECLARE_OK);
            wire.send(&method(1, CHANNEL_CLOSE_OK, &[]));
            wire.open_channel(1);
        } else {
            wire.send(&method(0, CLOSE_OK, &[]));
            assert_eq!(wire.closed(), Closed::Socket, "{name}");
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    bystander.fill("q", "after");
    feed.expect_only("after");
}

#[test]
fn a_malformed_or_oversized_frame_closes_its_connection() {
    let mut unended = passive_declare(1, "q");
    *unended.last_mut().unwrap() = 0;
    let declare = |table: &[u8]| method(1, DECLARE, &[&[0, 0], &short("q"), &[1], table]);
    let (start, large) = (publish("", "q"), vec![0; FRAME_MAX as usize + 1]);
    let large_header = header(large.len() as u64, &[0, 0]);
    let bad = Closed::Connection(501);
    assert_closes(&[
        ("no end marker", &[&unended], bad),
        ("an unknown kind of frame", &[&frame(9, 1, b"what")], bad),
        ("a method with no id", &[&frame(METHOD, 1, &[0])], bad),
        ("missing fields", &[&method(1, DECLARE, &[&[0, 0]])], bad),
        ("a string longer than its frame", &[&method(1, DECLARE, &[&[0, 0, 200, b'q']])], bad),
        ("a table longer than its frame", &[&declare(&[0xFF; 4])], bad),
        ("a cut content header", &[&start, &frame(HEADER, 1, &[0, 60, 0])], bad),
        ("a frame over the limit", &[&start, &large_header, &frame(BODY, 1, &large)], bad),
        ("a frame that claims 4 GiB", &[&[BODY, 0, 1, 0xFF, 0xFF, 0xFF, 0xF0], &[0; 64]], bad),
    ]);
}

#[test]
fn a_frame_out_of_order_closes_its_connection() {
    let (start, head, body) = (publish("", "q"), header(4, &[0, 0]), frame(BODY, 1, b"body"));
    let open = |channel| method(channel, CHANNEL_OPEN, &[&[0]]);
    let open_connection = |channel| method(channel, OPEN, &[&short("/"), &[0, 0]]);
    let closes = Closed::Connection;
    assert_closes(&[
        ("a header with no method", &[&head], closes(505)),
        ("a body with no method", &[&body], closes(505)),
        ("a body with no header", &[&start, &body], closes(505)),
        ("two headers", &[&start, &head, &head], closes(505)),
        ("a method in place of a header", &[&start, &start], closes(505)),
        ("a method in place of a body", &[&start, &head, &start], closes(505)),
        ("content on channel 0", &[&frame(BODY, 0, b"body")], closes(505)),
        ("a heartbeat on a channel", &[&frame(HEARTBEAT, 1, &[])], closes(505)),
        ("a channel that is not open", &[&passive_declare(7, "q")], closes(504)),
        ("a channel opened twice", &[&open(1)], closes(504)),
        ("a channel's method on channel 0", &[&passive_declare(0, "q")], closes(504)),
        ("a connection opened twice", &[&open_connection(0)], closes(504)),
    ]);
}

#[test]
fn a_method_that_is_not_implemented_closes_its_connection() {
    let immediate = method(1, PUBLISH, &[&[0, 0], &short(""), &short("q"), &[2]]);
    assert_closes(&[
        ("an immediate publish", &[&immediate, &header(0, &[0, 0])], Closed::Connection(540)),
        ("channel.flow turned off", &[&method(1, (20, 20), &[&[0]])], Closed::Connection(540)),
    ]);
}

#[test]
fn a_bad_message_or_verdict_closes_only_its_channel() {
    let (start, body) = (publish("", "q"), frame(BODY, 1, b"body"));
    let expiring = |after| header(4, &[&[0x01, 0][..], &short(after)].concat());
    let impostor = header(4, &[&[0, 0x10][..], &short("someone-else")].concat());
    let nack = method(1, NACK, &[&7_u64.to_be_bytes(), &[1]]);
    let closes = Closed::Channel;
    assert_closes(&[
        ("a missing exchange", &[&message("missing", "q", "body")], closes(404)),
        ("an expiration that is no number", &[&start, &expiring("soon"), &body], closes(406)),
        ("a negative expiration", &[&start, &expiring("-1"), &body], closes(406)),
        ("another user's id", &[&start, &impostor, &body], closes(406)),
        ("an ack of an unknown tag", &[&ack(7)], closes(406)),
        ("a multiple nack of an unknown tag", &[&nack], closes(406)),
    ]);
}

#[test]
fn the_handshake_cannot_be_skipped() {
    let (broker, client) = with_queue(NONE, "");
    let channel = method(1, CHANNEL_OPEN, &[&[0]]);
    for opening in [Vec::new(), method(0, OPEN, &[&short("/"), &[0, 0]])] {
        let mut wire = Wire::greet(&broker);
        wire.send(&[opening, channel.clone(), message("", "q", "sneaked")].concat());
        let answer = wire.next_method();
        assert!(matches!(answer, None | Some((CLOSE, _))), "{answer:?}");
    }
    assert_eq!(client.drain("q"), "");
}

#[test]
fn frames_may_arrive_a_byte_at_a_time_and_channels_may_interleave() {
    let (broker, client) = with_queue(NONE, "");
    let mut wire = Wire::open(&broker);
    let frames = [
        publish("", "q"),
        frame(HEARTBEAT, 0, &[]),
        header(5, &[0, 0]),
        frame(BODY, 1, b"wh"),
        method(2, CHANNEL_OPEN, &[&[0]]),
        frame(BODY, 1, b"ole"),
    ];
    frames.concat().chunks(1).for_each(|byte| wire.send(byte));
    wire.expect(CHANNEL_OPEN_OK);
    assert_eq!(label(&client.get("q")), "whole");
}

#[test]
fn a_large_body_is_delivered_in_frames_within_the_agreed_size() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("q", NONE);
    let sent: Vec<_> = (0..1_000_003).map(|n| (n % 251) as u8).collect();
    assert!(client.publish_with("", "q", &sent, persistent()).is_ack());
    let mut wire = Wire::open(&broker);
    wire.call(&consume("q", ""), CONSUME_OK);
    let mut received = Vec::new();
    while received.len() < sent.len() {
        if let (BODY, part) = wire.read().unwrap() {
            received.extend(part);
        }
    }
    assert!(received == sent);
}
