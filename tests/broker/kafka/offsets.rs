//! Committed offsets: their lag, resetting and deleting them, and a handler that takes over.

use serde_json::json;

use super::batch::*;
use super::member::*;
use super::wire::*;
use crate::harness::*;

/// Two partitions of five messages, of which "g" has read two and four.
fn partly_read() -> (Broker, Wire) {
    let (broker, mut wire) = Wire::with_topic(2);
    for (partition, offset) in [(0, 2), (1, 4)] {
        wire.try_produce("t", partition, words("a b c d e").compressed("lz4").bytes()).unwrap();
        wire.commit(partition, offset).unwrap();
    }
    (broker, wire)
}

#[test]
fn commits_survive_a_kill_and_describe_shows_their_lag() {
    let (mut broker, _) = partly_read();
    broker.crash_and_restart();
    assert_eq!(Wire::connect(&broker).committed(&[0, 1, 2]), [2, 4, -1]);
    assert_eq!(column(&broker.rows("group describe g"), "lag"), json!([4]));
    let table = broker.run("group describe g");
    assert!(
        table.lines().any(|line| line.split_whitespace().eq(["t", "0", "2", "5", "3", "-"])),
        "{table}"
    );

    let member = Classic::alone(&broker, None, &[1]);
    let rows = broker.rows("group describe g");
    assert_eq!((column(&rows, "member"), column(&rows, "lag")), (json!([member.id()]), json!([1])));
    assert_eq!(broker.rows("group list")[0]["lag"], 4);
}

#[test]
fn an_operator_resets_or_deletes_a_group_only_while_it_has_no_members() {
    let (broker, mut wire) = partly_read();
    let mut member = Classic::alone(&broker, None, &[0, 1]);
    assert_has(&broker.refusal("group reset g --to earliest"), "has members");
    assert_has(&broker.refusal("group delete g"), "has members");
    assert_eq!(wire.commit(0, 0), Err(Code::UnknownMemberId));
    member.leave();

    for (options, offsets) in [
        ("--to latest", [5, 5]),
        ("--offset 3 --partition 1", [5, 3]),
        ("--to 1h", [0, 0]),
        ("--offset 99", [5, 5]),
    ] {
        broker.run(&format!("group reset g {options}"));
        assert_eq!(wire.committed(&[0, 1]), offsets, "{options}");
    }
    assert_has(&broker.refusal("group reset new --to earliest"), "no Kafka group named \"new\"");
    assert_has(&broker.run("group reset new --to group:g --topic t"), "0 messages to read");
    assert_has(
        &broker.refusal(&format!("group reset {} --to latest --topic t", "g".repeat(1025))),
        "1024 bytes",
    );
    broker.run("group delete g");
    assert_eq!(wire.committed(&[0]), [-1]);
}

#[test]
fn offsets_go_with_their_topic_and_hold_nothing_back() {
    let (broker, mut wire) = partly_read();
    broker.run("topic alter t --retention 1ms");
    until("retention drops them", || (wire.list_offset(EARLIEST).0 == 5).then_some(()));
    broker.run("topic delete t");
    assert_eq!(wire.commit(0, 1), Err(Code::UnknownTopicOrPartition));
    broker.run("topic create t");
    assert_eq!(wire.committed(&[0]), [-1]);
}

#[test]
fn a_handler_takes_over_exactly_where_a_group_stopped() {
    let (broker, mut wire) = partly_read();
    broker.run("topic alter t --partitions 3");
    broker.run("topic create other");
    wire.try_produce("t", 2, words("unread").bytes()).unwrap();
    let mut member = Classic::alone(&broker, None, &[0, 1]);
    member.commit(0, 3).unwrap();
    let deploy = "handler deploy h ack-all --topic";
    assert_has(&broker.refusal(&format!("{deploy} t --from group:g")), "still has members");
    member.leave();
    assert_has(&broker.refusal(&format!("{deploy} t --from group:gg")), "no Kafka group");
    assert_has(
        &broker.refusal(&format!("{deploy} other --from group:g")),
        "committed no offset on \"other\"",
    );

    assert_has(&broker.deploy("--from group:g"), "4 messages to run");
    assert_eq!(broker.settled("h"), (4, 0));
    let mut called: Vec<_> =
        broker.calls("h").iter().map(|call| (call.partition, call.offset)).collect();
    called.sort();
    assert_eq!(called, [(0, 3), (0, 4), (1, 4), (2, 0)]);
}

#[test]
fn a_handler_may_have_the_name_of_the_group_that_it_took_over_from() {
    let (broker, _) = partly_read();
    broker.run("handler deploy g ack-all --topic t --from group:g --wait");
    assert_eq!(column(&broker.rows("group list"), "lag"), json!([0, 4]));
    assert_eq!(broker.rows("group describe g")[0]["lag"], 0);
    assert_eq!(broker.rows("group describe g --kafka")[0]["lag"], 4);
}
