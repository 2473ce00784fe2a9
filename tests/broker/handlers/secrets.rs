//! The values of `--env`, and following a handler's log.

use std::fs::{self, File};

use super::*;

const SECRET: &str = "hunter2-hunter2";

#[test]
fn a_value_is_not_shown_back_even_if_the_handler_prints_it() {
    let broker = Broker::with_topic(1);
    let mut shown = broker.deploy(&format!("--env TOKEN={SECRET} --backoff 1ms"));
    broker.publish("t", ["blurt TOKEN"]);
    assert_eq!(broker.settled("h"), (0, 1));
    broker.run("handler deploy h ack-all");
    for command in [
        "handler describe h",
        "handler list",
        "handler logs h",
        "dead list h",
        "fetch h.dead",
        "handler rollback h",
    ] {
        shown += &broker.run(&format!("{command} --json"));
    }
    shown += &broker.log();
    assert!(!shown.contains("hunter2"), "{shown}");
    assert_eq!(broker.rows("dead list h")[0]["reason"], "it is ${TOKEN}");
}

#[test]
fn following_the_log_shows_output_and_backtraces_with_their_offsets() {
    let broker = with_handler(1, "");
    let file = broker.folder.path().join("followed");
    let mut follower = broker
        .command("handler logs h --follow")
        .stdout(File::create(&file).unwrap())
        .spawn()
        .unwrap();
    let expect = |parts: [&str; 2]| {
        let fits = |line: &str| parts.iter().all(|part| line.contains(part));
        until(&format!("it shows {parts:?}"), || {
            fs::read_to_string(&file).unwrap().lines().any(fits).then_some(())
        });
    };
    broker.publish("t", ["first"]);
    expect(["t-0@0 stdout", "first"]);
    broker.publish("t", ["trap 2"]);
    expect(["t-0@1 stderr", "told to trap"]);
    expect(["t-0@1 broker", "misbehave.wasm!"]);
    follower.kill().unwrap();
    follower.wait().unwrap();
}
