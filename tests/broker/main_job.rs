//! Publish a file, deploy a handler, and see every message acked or dead.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::*;

/// This workspace's dependency list, a line each.
fn dependencies() -> Vec<String> {
    let mut metadata = Command::new(env!("CARGO"));
    metadata.args(["metadata", "--no-deps", "--offline", "--format-version=1"]).current_dir(ROOT);
    let metadata: Value = serde_json::from_slice(&metadata.output().unwrap().stdout).unwrap();
    let packages = metadata["packages"].as_array().unwrap().iter();
    packages.flat_map(|p| p["dependencies"].as_array().unwrap()).map(Value::to_string).collect()
}

#[test]
fn bad_lines_become_dead_letters_and_a_redrive_gives_them_to_the_fixed_handler_alone() {
    let mut lines = dependencies();
    let mut reasons = BTreeMap::new();
    for (at, line) in lines.iter_mut().enumerate().filter(|(at, _)| at % 7 == 3) {
        *line = if at % 2 == 0 {
            line[..line.len() - 9 - at % 100].into()
        } else {
            format!("{line} {at}")
        };
        let complaint = serde_json::from_str::<serde::de::IgnoredAny>(line).unwrap_err();
        reasons.insert(line.clone(), format!("not JSON: {complaint}"));
    }
    let (total, bad) = (lines.len() as u64, reasons.len() as u64);
    assert!(total > 50 && bad > 5);

    let broker = Broker::with_topic(3);
    broker.write("dependencies.jsonl", lines.join("\n"));
    assert_eq!(broker.rows("publish t dependencies.jsonl")[0]["published"], total);
    broker.run("handler deploy bystander misbehave.wasm --topic t --env LOG=all");
    let deployed = broker.run("handler deploy h validate-json --topic t --wait");
    assert_has(&deployed, &format!("{total} messages to run"));
    assert_has(&deployed, &format!("{} acked, {bad} dead, 0 to go", total - bad));

    let letters = broker.rows("dead list h");
    let found =
        letters.iter().map(|l| (text(&l["value"]).to_owned(), text(&l["reason"]).to_owned()));
    assert_eq!(found.collect::<BTreeMap<_, _>>(), reasons);
    for letter in &letters {
        let (partition, offset) = (&letter["partition"], &letter["offset"]);
        let original = broker.rows(&format!("fetch t --partition {partition} --offset {offset}"));
        assert_eq!((&original[0]["value"], &letter["attempts"]), (&letter["value"], &json!(1)));
    }

    assert_has(&broker.deploy(""), "version 2; 0 messages to run");
    assert_eq!(broker.rows("dead redrive h")[0]["messages"], bad);
    assert_eq!(broker.settled("h"), (total, 0));
    assert!(broker.rows("dead list h").is_empty());

    let mut redriven: Vec<_> = broker
        .calls("h")
        .into_iter()
        .map(|c| json!([c.topic, c.partition, c.offset, c.attempt]))
        .collect();
    for letter in &letters {
        let original = json!(["t", letter["partition"], letter["offset"], 1]);
        redriven.remove(redriven.iter().position(|call| *call == original).unwrap());
    }
    assert!(redriven.is_empty());
    assert_eq!(broker.settled("bystander"), (total, 0));
    assert_eq!(broker.calls("bystander").len() as u64, total);
    assert_eq!(broker.rows("fetch t").len() as u64, total);
}

#[test]
fn a_handler_sees_the_whole_message_and_its_dead_letter_keeps_all_of_it() {
    let broker = Broker::with_topic(1);
    broker.run("handler deploy h misbehave.wasm --topic t --env ALWAYS=describe");
    let headers = json!([
        { "name": "a", "value": "1" },
        { "name": "a", "value": null },
        { "name": "verdict.reason", "value": "mine" },
    ]);
    broker
        .ok("POST /v1/topics/t/messages", json!({ "key": "k", "value": null, "headers": headers }));
    let published = broker.rows("fetch t").remove(0);
    let seen = r#"t 0 0 1 Some("k") true [("a", "1"), ("a", ""), ("verdict.reason", "mine")]"#;

    // The second time round it is a redriven letter that dies again.
    for id in 0..2 {
        assert_eq!(broker.settled("h"), (0, 1));
        let mut expected = published.clone();
        expected["id"] = id.into();
        expected["reason"] = format!("{seen} {}", published["timestamp_ms"]).into();
        expected["attempts"] = 1.into();
        assert_eq!(broker.rows("dead list h"), [expected]);
        broker.run("dead redrive h");
    }
    assert_eq!(published["headers"], headers);
}

#[test]
fn the_demo_accounts_for_every_order_and_ends_by_itself() {
    let folder = tempfile::tempdir().unwrap();
    let output = Command::new(BINARY).arg("demo").env("TMPDIR", folder.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    assert_has(&String::from_utf8(output.stdout).unwrap(), "199,960 acked, 40 dead");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}

#[test]
fn the_benchmark_runs_through_and_cleans_up() {
    let folder = tempfile::tempdir().unwrap();
    let mut bench = Command::new(BINARY);
    bench
        .args("bench --json --messages 5000 --keyed --order key --plugin validate-json".split(' '));
    let output = bench.current_dir(folder.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let figures: Value = serde_json::from_slice(&output.stdout).unwrap();
    for rate in ["publish_per_second", "drain_per_second", "bare_calls_per_second"] {
        assert!(number(&figures[rate]) > 0);
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
