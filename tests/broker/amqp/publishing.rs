//! What a publisher is promised: its message intact, confirms, returns, transactions and replies.

use lapin::types::{AMQPValue, DecimalValue};
use lapin::{BasicProperties, Confirmation};
use serde_json::json;

use super::client::*;
use super::wire::*;

const REPLY_TO: &str = "amq.rabbitmq.reply-to";

#[test]
fn every_property_and_typed_header_arrives_as_it_was_sent() {
    let values = [
        AMQPValue::Boolean(true),
        AMQPValue::ShortShortInt(-8),
        AMQPValue::ShortShortUInt(200),
        AMQPValue::ShortInt(-300),
        AMQPValue::ShortUInt(60_000),
        AMQPValue::LongInt(-70_000),
        AMQPValue::LongUInt(u32::MAX),
        AMQPValue::LongLongInt(i64::MIN),
        AMQPValue::Float(1.5),
        AMQPValue::Double(-0.1),
        AMQPValue::DecimalValue(DecimalValue { scale: 2, value: 1999 }),
        AMQPValue::LongString("é".into()),
        AMQPValue::LongString(vec![0xFF, 0].into()),
        AMQPValue::Timestamp(1_700_000_000),
        AMQPValue::FieldTable(table(json!({ "inner": 1 }))),
        AMQPValue::ByteArray(vec![0, 1, 0xCE].into()),
        AMQPValue::Void,
    ];
    let mut fields = table(json!({ "x-key": "k" }));
    fields.insert("all".into(), AMQPValue::FieldArray(values.to_vec().into()));
    for (n, value) in values.into_iter().enumerate() {
        fields.insert(n.to_string().into(), value);
    }
    let full = persistent()
        .with_content_type("text/plain".into())
        .with_content_encoding("identity".into())
        .with_headers(fields)
        .with_priority(3)
        .with_correlation_id("correlation".into())
        .with_reply_to("replies".into())
        .with_expiration("3600000".into())
        .with_message_id("id".into())
        .with_timestamp(1_700_000_001)
        .with_type("order".into())
        .with_user_id("guest".into())
        .with_app_id("shop".into());

    let (_broker, client) = with_queue(NONE, "");
    client.fanout("ex", &["q"]);
    for (body, properties) in [(&b"\0\xFF\xCE"[..], full), (b"", BasicProperties::default())] {
        client.publish_with("ex", "the.key", body, properties.clone());
        let message = client.get("q");
        assert_eq!((message.exchange.as_str(), message.routing_key.as_str()), ("ex", "the.key"));
        assert_eq!((&message.data[..], message.properties), (body, properties));
    }
}

#[test]
fn an_unroutable_message_is_confirmed_and_comes_back_first_only_if_mandatory() {
    let (broker, client) = with_queue(NONE, "");
    client.fanout("ex", &[]);
    for exchange in ["", "ex"] {
        let sent = with_headers(json!({ "n": 1 }));
        let confirm = client.publish_with(exchange, "missing", "lost", sent.clone());
        let Confirmation::Ack(Some(returned)) = confirm else { panic!("{confirm:?}") };
        assert_eq!((returned.reply_code, returned.reply_text.as_str()), (312, "NO_ROUTE"));
        let message = returned.delivery;
        assert_eq!(message.exchange.as_str(), exchange);
        assert_eq!(message.routing_key.as_str(), "missing");
        assert_eq!((label(&message), message.properties), ("lost".into(), sent));
    }
    let mut wire = Wire::open(&broker);
    wire.call(&method(1, CONFIRM, &[&[0]]), CONFIRM_OK);
    wire.call(&message("ex", "missing", "lost"), ACK);
}

#[test]
fn each_publish_gets_one_confirm_and_a_multiple_ack_never_covers_a_refused_one() {
    let full = json!({ "x-max-length": 1, "x-overflow": "reject-publish" });
    let (broker, client) = with_queue(full, "full");
    client.queue("q2", NONE);
    let mut wire = Wire::open(&broker);
    wire.call(&method(1, CONFIRM, &[&[0]]), CONFIRM_OK);
    let cases = [("q2", ACK), ("q", NACK), ("q2", ACK)].repeat(50);
    wire.send(&cases.iter().flat_map(|(queue, _)| message("", queue, "x")).collect::<Vec<_>>());

    let mut answers = vec![None; cases.len()];
    while answers.contains(&None) {
        let (answer, fields) = wire.next_method().unwrap();
        let tag = u64::from_be_bytes(fields[..8].try_into().unwrap()) as usize;
        assert_eq!(answers[tag - 1], None, "tag {tag} was confirmed twice");
        let first = if fields[8] & 1 == 1 { 0 } else { tag - 1 };
        for slot in &mut answers[first..tag] {
            slot.get_or_insert(answer);
        }
    }
    assert_eq!(answers, cases.iter().map(|(_, answer)| Some(*answer)).collect::<Vec<_>>());
    wire.expect_silence();
    assert_eq!([client.ready("q"), client.ready("q2")], [1, 100]);
}

#[test]
fn a_transaction_publishes_on_commit_and_not_after_a_rollback_or_a_close() {
    let (_broker, client) = with_queue(NONE, "");
    let tx = client.sibling();
    let send = |body| drop(tx.send("", "q", body, persistent()));
    wait(tx.channel.tx_select()).unwrap();
    send("undone");
    wait(tx.channel.tx_rollback()).unwrap();
    send("a");
    send("b");
    assert_eq!(tx.ready("q"), 0);
    wait(tx.channel.tx_commit()).unwrap();
    assert_eq!(client.drain("q"), "a b");
    send("abandoned");
    tx.close();
    client.fill("q", "c");
    assert_eq!(client.drain("q"), "c");
}

#[test]
fn a_transaction_settles_on_commit_and_a_rollback_leaves_messages_unacked() {
    let (_broker, client) = with_queue(NONE, "a b c d");
    let tx = client.sibling();
    wait(tx.channel.tx_select()).unwrap();
    assert_eq!(labels(&[(); 4].map(|()| tx.get("q"))), "a b c d");
    tx.settle(2, "ack multiple");
    wait(tx.channel.tx_rollback()).unwrap();
    tx.settle(2, "ack");
    tx.settle(3, "reject requeue");
    assert_eq!(tx.ready("q"), 0);
    wait(tx.channel.tx_commit()).unwrap();
    client.await_ready("q", 1);
    tx.settle(4, "ack");
    tx.close();
    client.await_ready("q", 3);
    assert_eq!(client.drain("q"), "a* c* d*");
}

#[test]
fn transactions_must_be_selected_and_do_not_mix_with_confirms() {
    let (_broker, client) = with_queue(NONE, "");
    assert_eq!(code(wait(client.sibling().channel.tx_commit())), 406);
    assert_eq!(code(wait(client.sibling().channel.tx_rollback())), 406);
    let confirming = client.sibling();
    confirming.select_confirms();
    assert_eq!(code(wait(confirming.channel.tx_select())), 406);
    wait(client.channel.tx_select()).unwrap();
    assert_eq!(code(wait(client.channel.confirm_select(Default::default()))), 406);
}

#[test]
fn a_direct_reply_reaches_the_channel_that_asked() {
    let (broker, server) = with_queue(NONE, "");
    let callers = [(); 2].map(|()| Client::connect(&broker));
    let mut feeds = callers.each_ref().map(|c| c.subscribe(REPLY_TO, "", "no-ack", NONE).unwrap());
    for (caller, body) in callers.iter().zip(["first", "second"]) {
        caller.publish_with("", "q", body, persistent().with_reply_to(REPLY_TO.into()));
        let request = server.get("q");
        let address = request.properties.reply_to().clone().unwrap().to_string();
        assert!(address.starts_with(&format!("{REPLY_TO}.")), "{address}");
        assert_eq!(server.probe(&address), 200);
        assert!(server.publish("", &address, &label(&request)).is_ack());
    }
    feeds[0].expect_only("first");
    feeds[1].expect_only("second");
}

#[test]
fn direct_replies_need_exactly_one_consumer_with_automatic_acks() {
    let (broker, client) = with_queue(NONE, "");
    assert_eq!(code(client.sibling().subscribe(REPLY_TO, "", "", NONE)), 406);
    let _first = client.subscribe(REPLY_TO, "", "no-ack", NONE).unwrap();
    assert_eq!(code(client.subscribe(REPLY_TO, "", "no-ack", NONE)), 406);

    let mut wire = Wire::open(&broker);
    wire.send(&[publish("", "q"), header(0, &[&[2, 0][..], &short(REPLY_TO)].concat())].concat());
    assert_eq!(wire.closed(), Closed::Channel(406));
}

#[test]
fn racing_publishers_fill_a_queue_that_refuses_overflow_exactly() {
    for (limit, value) in [("x-max-length", 150), ("x-max-length-bytes", 600)] {
        let (broker, client) =
            with_queue(json!({ limit: value, "x-overflow": "reject-publish" }), "");
        let publishers: Vec<_> = (0..8).map(|_| Client::connect(&broker)).collect();
        let publish = |publisher: &Client| {
            (0..19).filter(|_| publisher.publish("", "q", "four").is_ack()).count()
        };
        let accepted: usize = std::thread::scope(|scope| {
            let racers: Vec<_> = publishers.iter().map(|p| scope.spawn(|| publish(p))).collect();
            racers.into_iter().map(|racer| racer.join().unwrap()).sum()
        });
        assert_eq!((accepted, client.ready("q")), (150, 150), "{limit}");
    }
}
