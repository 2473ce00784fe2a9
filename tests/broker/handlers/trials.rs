//! `verdict plugin test`. The broker here only lends its folder, and is stopped.

use serde_json::json;

use super::endpoint::*;
use super::*;

const TEST: &str = "plugin test misbehave.wasm samples";

fn with_samples(samples: impl AsRef<[u8]>) -> Broker {
    let mut broker = Broker::start();
    broker.kill();
    broker.write("samples", samples);
    broker
}

#[test]
fn it_shows_each_verdict_emit_state_change_and_log_line() {
    let folder = with_samples(
        "\u{feff}count n ; emit x k v a=1\r\n\r\ncount n ; nack\r\nshow n ; delete n\r\nreject no\u{1b}",
    );
    let rows = folder.rows(&format!("{TEST} --env LOG=all"));
    assert_eq!(
        (joined(&rows, "verdict"), column(&rows, "line")),
        ("ack nack ack reject".into(), json!([1, 3, 4, 5]))
    );
    let emit = json!({ "topic": "x", "key": "k", "value": "v", "headers": [{ "name": "a", "value": "1" }] });
    assert_eq!((&rows[0]["emits"], &rows[2]["emits"][0]["value"]), (&json!([emit]), &json!("1")));
    let state = json!([[{ "key": "n", "value": "1" }], [], [{ "key": "n", "value": null }], []]);
    assert_eq!(column(&rows, "state"), state);
    assert!(rows.iter().all(|row| row["microseconds"].is_u64()));

    let shown = folder.run(&format!("{TEST} --env LOG=all --topic orders"));
    for part in [
        "emit to x, key k, a=1: v",
        "set n: 1",
        "stdout: orders 0 1 1 count",
        r"no\u{1b}",
        "2 acks, 1 nack, 1 reject",
    ] {
        assert_has(&shown, part);
    }
}

#[test]
fn it_fails_on_a_verdict_that_was_not_expected_and_on_a_fault() {
    let folder = with_samples("fine\nnack 2\n");
    folder.run(&format!("{TEST} --expect ack,nack"));
    folder.run(&format!("{TEST} --expect ack --attempt 2"));
    assert_has(&folder.refusal(&format!("{TEST} --expect ack")), "1 of 2 messages did not");
    assert_has(&folder.refusal(&format!("{TEST} --expect ack,ack,ack")), "names 3 verdicts");
    assert_has(&folder.refusal(&format!("{TEST} --format messages")), "samples: line 1");

    folder.write("samples", "set a 1\ntrap\nspin\neat\nshow a\n");
    let limited = format!("{TEST} --timeout 200ms --memory 8MiB");
    assert_has(&folder.refusal(&limited), "3 of 5");
    let rows = folder.rows(&format!("{limited} --expect ack,fault,fault,fault,ack"));
    ["told to trap", "timed out", "out of memory"]
        .iter()
        .zip(&rows[1..])
        .for_each(|(why, row)| assert_has(text(&row["reason"]), why));
    assert_eq!(rows[4]["emits"][0]["value"], "1");
}

#[test]
fn it_keeps_to_the_sandbox_and_to_the_grants_that_are_given() {
    let endpoint = Endpoint::start(|_| response(200, "", "hello"));
    let address = endpoint.address();
    let folder =
        with_samples(format!("fetch http://{address}/\nemit other k v\nexplore samples {address}"));
    let rows = folder.rows(&format!("{TEST} --expect reject,ack,reject"));
    assert_has(text(&rows[2]["reason"]), "env=[] file=false tcp=false");
    folder
        .run(&format!("{TEST} --allow-http {address} --allow-emit out --expect ack,reject,reject"));
    assert_eq!(endpoint.requests().len(), 1);
}

#[test]
fn it_runs_an_assignor_over_a_made_up_group() {
    let members = ["b", "a"].map(|id| json!({ "id": id, "topics": ["t"] }));
    let partitions = [0, 1, 2].map(|id| json!({ "topic": "t", "id": id }));
    let folder = with_samples(json!({ "members": members, "partitions": partitions }).to_string());
    folder.write("range.wasm", std::fs::read(component("range")).unwrap());
    assert_eq!(joined(&folder.rows("plugin test range.wasm samples"), "member"), "a a b");
}
