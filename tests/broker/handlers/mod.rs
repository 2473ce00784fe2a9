//! What handlers can do besides answer: emit, keep state, call HTTP and overlap.

mod endpoint;

mod concurrency;
mod emits;
mod examples;
mod http;
mod secrets;
mod state;
mod trials;

use serde_json::Value;

use crate::harness::*;

/// A broker with the topics "t" and "out", and the test handler on the first.
fn with_handler(partitions: u32, options: &str) -> Broker {
    let broker = Broker::with_topic(partitions);
    broker.run("topic create out");
    broker.deploy(format!("--allow-emit out --backoff 1ms {options}").trim());
    broker
}

fn joined(rows: &[Value], field: &str) -> String {
    rows.iter().map(|row| text(&row[field])).collect::<Vec<_>>().join(" ")
}

/// The values in a topic.
fn values(broker: &Broker, topic: &str) -> String {
    joined(&broker.rows(&format!("fetch {topic}")), "value")
}

/// Has the test handler reject a message, and returns why.
#[track_caller]
fn refusal_of(broker: &Broker, steps: &str) -> String {
    broker.publish("t", [steps]);
    assert_eq!(broker.settled("h").1, 1, "{steps} was not rejected");
    let reason = joined(&broker.rows("dead list h"), "reason");
    broker.run("dead purge h");
    reason
}

/// All of a handler's state, as sorted `key=value` pairs.
fn state(broker: &Broker, handler: &str) -> String {
    let pair = |row: &Value| format!("{}={}", text(&row["key"]), text(&row["value"]));
    let mut pairs: Vec<_> =
        broker.rows(&format!("handler state {handler}")).iter().map(pair).collect();
    pairs.sort();
    pairs.join(" ")
}

fn deploy_example(broker: &Broker, name: &str, options: &str) {
    broker.write("example.wasm", std::fs::read(component(name)).unwrap());
    broker.run(&format!("handler deploy h example.wasm {options}"));
}
