//! Vhosts, policies, importing definitions, and the commands for topology.

use lapin::Confirmation;
use serde_json::{Value, json};

use super::client::*;
use crate::harness::*;

#[test]
fn a_vhost_is_a_namespace_of_its_own_and_takes_everything_with_it() {
    let mut broker = Broker::start();
    assert!(enter(&broker, "guest:guest", "a%2Fb").is_err());
    assert_has(&broker.refusal("--vhost a/b queue list"), r#"there is no vhost named "a/b""#);
    broker.run("vhost create a/b");
    for (vhost, word) in [("%2f", "default"), ("a%2Fb", "other")] {
        let client = Client::in_vhost(&broker, vhost);
        client.queue("q", json!({}));
        client.bind("q", "amq.direct", "k", json!({})).unwrap();
        assert_eq!(client.publish("amq.direct", "k", word), Confirmation::Ack(None));
    }
    broker.crash_and_restart();
    assert_eq!(column(&broker.rows("--vhost a/b fetch q"), "value"), json!(["other"]));
    assert_has(&broker.run("--vhost a/b handler deploy h ack-all --queue q --wait"), "1 acked");
    assert!(broker.rows("handler list").is_empty());

    let mut feed = Client::in_vhost(&broker, "a%2Fb").consume("q");
    broker.run("vhost delete a/b");
    feed.expect_cancel();
    broker.run("vhost create a/b");
    assert!(broker.rows("--vhost a/b topic list").is_empty());
    assert_eq!(Client::connect(&broker).drain("q"), "default*");
    assert_has(&broker.refusal("vhost delete /"), "cannot be deleted");
}

#[test]
fn a_policy_reaches_existing_queues_and_the_lower_limit_holds() {
    let (broker, client) = with_queue(json!({ "x-max-length": 4 }), "a b c d");
    client.queue("overflow", json!({}));
    let to_overflow = r#""dead-letter-exchange":"","dead-letter-routing-key":"overflow""#;
    broker.run(&format!(r#"policy set short ^(?!overflow) {{"max-length":2,{to_overflow}}}"#));
    client.await_ready("overflow", 2);
    assert_eq!(headers(&client.get("overflow"))["x-first-death-reason"], "maxlen");

    broker.run(r#"policy set long ^q$ {"max-length":9} --priority 1"#);
    broker.run(r#"policy set elsewhere . {"max-length":0} --priority 2 --apply-to quorum_queues"#);
    assert_eq!(broker.get("/v1/queues/q")["applied_policy"], "long");
    client.fill("q", "e f g");
    assert_eq!(client.drain("q"), "d e f g");

    broker.run("policy delete long");
    assert_eq!(broker.get("/v1/queues/q")["applied_policy"], "short");
    assert_eq!(column(&broker.rows("policy list"), "name"), json!(["elsewhere", "short"]));
}

#[test]
fn a_policy_gives_a_ttl_and_an_alternate_exchange() {
    let (broker, client) = with_queue(json!({}), "");
    client.fanout("rest", &["q"]);
    broker.run(r#"policy set catch ^amq\.direct$ {"alternate-exchange":"rest"}"#);
    assert_eq!(client.publish("amq.direct", "unbound", "a"), Confirmation::Ack(None));
    assert_eq!(client.ready("q"), 1);
    broker.run(r#"policy set brief ^q$ {"message-ttl":50}"#);
    broker.await_count("q", "dropped", 1);
}

#[test]
fn exchanges_and_bindings_are_made_listed_and_removed_by_command() {
    let (broker, client) = with_queue(json!({}), "");
    broker.run("exchange create front --type topic");
    broker.run("exchange create back --type headers --internal");
    broker.run("binding create front --exchange back --key order.#");
    broker.run("binding create back --queue q --arg size=3 --arg colour=red");
    for (body, size) in [("fits", 3), ("misses", 4)] {
        let properties = with_headers(json!({ "size": size, "colour": "red" }));
        client.publish_with("front", "order.new", body, properties);
    }
    assert_eq!(client.drain("q"), "fits");
    assert_has(&broker.run("binding list"), r#"{"size":3,"colour":"red"}"#);

    assert_has(&broker.refusal("binding delete back --queue q"), "there is no such binding");
    broker.run("binding delete back --queue q --arg colour=red --arg size=3");
    broker.run("exchange delete back");
    assert!(broker.rows("binding list").is_empty());
    assert_eq!(broker.rows("exchange list").len(), 6);
}

#[test]
fn bad_topology_is_refused_by_its_cause() {
    let (broker, _client) = with_queue(json!({}), "");
    for (command, cause) in [
        ("exchange create x --type x-delayed-message", "unknown exchange type 'x-delayed-message'"),
        ("exchange create amq.mine", "its name is reserved"),
        ("exchange create amq.topic --type fanout", "inequivalent arg 'type'"),
        ("exchange delete nope", r#"there is no exchange named "nope""#),
        ("binding create amq.direct --queue nope", r#"there is no queue named "nope""#),
        (r"policy set p (a\g<1>?) {}", "calls its own groups"),
        ("policy set p ( {}", "the pattern \"(\" is not valid"),
        (r#"policy set p . {"ha-mode":"all"}"#, "'ha-mode' is not supported"),
        (r#"policy set p . {"max-length":"ten"}"#, "invalid arg 'max-length'"),
        ("policy set p . max-length=1", "the definition is not a JSON object"),
        ("policy set p . {} --apply-to streams", "apply-to"),
        ("policy delete nope", r#"there is no policy named "nope""#),
    ] {
        assert_has(&broker.refusal(command), cause);
    }
    assert!(broker.rows("policy list").is_empty());
}

fn definitions() -> Value {
    let queue = |name, kind| json!({ "vhost": "shop", "name": name, "type": kind, "durable": true, "arguments": {} });
    let exchange =
        |name, kind| json!({ "vhost": "shop", "name": name, "type": kind, "durable": true });
    let binding = |source, to| json!({ "vhost": "shop", "source": source, "destination": to, "destination_type": "queue", "routing_key": "#" });
    json!({
        "rabbit_version": "4.2.5",
        "users": [{ "name": "app", "password_hash": "not-to-be-shown" }],
        "parameters": [],
        "vhosts": [{ "name": "/" }, { "name": "shop", "metadata": { "default_queue_type": "quorum" } }],
        "bindings": [binding("events", "orders"), binding("dlx", "failed"), binding("later", "orders")],
        "queues": [queue("orders", "quorum"), queue("failed", "classic"), queue("history", "stream")],
        "exchanges": [exchange("events", "topic"), exchange("dlx", "fanout"), exchange("later", "x-delayed-message")],
        "policies": [{
            "vhost": "shop", "name": "dlx", "pattern": "^orders$", "apply-to": "queues", "priority": 0,
            "definition": { "dead-letter-exchange": "dlx", "federation-upstream-set": "all" },
        }],
    })
}

#[test]
fn an_import_loads_topology_and_policies_lists_what_it_skips_and_can_be_repeated() {
    let broker = Broker::start();
    let saved_on_windows = format!("\u{feff}{:#}", definitions()).replace('\n', "\r\n");
    broker.write("definitions.json", saved_on_windows);
    for _ in 0..2 {
        let report = broker.run("import definitions.json");
        assert_has(&report, "vhosts 2, policies 1, exchanges 2, queues 2, bindings 2");
        let skipped = [
            "federation-upstream-set",
            "x-delayed-message",
            "history",
            r#"to "later""#,
            "users (1)",
        ];
        skipped.iter().for_each(|what| assert_has(&report, what));
        assert!(report.lines().count() == 2 + skipped.len() && !report.contains("not-to-be-shown"));
    }

    let client = Client::in_vhost(&broker, "shop");
    client.queue("orders", NONE);
    client.publish("events", "order.new", "a");
    client.settle(client.get("orders").delivery_tag, "reject");
    assert_eq!(label(&client.get("failed")), "a");
}

#[test]
fn a_default_queue_type_goes_to_the_queues_that_can_have_it() {
    let broker = Broker::start();
    broker.run("vhost create / --default-queue-type quorum");
    assert_eq!(broker.rows("vhost list")[0]["default_queue_type"], "quorum");
    let client = Client::connect(&broker);
    let declare_as = |queue, flags, kind| {
        code(client.sibling().declare(queue, flags, json!({ "x-queue-type": kind })))
    };
    client.queue("plain", NONE);
    broker.run("queue create made");
    client.declare("brief", "durable auto-delete", NONE).unwrap();
    assert_eq!(declare_as("plain", "durable", "quorum"), 200);
    assert_eq!(declare_as("plain", "durable", "classic"), 406);
    assert_eq!(declare_as("made", "durable", "quorum"), 200);
    assert_eq!(declare_as("brief", "durable auto-delete", "classic"), 200);
    assert_eq!(declare_as("chosen", "durable", "classic"), 200);
    assert_eq!(declare_as("chosen", "durable", "quorum"), 406);
}

#[test]
fn an_imported_policy_reaches_only_the_queues_that_it_reached_in_rabbitmq() {
    let broker = Broker::start();
    let policy = |name, priority, definition| json!({ "name": name, "pattern": ".", "apply-to": "all", "priority": priority, "definition": definition });
    let definitions = json!({
        "queues": [
            { "name": "classic", "durable": true },
            { "name": "quorum", "durable": true, "type": "quorum" },
        ],
        "policies": [
            policy("streams", 2, json!({ "max-age": "7D", "max-length-bytes": 10 })),
            policy("limit", 1, json!({ "delivery-limit": 3 })),
            policy("rest", 0, json!({ "message-ttl": 60000.0 })),
        ],
    });
    broker.write("definitions.json", definitions.to_string());
    assert_has(&broker.run("import definitions.json"), "it applies to no queue");
    assert_eq!(column(&broker.rows("queue list"), "applied_policy"), json!(["rest", "limit"]));
}

#[test]
fn an_export_of_one_vhost_goes_into_the_vhost_that_is_named_and_other_files_are_refused() {
    let broker = Broker::start();
    broker.run("vhost create shop");
    broker.write("one.json", r#"{"queues":[{"name":"q","durable":true,"auto_delete":false}]}"#);
    broker.run("--vhost shop import one.json");
    assert_eq!(column(&broker.rows("vhost list"), "queues"), json!([0, 1]));

    for (text, cause) in [
        ("{\"queues\":[", "EOF"),
        ("{\"name\":1}", "has no vhosts"),
        ("{\"queues\":1}", "not a list"),
    ] {
        broker.write("bad.json", text);
        assert_has(&broker.refusal("import bad.json"), cause);
    }
}

#[test]
fn a_full_queue_that_refuses_publishes_refuses_them_over_http_too() {
    let (broker, client) =
        with_queue(json!({ "x-max-length": 1, "x-overflow": "reject-publish" }), "a");
    let publish = || broker.http("POST /v1/topics/q/messages", json!({ "value": "b" }));
    assert_eq!(publish().1["code"], "queue_full");
    assert_eq!(client.drain("q"), "a");
    assert_eq!(publish().0, 200);
}

#[test]
fn a_burst_that_a_waiting_consumer_has_room_for_does_not_overflow_a_short_queue() {
    for overflow in ["drop-head", "reject-publish"] {
        let (broker, client) = with_queue(json!({ "x-max-length": 2, "x-overflow": overflow }), "");
        let mut feed = client.consume("q");
        client.fill("q", "first");
        feed.expect("first");
        broker.publish("q", 0..50);
        feed.expect(&(0..50).map(|n| n.to_string()).collect::<Vec<_>>().join(" "));
    }
}
