//! The HTTP API as a whole: its document, its errors and its guard.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::*;

fn references(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(fields) => {
            let own = fields.get("$ref").map(text);
            own.into_iter().chain(fields.values().flat_map(references)).collect()
        }
        Value::Array(items) => items.iter().flat_map(references).collect(),
        _ => Vec::new(),
    }
}

#[test]
fn the_openapi_document_is_whole_and_the_manual_lists_its_operations() {
    let document = Broker::start().get("/openapi.json");
    for reference in references(&document) {
        assert!(document.pointer(&reference[1..]).is_some(), "{reference} leads nowhere");
    }
    let manual = std::fs::read_to_string(format!("{ROOT}/docs/http.md")).unwrap();
    let mut ids = BTreeSet::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            assert!(
                ids.insert(text(&operation["operationId"])) && operation["summary"].is_string()
            );
            assert_has(&manual, &format!("`{} {path}`", method.to_uppercase()));
        }
    }
    assert!(ids.len() > 30);
}

#[test]
fn every_refusal_is_json_with_a_code_and_a_cause() {
    let broker = Broker::with_topic(1);
    broker.run("queue create q");
    assert_eq!(broker.http("GET /readyz", Value::Null).0, 200);
    let deep_key = format!("POST /v1/topics/t/lines?key_field={}", "a.".repeat(200));
    let cases = [
        ("GET /v2", Value::Null, 404, "there is no GET /v2"),
        ("DELETE /v1/topics", Value::Null, 405, "there is no DELETE /v1/topics"),
        ("GET /v1/topics/nope", Value::Null, 404, "no topic named"),
        ("PUT /v1/topics/t", Value::Null, 409, "already exists"),
        ("PUT /v1/topics/new", json!({ "partition": 2 }), 400, "unknown field `partition`"),
        ("PUT /v1/queues/new", json!({ "policy": { "ttl": 5 } }), 400, "time unit needed"),
        ("GET /v1/topics/t/partitions/x/messages", Value::Null, 400, "x"),
        (
            "GET /v1/topics/t/partitions/0/messages?ofset=1",
            Value::Null,
            400,
            "unknown field `ofset`",
        ),
        ("GET /v1/topics/t/partitions/0/messages?wait=1h", Value::Null, 400, "at most 5m"),
        ("POST /v1/topics/t/messages", json!({ "key": "k" }), 400, "needs value or value_base64"),
        ("POST /v1/topics/t/messages", json!({ "value_base64": "!" }), 400, "is not base64"),
        (
            "POST /v1/topics/t/messages",
            json!({ "value": "", "partition": 1 }),
            400,
            "no partition 1",
        ),
        (&deep_key, Value::Null, 400, "at most 255 bytes"),
        ("POST /v1/queues/q/lease", json!({ "max": 0 }), 400, "max must be from 1"),
        ("POST /v1/queues/q/ack", json!({ "receipts": ["?"] }), 400, "is not a receipt"),
        (
            "POST /v1/queues/q/ack",
            json!({ "receipts": ["1-ffffffffffffffff"] }),
            409,
            "lease has ended",
        ),
    ];
    for (request, body, status, cause) in cases {
        let answer = broker.http(request, body);
        assert!(answer.0 == status && answer.1["code"].is_string(), "{request}: {answer:?}");
        assert_has(text(&answer.1["error"]), cause);
    }
    assert_eq!(broker.get("/v1/topics/t")["messages"], 0);
}

#[test]
fn a_page_from_another_site_cannot_use_the_api() {
    let broker = Broker::with_topic(1);
    let status =
        |header| try_http(&broker.url, "POST /v1/topics/t/lines", &[header], b"x").unwrap().0;
    assert_eq!(status(("origin", "http://elsewhere.example")), 403);
    assert_eq!(status(("origin", "null")), 403);
    assert_eq!(status(("host", "elsewhere.example:7400")), 403);
    assert_eq!(broker.get("/v1/topics/t")["messages"], 0);
    assert_eq!([status(("origin", &broker.url)), status(("host", "localhost:7400"))], [200, 200]);
}
