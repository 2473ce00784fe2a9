//! A handler's state.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;

use super::*;
use crate::amqp::client::{Client, persistent};

fn publish_to(broker: &Broker, partition: u32, steps: &[&str]) {
    broker.feed(&format!("publish t --partition {partition}"), steps.join("\n"));
}

#[test]
fn a_call_sees_its_own_writes_and_those_of_earlier_acked_calls() {
    let broker = with_handler(1, "");
    broker.publish(
        "t",
        ["show a ; set a 1 ; show a", "set a 2 ; reject", "show a ; delete a ; show a", "show a"],
    );
    broker.settled("h");
    assert_eq!(values(&broker, "out"), "none 1 1 none none");

    broker.run("handler deploy h --env LOG=none");
    broker.publish("t", vec!["count n"; 20_000]);
    broker.settled("h");
    assert_eq!(state(&broker, "h"), "n=20000");
}

#[test]
fn state_is_for_one_handler_and_partition_and_lasts_as_long_as_the_handler() {
    let mut broker = with_handler(2, "");
    publish_to(&broker, 0, &["count a", "count a"]);
    publish_to(&broker, 1, &["count a", "set é\u{1b}[2J <b>"]);
    broker.run("handler deploy other misbehave.wasm --topic t --from latest");
    broker.settled("h");
    broker.run("handler deploy h --streams 1");
    broker.terminate();
    broker.revive();
    publish_to(&broker, 1, &["count a", "count a"]);
    let _ = ["h", "other"].map(|handler| broker.settled(handler));

    let found = broker.rows("handler state h a");
    assert_eq!(
        (column(&found, "partition"), joined(&found, "value")),
        (json!([0, 1]), "2 3".into())
    );
    assert_eq!(state(&broker, "other"), "a=2");
    assert_has(&broker.run("handler state h --partition 1"), r"é\u{1b}[2J");
    assert_eq!(broker.rows("handler state h --limit 2").len(), 2);
    assert_eq!(broker.get("/v1/handlers/h")["state_entries"], 3);

    broker.run("handler delete h");
    broker.deploy("--from latest");
    assert_eq!(state(&broker, "h"), "");
}

#[test]
fn a_redriven_message_has_the_state_of_its_own_partition_while_others_change_it() {
    let broker = with_handler(2, "--order none --env ALWAYS=reject");
    publish_to(&broker, 1, &["count n"; 2000]);
    assert_eq!(broker.settled("h"), (0, 2000));
    broker.run("handler pause h");
    broker.run("handler deploy h --env LOG=none");
    broker.run("dead redrive h");
    publish_to(&broker, 1, &vec!["count n"; 20_000]);
    broker.run("handler resume h");
    assert_eq!(broker.settled("h"), (22_000, 0));
    assert_eq!(state(&broker, "h"), "n=22000");
}

#[test]
fn a_redriven_call_leaves_no_state_on_a_topic_that_its_handler_has_left() {
    let broker = with_handler(1, "");
    broker.publish("t", ["set k 1", "reject"]);
    broker.settled("h");
    let slow = json!({ "env": { "ALWAYS": "count k 1500" } });
    broker.ok("PUT /v1/handlers/h", slow);
    broker.run("dead redrive h");
    broker.await_count("h", "unacknowledged", 1);
    broker.run("handler deploy h --topic out");
    assert_eq!(broker.settled("h"), (2, 0));
    broker.run("topic alter t --partitions 2");
}

#[test]
fn a_queues_priorities_have_one_state() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("q", json!({ "x-max-priority": 3 }));
    broker.run("handler deploy h misbehave.wasm --queue q");
    (0..600).for_each(|n| {
        _ = client.send("", "q", "count n", persistent().with_priority((n % 4) as u8))
    });
    broker.await_count("q", "acked", 600);
    assert_eq!(state(&broker, "h"), "n=600");
}

#[test]
fn entries_expire_after_their_last_write_and_are_removed() {
    let broker = with_handler(1, "--env LOG=none");
    broker.publish("t", (0..3000).map(|n| format!("set {n} old")));
    broker.settled("h");
    assert_eq!(broker.rows("handler state h").len(), 3000);
    broker.run("handler deploy h --state-ttl 2s");
    until("only the one in use is left", || {
        broker.publish("t", ["set 7 new"]);
        (broker.get("/v1/handlers/h")["state_entries"] == 1).then_some(())
    });
    until("it has expired too", || state(&broker, "h").is_empty().then_some(()));
    broker.publish("t", ["show 7"]);
    broker.settled("h");
    assert_eq!(values(&broker, "out"), "none");
    until("it takes no room", || (broker.get("/v1/handlers/h")["state_bytes"] == 0).then_some(()));
}

#[test]
fn a_flood_of_state_meets_a_quota_and_deleting_makes_room() {
    let broker = with_handler(1, "--max-attempts 1");
    for steps in ["flood-sets 0", "flood-sets 1000000", "flood-gets"] {
        assert_has(&refusal_of(&broker, steps), "at most 10000 state keys and 32.0 MiB");
    }
    assert_has(&refusal_of(&broker, "flood-sets 2000000"), "a value 1.0 MiB");
    assert!(broker.peak_resident_mib() < 300, "{} MiB", broker.peak_resident_mib());

    broker.run("handler deploy h --state-limit 100");
    broker.publish("t", ["set a 1", "set b 2"]);
    broker.settled("h");
    assert_has(&refusal_of(&broker, "set c 3"), "at its limit of 100 B");
    broker.publish("t", ["set a 9", "delete b ; set c 3"]);
    broker.settled("h");
    assert_eq!(state(&broker, "h"), "a=9 c=3");
}

#[test]
fn much_state_is_kept_on_disk_and_not_in_memory() {
    let broker = with_handler(1, "--env LOG=none");
    let value = "x".repeat(500_000);
    for part in 0..12 {
        broker.publish("t", (0..100).map(|n| format!("set {part}-{n} {value}")));
    }
    assert_eq!(broker.settled("h"), (1200, 0));
    assert!(number(&broker.get("/v1/handlers/h")["state_bytes"]) > 600_000_000);
    assert_eq!(broker.rows("handler state h 0-0")[0]["value"], value);
    assert!(broker.anonymous_mib() < 350, "{} MiB", broker.anonymous_mib());
}

#[test]
fn partitions_are_added_under_state_only_by_force() {
    let broker = with_handler(1, "");
    broker.run("topic alter t --partitions 2");
    broker.publish("t", ["set a 1"]);
    broker.settled("h");
    assert_has(&broker.refusal("topic alter t --partitions 3"), "the state of these handlers: h");
    broker.run("topic alter t --retention 1h");
    broker.run("topic alter t --partitions 3 --force");
}

/// Event `n` has the key `n % 50`. Every tenth is sent twice.
#[test]
fn through_kills_and_redeploys_a_counter_has_exact_totals_and_one_emit_for_each_input() {
    const EVENTS: u64 = 60_000;
    let mut rng = fastrand::Rng::with_seed(setting("VERDICT_TEST_SEED", 1));
    let mut broker = Broker::with_topic(3);
    broker.run("topic create out");
    let events = (0..EVENTS).flat_map(|n| std::iter::repeat_n(n, if n % 10 == 0 { 2 } else { 1 }));
    broker.publish_keyed("t", events.map(|n| ((n % 50).to_string(), format!(r#"{{"id":"{n}"}}"#))));
    let kills = setting("VERDICT_TEST_KILLS", 12);
    // Slowly enough that every kill meets work.
    let rate = (2 * EVENTS / kills).min(10_000);
    deploy_example(
        &broker,
        "counter",
        &format!("--topic t --env TOTALS=out --allow-emit out --rate {rate}"),
    );

    for _ in 0..kills {
        let before = broker.count("h", "acked");
        until("it is running", || (broker.count("h", "acked") > before).then_some(()));
        if rng.bool() {
            let order = rng.choice(["partition", "key", "none"]).unwrap();
            broker.run(&format!("handler deploy h --streams {} --order {order}", rng.u32(1..4)));
        }
        std::thread::sleep(Duration::from_millis(rng.u64(0..100)));
        broker.crash_and_restart();
    }
    broker.run("handler deploy h --rate none");
    assert_eq!(broker.settled("h"), (EVENTS / 10 * 11, 0));

    let mut totals = BTreeMap::new();
    for emit in broker.rows("fetch out") {
        let total = totals.entry(text(&emit["key"]).to_owned()).or_insert(0);
        *total += 1;
        assert_eq!(emit["value"], total.to_string());
    }
    assert_eq!(totals.values().collect::<Vec<_>>(), [&(EVENTS / 50); 50]);
    for key in totals.keys() {
        assert_eq!(joined(&broker.rows(&format!("handler state h count/{key}")), "value"), "1200");
    }
    assert_eq!(broker.get("/v1/handlers/h")["state_entries"], EVENTS + 50);
}
