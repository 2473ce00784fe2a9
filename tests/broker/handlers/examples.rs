//! The handlers in `plugins/examples`. The counter is in the test of crashes.

use std::collections::HashSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde_json::json;

use super::endpoint::*;
use super::*;
use crate::amqp::client::{Client, NONE, persistent};

#[test]
fn the_order_router_validates_and_routes() {
    let broker = Broker::with_topic(1);
    broker.run("topic create orders.standard");
    broker.run("topic create orders.review");
    deploy_example(&broker, "order-router", "--topic t --allow-emit orders.*");
    let order = |customer, quantity| json!({ "customer": customer, "items": [{ "quantity": quantity, "cents": 5000 }] });
    broker.publish("t", [order("small", 1), order("large", 20), order("none", 0), json!([])]);
    assert_eq!(broker.settled("h"), (2, 2));
    let keys = ["standard", "review"]
        .map(|topic| joined(&broker.rows(&format!("fetch orders.{topic}")), "key"));
    assert_eq!(keys, ["small", "large"]);
}

#[test]
fn the_webhook_acks_retries_or_rejects_by_the_answer() {
    let seen = Mutex::new(HashSet::new());
    let endpoint = Endpoint::start(move |request| match &*request.body {
        "404" => response(404, "", ""),
        _ if !seen.lock().unwrap().insert(request.body.clone()) => response(204, "", ""),
        "429" => response(429, "retry-after: 2\r\n", ""),
        "garbled" => "not HTTP\r\n\r\n".into(),
        status => response(status.parse().unwrap(), "", "a body"),
    });
    let (broker, address) = (Broker::with_topic(1), endpoint.address());
    let options =
        format!("--env URL=http://{address}/hook --env TOKEN=letmein --allow-http {address}");
    deploy_example(&broker, "webhook", &format!("--topic t --backoff 1ms {options}"));
    let started = Instant::now();
    broker.publish("t", ["200", "429", "503", "garbled", "404"]);
    assert_eq!(broker.settled("h"), (4, 1));
    assert!(started.elapsed() >= Duration::from_secs(2));

    let requests = endpoint.requests();
    let keys: Vec<_> = requests.iter().map(|request| &request.headers["idempotency-key"]).collect();
    assert_eq!(keys, [0, 1, 1, 2, 2, 3, 3, 4].map(|offset| format!("t-0-{offset}")).each_ref());
    assert_eq!(requests[0].headers["authorization"], "Bearer letmein");
    assert_has(&joined(&broker.rows("dead list h"), "reason"), "404");
}

#[test]
fn overlapping_webhooks_for_one_key_are_sent_once() {
    let endpoint = Endpoint::start(|_| {
        std::thread::sleep(Duration::from_millis(50));
        response(200, "", "")
    });
    let (broker, address) = (Broker::with_topic(1), endpoint.address());
    let options =
        format!("--env URL=http://{address}/ --env ONCE_PER_KEY=1 --allow-http {address}");
    deploy_example(&broker, "webhook", &format!("--topic t --order none {options}"));
    broker.publish_keyed("t", (0..100).map(|n| ((n / 10).to_string(), "{}".into())));
    assert_eq!((broker.settled("h"), endpoint.requests().len()), ((100, 0), 10));
}

#[test]
fn the_responder_answers_on_a_reply_queue_or_directly() {
    let broker = Broker::start();
    let client = Client::connect(&broker);
    client.queue("requests", NONE);
    deploy_example(&broker, "responder", "--queue requests --allow-route amq.default");
    let own = client.declare("", "exclusive", NONE).unwrap().name().to_string();
    for reply_to in [&own, "amq.rabbitmq.reply-to"] {
        let mut replies = client.subscribe(reply_to, "", "no-ack", NONE).unwrap();
        let properties =
            persistent().with_reply_to(reply_to.into()).with_correlation_id("7".into());
        client.publish_with("", "requests", "hello", properties);
        let reply = replies.receive();
        let id = reply.properties.correlation_id().as_ref().unwrap().as_str();
        assert_eq!((&reply.data[..], id), (&b"HELLO"[..], "7"));
    }
    client.fill("requests", "unanswerable");
    assert_eq!(broker.settled("requests"), (2, 1));
}
