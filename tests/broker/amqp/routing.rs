//! Exchanges and bindings.

use lapin::Confirmation;
use serde_json::json;

use super::client::*;
use super::wire::*;
use crate::harness::*;

/// Whether a mandatory message was routed to some queue.
fn routed(confirm: Confirmation) -> bool {
    assert!(confirm.is_ack());
    confirm.take_message().is_none()
}

#[test]
fn direct_fanout_and_topic_exchanges_route_by_key() {
    let (_broker, client) = with_queue(NONE, "");
    for (kind, pattern, matching, others) in [
        ("direct", "a.b", &["a.b"][..], &["a", "a.b.c", "A.B", ""][..]),
        ("direct", "*", &["*"], &["a"]),
        ("direct", "", &[""], &["a"]),
        ("fanout", "a", &["a", "b", ""], &[]),
        ("topic", "a.b", &["a.b"], &["a", "a.b.c", "a.bc"]),
        ("topic", "*", &["a"], &["", "a.b"]),
        ("topic", "#", &["", "a", "a.b.c"], &[]),
        ("topic", "", &[""], &["a"]),
        ("topic", "a.*", &["a.b", "a."], &["a", "a.b.c"]),
        ("topic", "a.#", &["a", "a.b", "a.b.c"], &["b.a", "ab"]),
        ("topic", "a.*.c", &["a.b.c", "a..c"], &["a.c", "a.b.b.c"]),
        ("topic", "a.#.c", &["a.c", "a.b.c", "a.c.b.c"], &["a.c.b"]),
        ("topic", "#.*.#", &["a", "a.b.c"], &[""]),
        ("topic", "a*", &["a*"], &["ab", "a"]),
    ] {
        client.exchange("ex", kind, "", NONE).unwrap();
        client.bind("q", "ex", pattern, NONE).unwrap();
        for key in matching.iter().chain(others) {
            let found = routed(client.publish("ex", key, "x"));
            assert_eq!(found, matching.contains(key), "{kind} {pattern:?} and {key:?}");
        }
        assert_eq!(client.purge("q").unwrap() as usize, matching.len(), "{kind} {pattern:?}");
        client.delete_exchange("ex", "").unwrap();
    }
}

#[test]
fn a_headers_exchange_matches_all_or_any_and_skips_x_headers_unless_told() {
    let (_broker, client) = with_queue(NONE, "");
    client.exchange("ex", "headers", "", NONE).unwrap();
    let messages = [
        ("all", json!({ "a": 1, "b": "two", "x-c": true, "extra": 0 })),
        ("ab", json!({ "a": 1, "b": "two" })),
        ("a", json!({ "a": 1, "b": "other" })),
        ("c", json!({ "x-c": true })),
        ("text", json!({ "a": "1" })),
        ("none", NONE),
    ];
    let wanted = |mode| json!({ "x-match": mode, "a": 1, "b": "two", "x-c": true });
    for (binding, expected) in [
        (json!({ "a": 1, "b": "two" }), "all ab"),
        (wanted("all"), "all ab"),
        (wanted("any"), "all ab a"),
        (wanted("all-with-x"), "all"),
        (wanted("any-with-x"), "all ab a c"),
        (json!({ "x-match": "all" }), "all ab a c text none"),
        (json!({ "x-match": "any" }), ""),
    ] {
        client.bind("q", "ex", "", binding.clone()).unwrap();
        for (body, fields) in &messages {
            client.publish_with("ex", "ignored", body, with_headers(fields.clone()));
        }
        assert_eq!(client.drain("q"), expected, "{binding}");
        client.unbind("q", "ex", "", binding).unwrap();
    }
    assert_eq!(code(client.bind("q", "ex", "", wanted("most"))), 406);
}

#[test]
fn the_amq_exchanges_are_there_from_the_start() {
    let (_broker, client) = with_queue(NONE, "");
    for name in ["direct", "fanout", "topic", "headers", "match"] {
        let (exchange, kind) = (format!("amq.{name}"), name.replace("match", "headers"));
        client.exchange(&exchange, &kind, "passive", NONE).unwrap();
        client.exchange(&exchange, &kind, "durable", NONE).unwrap();
        client.bind("q", &exchange, "q", NONE).unwrap();
        client.publish(&exchange, "q", name);
    }
    assert_eq!(client.drain("q"), "direct fanout topic headers match");
}

#[test]
fn each_queue_gets_one_copy_of_its_own_however_many_bindings_match() {
    let (_broker, client) = with_queue(NONE, "");
    client.queue("q2", NONE);
    client.exchange("ex", "topic", "", NONE).unwrap();
    for (queue, pattern) in [("q", "a.*"), ("q", "a.*"), ("q", "*.b"), ("q2", "#")] {
        client.bind(queue, "ex", pattern, NONE).unwrap();
    }
    client.publish("ex", "a.b", "first");
    client.unbind("q", "ex", "a.*", NONE).unwrap();
    client.publish("ex", "a.c", "second");
    assert_eq!([client.drain("q"), client.drain("q2")], ["first", "first second"]);
}

#[test]
fn cc_and_bcc_headers_add_routing_keys_and_bcc_is_hidden() {
    let (_broker, client) = with_queue(NONE, "");
    client.queue("q2", NONE);
    client.queue("q3", NONE);
    client.publish_with("", "q", "x", with_headers(json!({ "CC": ["q2"], "BCC": ["q3"] })));
    for queue in ["q", "q2", "q3"] {
        assert_eq!(headers(&client.get(queue)), json!({ "CC": ["q2"] }));
    }
}

#[test]
fn exchanges_bind_to_exchanges_even_in_a_cycle() {
    let (_broker, client) = with_queue(NONE, "");
    client.exchange("ex", "topic", "", NONE).unwrap();
    client.exchange("ex2", "fanout", "internal", NONE).unwrap();
    client.bind("q", "ex2", "", NONE).unwrap();
    client.bind_exchange("ex2", "ex", "a.#").unwrap();
    client.bind_exchange("ex", "ex2", "").unwrap();
    assert!(routed(client.publish("ex", "a.b", "through")));
    assert!(!routed(client.publish("ex", "b", "unmatched")));
    assert_eq!(client.get("q").exchange.as_str(), "ex");

    let (to, from, options) = ("ex2".into(), "ex".into(), Default::default());
    wait(client.channel.exchange_unbind(to, from, "a.#".into(), options, table(NONE))).unwrap();
    assert!(!routed(client.publish("ex", "a.b", "unbound")));
    assert_eq!(client.drain("q"), "");
}

#[test]
fn an_internal_exchange_refuses_publishers() {
    let (broker, client) = with_queue(NONE, "");
    client.exchange("ex", "fanout", "internal", NONE).unwrap();
    let mut wire = Wire::open(&broker);
    wire.send(&message("ex", "", "x"));
    assert_eq!(wire.closed(), Closed::Channel(403));
}

#[test]
fn an_alternate_exchange_takes_what_no_binding_matches() {
    let (_broker, client) = with_queue(NONE, "");
    client.queue("q2", NONE);
    client.exchange("ex", "direct", "", json!({ "alternate-exchange": "ex2" })).unwrap();
    client.bind("q", "ex", "known", NONE).unwrap();
    assert!(!routed(client.publish("ex", "other", "too-early")));

    client.exchange("ex2", "direct", "", json!({ "alternate-exchange": "ex" })).unwrap();
    for key in ["known", "other"] {
        client.bind("q2", "ex2", key, NONE).unwrap();
        assert!(routed(client.publish("ex", key, key)));
    }
    assert!(!routed(client.publish("ex", "neither", "circling")));
    assert_eq!([client.drain("q"), client.drain("q2")], ["known", "other"]);
}

#[test]
fn bindings_go_with_their_queue_and_an_auto_delete_exchange_with_its_last_binding() {
    let (_broker, client) = with_queue(NONE, "");
    let probe = || code(client.sibling().exchange("ex", "direct", "passive", NONE));
    client.exchange("ex", "direct", "auto-delete", NONE).unwrap();
    client.fanout("ex2", &["q"]);
    client.bind("q", "ex", "a", NONE).unwrap();
    client.bind("q", "ex", "b", NONE).unwrap();
    client.unbind("q", "ex", "a", NONE).unwrap();
    assert_eq!(probe(), 200);
    client.delete("q", "").unwrap();
    until("the exchange has gone", || (probe() == 404).then_some(()));
    client.queue("q", NONE);
    assert!(!routed(client.publish("ex2", "", "x")));
}

#[test]
fn declaring_an_exchange_gets_rabbitmqs_reply_codes() {
    let (_broker, client) = with_queue(NONE, "");
    client.exchange("ex", "direct", "durable", NONE).unwrap();
    for (name, kind, flags, arguments, expected) in [
        ("ex", "direct", "durable", NONE, 200),
        ("ex", "direct", "durable", json!({ "unheard-of": 1 }), 200),
        ("ex", "fanout", "passive", NONE, 200),
        ("ex", "fanout", "durable", NONE, 406),
        ("ex", "direct", "", NONE, 406),
        ("ex", "direct", "durable auto-delete", NONE, 406),
        ("ex", "direct", "durable internal", NONE, 406),
        ("ex", "direct", "durable", json!({ "alternate-exchange": "ex2" }), 406),
        ("missing", "direct", "passive", NONE, 404),
        ("amq.mine", "direct", "", NONE, 403),
        ("", "direct", "durable", NONE, 403),
    ] {
        let answer = code(client.sibling().exchange(name, kind, flags, arguments.clone()));
        assert_eq!(answer, expected, "{name:?} {kind} {flags} {arguments}");
    }
    let (code, reason) = refusal(client.exchange("ex2", "x-delayed-message", "", NONE));
    assert_eq!(code, 406);
    assert_has(&reason, "x-delayed-message");
}

#[test]
fn binding_and_deleting_get_rabbitmqs_reply_codes() {
    let (_broker, client) = with_queue(NONE, "");
    client.fanout("ex", &["q"]);
    let on = || client.sibling();
    assert_eq!(code(on().bind("missing", "ex", "", NONE)), 404);
    assert_eq!(code(on().bind("q", "missing", "", NONE)), 404);
    assert_eq!(code(on().bind("q", "", "key", NONE)), 403);
    assert_eq!(code(on().unbind("q", "", "q", NONE)), 403);
    assert_eq!(code(on().unbind("q", "ex", "never-bound", NONE)), 200);
    assert_eq!(code(on().unbind("missing", "missing", "", NONE)), 200);
    assert_eq!(code(on().bind_exchange("missing", "ex", "")), 404);
    assert_eq!(code(on().bind_exchange("ex", "missing", "")), 404);
    assert_eq!(code(on().bind_exchange("", "ex", "")), 403);
    assert_eq!(code(on().delete_exchange("", "")), 403);
    assert_eq!(code(on().delete_exchange("amq.direct", "")), 403);
    assert_eq!(code(on().delete_exchange("missing", "")), 200);
    assert_eq!(code(on().delete_exchange("ex", "if-unused")), 406);
    assert_eq!(code(on().delete_exchange("ex", "")), 200);
    assert_eq!(code(on().exchange("ex", "fanout", "passive", NONE)), 404);
}
