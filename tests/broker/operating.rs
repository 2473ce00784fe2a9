//! What operators do to handlers, queues and dead letters.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use serde_json::json;

use crate::harness::*;

#[test]
fn a_paused_handler_runs_nothing_until_it_is_resumed_even_after_a_restart() {
    let mut broker = Broker::with_topic(1);
    broker.deploy("");
    broker.run("handler deploy other ack-all --topic t");
    broker.run("handler pause h");
    broker.crash_and_restart();
    broker.publish("t", 0..5);
    broker.settled("other");
    assert_eq!(
        (broker.count("h", "ready"), &broker.rows("handler list")[0]["state"]),
        (5, &json!("paused"))
    );
    broker.run("handler resume h");
    assert_eq!(broker.settled("h"), (5, 0));
}

#[test]
fn a_handler_starts_and_replays_from_the_earliest_the_latest_or_a_time() {
    let broker = Broker::with_topic(1);
    broker.publish("t", 0..3);
    std::thread::sleep(Duration::from_millis(20));
    assert_has(&broker.deploy("--from latest"), "0 messages to run");
    let between = text(&broker.get("/v1/handlers/h")["deployed"]).to_owned();
    broker.publish("t", 3..5);
    assert_eq!(broker.settled("h"), (2, 0));

    assert_has(
        &broker.run(&format!("handler replay h --from {between} --wait")),
        "2 messages to run",
    );
    assert_has(&broker.run("handler replay h --wait"), "5 messages to run");
    assert_has(&broker.deploy("--from earliest"), "0 messages to run");
    assert_eq!(broker.called_offsets("h"), [3, 4, 3, 4, 0, 1, 2, 3, 4]);
    assert_eq!(broker.count("h", "acked"), 9);

    assert_has(
        &broker.run(&format!("handler deploy late ack-all --topic t --from {between}")),
        "2 messages",
    );
    assert_has(&broker.run("queue create recent --topic t --from 1h"), "5 messages ready");
}

#[test]
fn a_redeploy_keeps_options_and_retries_at_once_and_a_rollback_undoes_it() {
    let broker = Broker::with_topic(1);
    broker.deploy("--backoff 1h --timeout 9s");
    broker.publish("t", ["nack 3"]);
    broker.await_count("h", "delayed", 1);

    broker.run("handler deploy h validate-json --timeout 4s");
    assert_eq!(broker.settled("h"), (0, 1));
    assert_eq!(broker.rows("dead list h")[0]["attempts"], 2);
    let options = || {
        let h = broker.get("/v1/handlers/h");
        json!([h["plugin"], h["version"], h["policy"]["backoff"], h["run"]["timeout"], h["env"]])
    };
    assert_eq!(options(), json!(["validate-json", 2, "1h", "4s", ["LOG"]]));

    broker.run("handler rollback h");
    assert_eq!(options(), json!(["misbehave.wasm", 3, "1h", "9s", ["LOG"]]));
    broker.publish("t", ["not JSON"]);
    assert_eq!(broker.settled("h"), (1, 1));
}

#[test]
fn nacks_end_after_retry_for_or_max_attempts() {
    let broker = Broker::with_topic(1);
    broker.deploy("--backoff 1ms --max-attempts 8");
    broker.run("handler deploy timed misbehave.wasm --topic t --backoff 1ms --retry-for 300ms");
    broker.publish("t", ["nack"]);
    assert_eq!([broker.settled("h"), broker.settled("timed")], [(0, 1); 2]);
    assert_eq!(broker.rows("dead list h")[0]["attempts"], 8);
    assert_eq!(broker.rows("dead list timed")[0]["reason"], "not yet");
}

#[test]
fn a_dead_message_can_be_discarded_or_can_block() {
    let broker = Broker::with_topic(1);
    broker.deploy("--on-dead block");
    broker.run("handler deploy careless misbehave.wasm --topic t --on-dead discard");
    broker.publish("t", ["reject no", "fine"]);
    assert_eq!(broker.settled("careless"), (1, 0));
    assert_eq!(broker.count("careless", "discarded"), 1);

    broker.await_count("h", "blocked", 1);
    assert_eq!(broker.count("h", "ready"), 1);
    assert_has(&broker.run("handler describe h"), "retrying");
    assert_has(&broker.refusal("handler retry h --offset 1"), "no message at offset 1 is waiting");
    assert_has(&broker.refusal("handler dead-letter h --offset 9"), "no message at offset 9");
    broker.run("handler dead-letter h --offset 0");
    assert_eq!(broker.settled("h"), (1, 1));
    assert_eq!(broker.rows("dead list h")[0]["reason"], "dead-lettered by an operator after: no");
}

#[test]
fn dead_letters_are_redriven_and_purged_one_by_one_or_all_and_outlive_their_handler() {
    let broker = Broker::with_topic(1);
    broker.publish("t", 0..150);
    broker.deploy("--env ALWAYS=reject --wait");
    assert_has(&broker.run("dead list h"), "These are the first 100");
    broker.deploy("");
    assert_has(&broker.run("dead redrive h --id 1 --wait"), "1 acked, 149 dead");
    assert_has(&broker.run("dead purge h --id 2"), "purged 1 dead letter of h");

    broker.run("handler delete h");
    assert_eq!(column(&broker.rows("dead list h --limit 3"), "value"), json!(["0", "3", "4"]));
    assert_has(&broker.refusal("publish h.dead"), "only the broker changes it");
    assert_has(&broker.run("dead purge h"), "purged 148 dead letters");
    until("their space is freed", || (broker.get("/v1/topics/h.dead")["bytes"] == 0).then_some(()));
}

#[test]
fn another_handler_can_read_dead_letters_with_their_origin_in_headers() {
    let broker = Broker::with_topic(1);
    broker.deploy("");
    broker.run("handler deploy watcher misbehave.wasm --topic h.dead --env ALWAYS=describe");
    broker.publish("t", ["fine", "reject why"]);
    broker.await_count("watcher", "dead", 1);
    let seen = broker.rows("dead list watcher").remove(0);
    assert_has(
        text(&seen["reason"]),
        r#"("verdict.offset", "1"), ("verdict.attempts", "1"), ("verdict.reason", "why")"#,
    );
}

#[test]
fn a_ttl_and_a_length_limit_drop_the_oldest_with_no_consumer_present() {
    let broker = Broker::with_topic(1);
    broker.run("queue create brief --topic t --ttl 200ms");
    broker.run("queue create short --topic t --max-length 3");
    broker.run("queue create patient --topic t");
    broker.publish("t", 0..10);
    assert_eq!(broker.count("short", "ready"), 3);
    let leased = broker.ok("POST /v1/queues/short/lease", json!({ "max": 10 }));
    assert_eq!(column(leased["messages"].as_array().unwrap(), "value"), json!(["7", "8", "9"]));
    broker.await_count("brief", "dropped", 10);

    assert_eq!(broker.count("patient", "ready"), 10);
    broker.run("queue alter patient --max-length 4");
    broker.await_count("patient", "dropped", 6);
}

#[test]
fn purging_a_queue_spares_what_is_leased_and_the_topic() {
    let broker = Broker::with_topic(2);
    broker.run("queue create q --topic t");
    broker.publish("t", 0..10);
    broker.ok("POST /v1/queues/q/lease", json!({ "max": 2 }));
    assert_has(&broker.run("queue purge q"), "purged 8 messages");
    let table = broker.run("queue list name messages_ready messages_unacknowledged");
    assert_eq!(
        table.split_whitespace().collect::<Vec<_>>(),
        ["NAME", "READY", "UNACKNOWLEDGED", "q", "0", "2"]
    );
    broker.run("queue delete q");
    assert_eq!(column(&broker.rows("topic list"), "messages"), json!([10]));
}

#[test]
fn fetch_and_logs_can_follow() {
    let broker = Broker::with_topic(2);
    broker.deploy("");
    broker.publish("t", ["early"]);
    for command in ["fetch t --follow", "handler logs h --follow"] {
        let mut follower = broker.command(command).spawn().unwrap();
        let mut lines = BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.any(|line| line.ends_with("early")));
        broker.publish("t", [command]);
        assert!(lines.any(|line| line.ends_with(command)));
        follower.kill().unwrap();
        follower.wait().unwrap();
    }
}

#[test]
fn control_characters_in_messages_and_reasons_never_reach_the_terminal() {
    let broker = Broker::with_topic(1);
    broker.deploy("");
    broker.ok(
        "POST /v1/topics/t/messages",
        json!({ "key": "\u{1b}[2J", "value": "reject \u{1b}[31m\u{9b}\r" }),
    );
    broker.settled("h");
    for command in ["fetch t", "dead list h", "handler logs h"] {
        let shown = broker.run(command);
        assert!(!shown.contains(['\u{1b}', '\u{9b}', '\r']), "{shown:?}");
        assert_has(&shown, r"\u{1b}[31m");
    }
}
