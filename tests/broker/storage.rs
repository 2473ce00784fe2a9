//! Segments, retention and the data folder, seen from outside.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

fn value(n: u64) -> String {
    format!("{n:0100}")
}

/// A topic of 1,000 messages of 100 bytes, in batches of 10 and segments of 30.
fn segmented(options: &str) -> Broker {
    let broker = Broker::start();
    broker.run(format!("topic create t --segment-bytes 4KiB {options}").trim());
    broker.run("queue create q --topic t");
    for batch in 0..100 {
        let lines: String = (10 * batch..10 * batch + 10).map(|n| value(n) + "\n").collect();
        assert_eq!(
            try_http(&broker.url, "POST /v1/topics/t/lines", &[], lines.as_bytes()).unwrap().0,
            200
        );
    }
    broker
}

fn start_offset(broker: &Broker) -> u64 {
    number(&broker.get("/v1/topics/t")["logs"][0]["start_offset"])
}

fn ack(broker: &Broker, count: u64) {
    let leased = broker.ok("POST /v1/queues/q/lease", json!({ "max": count }));
    let receipts = column(leased["messages"].as_array().unwrap(), "receipt");
    broker.ok("POST /v1/queues/q/ack", json!({ "receipts": receipts }));
}

#[test]
fn a_fetch_finds_the_middle_of_an_old_segment_and_returns_whole_messages_only() {
    let mut broker = segmented("");
    // Describing the topic waits for confirmed batches to reach their segments.
    assert_eq!(start_offset(&broker), 0);
    let segments = broker.data_files(".log");
    assert!(segments.len() == 34 && segments[1].ends_with("t-0/00000000000000000030.log"));

    for _ in 0..2 {
        for (limit, count) in [(1, 1), (199, 1), (200, 2), (5050, 50), (1_000_000, 955)] {
            let expected: Value = (45..45 + count).map(value).collect();
            let fetched = broker.rows(&format!("fetch t --offset 45 --max-bytes {limit}"));
            assert_eq!(column(&fetched, "value"), expected);
            let page = broker
                .get(&format!("/v1/topics/t/partitions/0/messages?offset=45&max_bytes={limit}"));
            assert_eq!(column(page["messages"].as_array().unwrap(), "value"), expected);
            assert_eq!(page["next_offset"], 45 + count);
        }
        broker.crash_and_restart();
    }
    assert!(broker.rows("fetch t --offset 1000").is_empty());
    assert_has(
        &broker.refusal("fetch t --offset 1001"),
        "past the end of partition 0, which is 1000",
    );
}

#[test]
fn retention_by_age_waits_for_every_subscription_and_shows_who_holds_it_back() {
    let mut broker = segmented("--retention 1ms");
    ack(&broker, 100);
    until("what is settled has gone", || (start_offset(&broker) == 100).then_some(()));
    let held = broker.get("/v1/topics/t")["held_back"][0].clone();
    assert_eq!((&held["subscription"], &held["messages"]), (&json!("q"), &json!(900)));
    assert!(number(&held["bytes"]) > 90_000);
    assert_eq!(broker.rows("fetch t --max-bytes 1")[0]["offset"], 100);

    broker.run("queue delete q");
    until("every file has gone", || broker.data_files(".log").is_empty().then_some(()));
    broker.crash_and_restart();
    assert_eq!(broker.ok("POST /v1/topics/t/messages", json!({ "value": "x" }))["offset"], 1000);
}

#[test]
fn retention_by_size_drops_whole_old_segments() {
    let broker = segmented("--retention-bytes 10KiB");
    ack(&broker, 1000);
    until("it fits", || (start_offset(&broker) == 900).then_some(()));
    assert_eq!(broker.rows("fetch t").len(), 100);
}

#[test]
fn a_restart_makes_no_message_older_or_younger() {
    let mut broker = Broker::with_topic(1);
    broker.run("topic create probe --retention 1ms");
    broker.publish("t", ["old"]);
    std::thread::sleep(std::time::Duration::from_millis(20));
    broker.run("handler deploy clock ack-all --topic probe");
    let between = text(&broker.get("/v1/handlers/clock")["deployed"]).to_owned();
    broker.publish("t", ["new"]);
    broker.crash_and_restart();

    broker.publish("probe", ["x"]);
    until("retention has run", || (broker.get("/v1/topics/probe")["messages"] == 0).then_some(()));
    assert_eq!(start_offset(&broker), 0);
    assert_has(
        &broker.run(&format!("queue create q --topic t --from {between}")),
        "1 message ready",
    );
}

#[test]
fn a_queues_own_topic_keeps_nothing_settled() {
    let broker = Broker::start();
    broker.run("queue create q");
    broker.publish("q", 0..10);
    ack(&broker, 7);
    until("the acked have gone", || (broker.rows("fetch q").len() == 3).then_some(()));
}

#[test]
fn a_topic_made_again_never_meets_its_old_messages() {
    let mut broker = Broker::with_topic(1);
    broker.publish("t", ["old", "old"]);
    assert!(broker.terminate().success());
    broker.revive();
    broker.run("topic delete t");
    broker.run("topic create t");
    broker.publish("t", ["new"]);
    broker.crash_and_restart();
    assert_eq!(column(&broker.rows("fetch t"), "value"), json!(["new"]));
}

#[test]
fn a_second_broker_cannot_open_the_same_folder() {
    let broker = Broker::start();
    assert_has(&broker.refusal("serve --http 127.0.0.1:0"), "is in use by another Verdict broker");
}

#[test]
fn a_damaged_message_is_reported_and_never_delivered_and_other_partitions_go_on() {
    let mut broker = Broker::with_topic(2);
    for (partition, line) in [(0, "first"), (0, "victim"), (0, "behind"), (1, "elsewhere")] {
        broker.feed(&format!("publish t --partition {partition}"), line);
    }
    assert!(broker.terminate().success());
    let file = broker.data_files("t-0/00000000000000000000.log").remove(0);
    let mut bytes = fs::read(&file).unwrap();
    let at = bytes.windows(6).position(|window| window == b"victim").unwrap();
    bytes[at] ^= 1;
    fs::write(&file, bytes).unwrap();
    broker.revive();

    let report = "t-0/00000000000000000000.log is damaged at byte 73";
    assert_has(&broker.refusal("fetch t"), report);
    broker.deploy("");
    broker.await_count("h", "acked", 2);
    let problem = until("it is shown", || {
        broker.get("/v1/handlers/h")["partitions"][0]["problem"].as_str().map(String::from)
    });
    assert_has(&problem, report);
    assert_eq!((broker.calls("h").len(), broker.count("h", "ready")), (2, 2));
}

#[test]
fn a_nearly_full_disk_refuses_messages_but_not_administration() {
    let broker = Broker::start_with("--disk-reserve 1000TiB");
    broker.run("queue create q");
    broker.write("lines", "x\n");
    let refusal = broker.refusal("publish q lines");
    assert_has(&refusal, "disk is nearly full");
    assert_has(&refusal, "published 0 messages");
    assert_eq!(broker.http("POST /v1/topics/q/messages", json!({ "value": "x" })).0, 507);
    broker.run("queue delete q");
}

#[test]
fn a_nearly_full_disk_holds_back_dead_letters_but_not_acks() {
    let mut broker = Broker::with_topic(1);
    broker.deploy("");
    broker.run("handler pause h");
    broker.publish("t", ["fine", "reject", "fine"]);
    broker.options = vec!["--disk-reserve=1000TiB".into()];
    broker.crash_and_restart();
    broker.run("handler resume h");
    let problem = until("it is shown", || {
        broker.get("/v1/handlers/h")["partitions"][0]["problem"].as_str().map(String::from)
    });
    assert_has(&problem, "disk is nearly full");
    broker.await_count("h", "acked", 1);
    assert_eq!([broker.count("h", "dead"), broker.count("h", "ready")], [0, 2]);

    broker.options.clear();
    broker.crash_and_restart();
    assert_eq!(broker.settled("h"), (2, 1));
}

#[test]
fn a_failed_write_to_the_journal_is_never_confirmed_and_the_broker_stops() {
    let mut broker = Broker::with_topic(1);
    let next_file = broker.data_files(".wal").remove(0).with_file_name(format!("{:020}.spare", 2));
    fs::create_dir(&next_file).unwrap();
    let fills_the_first = json!({ "value": "x".repeat(9 << 20) });
    (0..4).for_each(|_| _ = broker.ok("POST /v1/topics/t/messages", fills_the_first.clone()));

    let (_, failure) = broker.http("POST /v1/topics/t/messages", json!({ "value": "after" }));
    assert_eq!(failure["code"], "outcome_unknown");
    assert!(!broker.exit_status().success());
    fs::remove_dir(&next_file).unwrap();
    broker.revive();
    assert_eq!(broker.get("/v1/topics/t")["messages"], 4);
}

#[test]
fn a_failed_write_to_a_segment_stops_the_broker_and_the_journal_makes_it_good() {
    let mut broker = Broker::with_topic(1);
    broker.publish("t", ["before"]);
    assert!(broker.terminate().success());
    broker.revive();
    let segment = broker.data_files(".log").remove(0);
    let aside = broker.folder.path().join("aside");
    fs::rename(&segment, &aside).unwrap();
    fs::create_dir(&segment).unwrap();

    broker.ok("POST /v1/topics/t/messages", json!({ "value": "after" }));
    assert!(!broker.exit_status().success());
    assert_has(&broker.log(), "00000000000000000000.log: Is a directory");

    fs::remove_dir(&segment).unwrap();
    fs::rename(&aside, &segment).unwrap();
    broker.revive();
    assert_eq!(column(&broker.rows("fetch t"), "value"), json!(["before", "after"]));
}
