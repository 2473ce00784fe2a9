//! Bad input gets an error that names its cause, and changes nothing.

use std::fs;

use serde_json::json;

use crate::harness::*;

/// A broker with something to lose, checked after every refusal.
fn refuses(prepare: impl FnOnce(&Broker), cases: &[(&str, &str)]) {
    let broker = Broker::with_topic(2);
    broker.run("queue create q");
    broker.run("handler deploy h ack-all --topic t");
    prepare(&broker);
    let everything = || ["/v1/topics", "/v1/queues", "/v1/handlers"].map(|path| broker.get(path));
    let before = everything();
    for (command, cause) in cases {
        assert_has(&broker.refusal(command), cause);
        assert_eq!(everything(), before, "verdict {command} changed something");
    }
    broker.publish("t", ["still works"]);
    assert_eq!(broker.settled("h"), (1, 0));
}

/// A real component with one name in it respelled.
fn respelled(name: &str, from: &str, to: &str) -> Vec<u8> {
    let mut code = fs::read(component(name)).unwrap();
    let places: Vec<_> = memchr::memmem::find_iter(&code, from).collect();
    assert!(!places.is_empty());
    places.into_iter().for_each(|at| code[at..at + to.len()].copy_from_slice(to.as_bytes()));
    code
}

#[test]
fn files_that_are_not_handlers() {
    let write_files = |broker: &Broker| {
        broker.write("text.wasm", "fn main() {}");
        broker.write("empty.wasm", "");
        broker.write("core.wasm", b"\0asm\x01\0\0\0");
        broker.write("cut.wasm", &fs::read(component("ack-all")).unwrap()[..9000]);
        broker.write("assignor.wasm", fs::read(component("range")).unwrap());
        broker.write(
            "needy.wasm",
            respelled("misbehave", "verdict:plugin/state", "verdict:plugin/stove"),
        );
        broker.write("misfit.wasm", respelled("ack-all", "tombstone", "limestone"));
    };
    refuses(
        write_files,
        &[
            ("handler deploy h text.wasm", "this is not a WebAssembly file"),
            ("handler deploy new empty.wasm --topic t", "this is not a WebAssembly file"),
            ("handler deploy h core.wasm", "a core WebAssembly module, not a component"),
            ("handler deploy new core.wasm --topic t", "wasm-tools component new"),
            ("handler deploy h cut.wasm", "the component is not valid"),
            ("handler deploy h assignor.wasm", "does not export the function `handle`"),
            ("handler deploy new assignor.wasm --topic t", "it exports `assign`"),
            ("handler deploy h needy.wasm", "verdict:plugin/stove"),
            ("handler deploy h misfit.wasm", "limestone"),
            ("handler deploy h missing.wasm", "not a bundled handler (ack-all, validate-json)"),
            ("handler deploy h --memory 64KiB", "cannot start: out of memory"),
        ],
    );
}

#[test]
fn unknown_names() {
    let no_topic = r#"there is no topic named "nope""#;
    refuses(
        |_| {},
        &[
            ("publish nope", no_topic),
            ("fetch nope", no_topic),
            ("topic delete nope", no_topic),
            ("queue create new --topic t --topic nope", no_topic),
            ("handler deploy new ack-all --topic nope", no_topic),
            ("handler deploy h --topic nope", no_topic),
            ("handler deploy new ack-all --queue nope", r#"there is no queue named "nope""#),
            ("handler deploy h --assignor nope", "there are: range, sticky"),
            ("handler describe nope", r#"there is no handler named "nope""#),
            ("dead redrive nope", r#"there is no queue or handler named "nope""#),
            ("fetch t --partition 2", "has no partition 2: its last is 1"),
            ("publish t missing.jsonl", "cannot open missing.jsonl"),
            ("queue list nope", "messages_ready"),
        ],
    );
}

#[test]
fn names_that_are_unsafe_or_taken() {
    let long = format!("topic create {}", "x".repeat(250));
    refuses(
        |_| {},
        &[
            ("topic create ../x", r#""../x" is not a valid topic name"#),
            ("topic create ..", "is not a valid topic name"),
            ("topic create a?b#c", "is not a valid topic name"),
            ("queue create ../x", "is not a valid queue name"),
            ("handler deploy ../x ack-all --topic t", "is not a valid handler name"),
            ("publish ../x", r#"there is no topic named "../x""#),
            (&long, "1 to 249 characters"),
            ("topic create t", r#"a topic named "t" already exists"#),
            ("topic create h.dead", "already exists"),
            ("queue create t", "name it as the queue's topic"),
            ("queue create h", r#"a handler named "h" already exists"#),
            ("handler deploy q ack-all --topic t", r#"a queue named "q" already exists"#),
        ],
    );
}

#[test]
fn options_that_make_no_sense() {
    refuses(
        |_| {},
        &[
            ("topic create new --partitions 0", "1 to 10000 partitions"),
            ("topic alter t --partitions 1", "cannot have fewer"),
            ("topic alter t --retention soon", "--retention"),
            ("topic delete t", "first delete these handlers or queues: h"),
            ("handler deploy new ack-all", "needs a topic or a queue"),
            ("handler deploy new --topic t", "needs plugin"),
            ("handler deploy h --streams 0", "1 to 1024 streams"),
            ("handler deploy h --topic t:many", "is not TOPIC or TOPIC:STREAMS"),
            ("handler deploy h --topic h.dead", "cannot read its own dead letters"),
            ("handler deploy h --max-attempts 0", "at least 1"),
            ("handler deploy h --timeout 0s", r#""none" lifts it"#),
            ("handler deploy h --queue q", "delete the handler first"),
            ("handler deploy new ack-all --queue q --order key", "belong to the queue"),
            ("handler replay h --from yesterday", "expected earliest, latest, a time"),
            ("handler rollback h", "no earlier version"),
            ("queue delete h", "is a handler, not a queue"),
        ],
    );
}

#[test]
fn the_longest_name_can_hold_messages() {
    let mut broker = Broker::start();
    let name = "x".repeat(249);
    broker.run(&format!("topic create {name} --partitions 10000"));
    broker.feed(&format!("publish {name} --partition 9999"), "x");
    broker.crash_and_restart();
    assert_eq!(
        column(&broker.rows(&format!("fetch {name} --partition 9999")), "value"),
        json!(["x"])
    );
}

#[test]
fn a_client_with_no_broker_and_a_broker_with_no_address_say_what_to_do() {
    let mut broker = Broker::start();
    let taken = broker.url.trim_start_matches("http://");
    assert_has(&broker.refusal(&format!("serve --data other --http {taken}")), "cannot listen on");
    assert_has(&broker.refusal("serve --data other --http 0.0.0.0:0"), "is not a loopback address");
    assert!(!broker.folder.path().join("other").exists());
    assert_has(
        &broker.refusal("serve --data . --http 127.0.0.1:0"),
        "neither empty nor a Verdict data folder",
    );
    broker.kill();
    assert_has(&broker.refusal("topic list"), "start one with `verdict serve`");
}
