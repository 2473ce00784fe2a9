//! Connections that are refused, fall silent, stop reading or vanish.

use std::io::Write;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use super::client::*;
use super::wire::*;
use crate::harness::*;

#[test]
fn guest_with_a_wrong_password_is_refused() {
    assert_eq!(code(log_in(&Broker::start(), "guest:wrong")), 403);
}

#[test]
fn a_consumer_keeps_its_messages_while_its_heartbeats_last_and_no_longer() {
    let (broker, client) = with_queue(NONE, "a b");
    let mut wire = Wire::greet(&broker);
    wire.tune(1);
    let (stop, stopped) = mpsc::channel::<()>();
    let mut socket = wire.socket.try_clone().unwrap();
    let heart = thread::spawn(move || {
        while stopped.recv_timeout(Duration::from_millis(100)) == Err(RecvTimeoutError::Timeout) {
            socket.write_all(&frame(HEARTBEAT, 0, &[])).unwrap();
        }
    });
    wire.finish_opening();
    wire.call(&consume("q", ""), CONSUME_OK);
    assert_eq!([wire.delivery(), wire.delivery()], ["a", "b"]);
    // Six of the broker's beats outlast the two intervals that it would allow a silent peer.
    for _ in 0..6 {
        assert_eq!(wire.read(), Some((HEARTBEAT, Vec::new())));
    }
    assert_eq!(client.ready("q"), 0);

    drop(stop);
    heart.join().unwrap();
    client.await_ready("q", 2);
    assert_eq!(client.drain("q"), "a* b*");
    assert_eq!(wire.closed(), Closed::Socket);
}

#[test]
fn a_dropped_socket_returns_unacked_messages_and_publishes_no_half_message() {
    let (broker, client) = with_queue(NONE, "a b c");
    let mut wire = Wire::open(&broker);
    wire.call(&consume("q", ""), CONSUME_OK);
    assert_eq!([(); 3].map(|()| wire.delivery()), ["a", "b", "c"]);
    wire.call(&[ack(2), passive_declare(1, "q")].concat(), DECLARE_OK);
    wire.send(&[publish("", "q"), header(8, &[0, 0]), frame(BODY, 1, b"half")].concat());
    drop(wire);
    client.await_ready("q", 2);
    client.consume("q").expect_only("a* c*");
}

#[test]
fn a_consumer_that_stops_reading_stalls_no_one_and_its_failed_writes_are_requeued_once() {
    // 48 MB, which is several times what the sockets between the two can hold.
    const COUNT: u32 = 3000;
    let (broker, client) = with_queue(NONE, "");
    client.select_confirms();
    let send = |n: u32| client.send("", "q", n.to_be_bytes().repeat(4000), persistent());
    for confirm in (0..COUNT).map(send).collect::<Vec<_>>() {
        assert!(wait(confirm).unwrap().is_ack());
    }

    let mut stuck = Wire::open(&broker);
    stuck.call(&consume("q", ""), CONSUME_OK);
    let mut before = COUNT;
    let left = until("deliveries have started and stopped", || {
        thread::sleep(MOMENT);
        let now = client.ready("q");
        (std::mem::replace(&mut before, now) == now && now < COUNT).then_some(now)
    });
    assert!(left > 0, "the whole backlog was taken for a consumer that reads nothing");

    client.queue("q2", NONE);
    client.fill("q2", "elsewhere");
    assert_eq!(client.drain("q2"), "elsewhere");
    let rival = client.sibling();
    rival.prefetch(1, "");
    let mut feed = rival.consume("q");
    assert!(!feed.receive().redelivered);
    rival.close();

    // Closing a socket with unread bytes resets it, which fails the write that the broker is in.
    drop(stuck);
    client.await_ready("q", COUNT);
    let mut feed = client.subscribe("q", "", "no-ack", NONE).unwrap();
    for n in 0..COUNT {
        assert_eq!(feed.receive().data[..4], n.to_be_bytes());
    }
    feed.expect_only("");
}
