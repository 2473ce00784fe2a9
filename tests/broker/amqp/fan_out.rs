//! One message whose copies would be too large to commit together.

use serde_json::json;

use super::client::*;
use crate::harness::*;

/// The exchange "wide" copies this to 600 MiB.
fn wide_exchange(client: &Client) -> Vec<u8> {
    let queues: Vec<_> = (0..60).map(|n| format!("copy{n}")).collect();
    queues.iter().for_each(|queue| client.queue(queue, NONE));
    client.fanout("wide", &queues.iter().map(String::as_str).collect::<Vec<_>>());
    vec![7; 10 << 20]
}

#[test]
fn it_is_refused_with_the_rest_of_its_transaction() {
    let (_broker, client) = with_queue(NONE, "");
    let (body, publisher) = (wide_exchange(&client), client.sibling());
    wait(publisher.channel.tx_select()).unwrap();
    publisher.send("", "q", "small", persistent());
    publisher.send("wide", "", body, persistent());
    let (code, why) = refusal(wait(publisher.channel.tx_commit()));
    assert_eq!(code, 406);
    assert_has(&why, "60 copies");
    assert_eq!((client.ready("q"), client.ready("copy0")), (0, 0));
}

#[test]
fn as_a_dead_letter_it_is_kept_once() {
    let (broker, client) = with_queue(json!({ "x-dead-letter-exchange": "wide" }), "");
    client.publish_with("", "q", wide_exchange(&client), persistent());
    client.settle(client.get("q").delivery_tag, "reject");
    broker.await_count("q", "dead", 1);
    assert_has(text(&broker.rows("dead list q")[0]["reason"]), "too large");
    assert_eq!(client.ready("copy0"), 0);
}
