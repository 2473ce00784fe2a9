//! Publishing files as people save them, and single messages.

use std::collections::BTreeMap;
use std::io::Write;

use serde_json::{Value, json};

use crate::harness::*;

fn values(broker: &Broker, topic: &str) -> Value {
    column(&broker.rows(&format!("fetch {topic}")), "value")
}

#[test]
fn a_file_gives_the_same_messages_however_it_was_saved() {
    let (a, b) = (r#"{"id":"é"}"#, r#"{"id":2}"#);
    let files = [
        format!("{a}\n{b}\n"),
        format!("{a}\n{b}"),
        format!("{a}\r\n{b}\r\n"),
        format!("{a}\r{b}\r"),
        format!("\u{feff}{a}\r\n{b}"),
        format!("\u{feff}{a}\n\u{feff}{b}\n"),
        format!("\n{a}\n\r\n \t\n{b}\n\n\n"),
    ];
    let broker = Broker::start();
    for (n, contents) in files.iter().enumerate() {
        broker.run(&format!("topic create t{n}"));
        broker.write("file", contents);
        assert_has(
            &broker.run(&format!("publish t{n} file --key-field id")),
            "published 2 messages",
        );
        let fetched = broker.rows(&format!("fetch t{n}"));
        assert_eq!(
            (column(&fetched, "value"), column(&fetched, "key")),
            (json!([a, b]), json!(["é", "2"]))
        );
    }
}

#[test]
fn utf_16_is_refused_by_name() {
    let broker = Broker::with_topic(1);
    broker.write(
        "file",
        "\u{feff}a\r\nb".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    assert_has(&broker.refusal("publish t file"), "line 1: the text is UTF-16LE; save it as UTF-8");
    assert_eq!(values(&broker, "t"), json!([]));
}

#[test]
fn a_line_without_its_key_is_named_along_with_how_many_were_published() {
    let cases = [
        (r#"{"other":3}"#, r#"it has no field "id""#),
        (r#"{"id":null}"#, r#"its field "id" is null"#),
        (r#"{"id":3"#, "it is not a JSON object"),
        ("[3]", "it is not a JSON object"),
    ];
    let broker = Broker::with_topic(1);
    for (bad, cause) in cases {
        broker.write("file", format!("{{\"id\":1}}\r\n\r\n{{\"id\":2}}\r\n{bad}\r\n{{\"id\":4}}"));
        let refusal = broker.refusal("publish t file --key-field id");
        assert_has(&refusal, &format!("line 4: {cause}"));
        assert_has(&refusal, "published 2 messages before that");
    }
    assert_eq!(broker.get("/v1/topics/t")["messages"], 8);
}

#[test]
fn line_numbers_and_counts_stay_right_across_the_parts_of_a_large_file() {
    let broker = Broker::with_topic(2);
    let line = |n: usize| format!("{{\"id\":{n},\"pad\":\"{}\"}}\r\n\r\n", "x".repeat(n % 5000));
    broker.write(
        "file",
        (0..9000)
            .map(line)
            .chain(["oops\r\n".into()])
            .chain((0..900).map(line))
            .collect::<String>(),
    );
    let refusal = broker.refusal("publish t file --key-field id");
    assert_has(&refusal, "line 18001: ");
    assert_has(&refusal, "published 9,000 messages");
    assert_eq!(broker.get("/v1/topics/t")["messages"], 9000);
}

#[test]
fn a_key_field_can_be_nested_dotted_or_escaped() {
    let broker = Broker::with_topic(1);
    let lines =
        [r#"{"a":{"x":1,"b":"nested"}}"#, r#"{"a.b":"dotted"}"#, r#"{"\u0061":{"b":"q\"\u00e9"}}"#];
    broker.feed("publish t --key-field a.b", lines.join("\n"));
    assert_eq!(column(&broker.rows("fetch t"), "key"), json!(["nested", "dotted", "q\"é"]));
}

#[test]
fn a_key_keeps_to_one_partition_and_keyless_messages_are_spread() {
    let broker = Broker::with_topic(4);
    broker.publish("t", 0..8);
    let topic = broker.get("/v1/topics/t");
    assert_eq!(column(topic["logs"].as_array().unwrap(), "end_offset"), json!([2, 2, 2, 2]));

    broker.publish_keyed("t", (0..100).map(|n| ((n % 20).to_string(), "v".into())));
    let mut homes = BTreeMap::new();
    for message in broker.rows("fetch t --offset 2") {
        let partition = number(&message["partition"]);
        assert_eq!(*homes.entry(message["key"].to_string()).or_insert(partition), partition);
    }
    assert!((0..4).all(|partition| homes.values().any(|&home| home == partition)));
}

#[test]
fn a_slow_pipe_is_published_as_it_comes() {
    let broker = Broker::with_topic(1);
    let mut publisher = broker.command("publish t").spawn().unwrap();
    let mut pipe = publisher.stdin.take().unwrap();
    pipe.write_all(b"one\ntw").unwrap();
    until("the first line is there", || (values(&broker, "t") == json!(["one"])).then_some(()));
    pipe.write_all(b"o").unwrap();
    drop(pipe);
    assert!(publisher.wait().unwrap().success());
    assert_eq!(values(&broker, "t"), json!(["one", "two"]));
}

#[test]
fn one_message_can_be_text_json_binary_or_a_tombstone() {
    let broker = Broker::with_topic(2);
    let publish = |mut message: Value| {
        message["partition"] = 1.into();
        broker.ok("POST /v1/topics/t/messages", message)
    };
    assert_eq!(publish(json!({ "value": "a\nb" })), json!({ "partition": 1, "offset": 0 }));
    publish(json!({ "value": { "id": 1 } }));
    publish(json!({ "value": null }));
    publish(json!({ "key_base64": "/w==", "value_base64": "AP8=" }));

    let fetched = broker.rows("fetch t --partition 1");
    assert_eq!(column(&fetched[..3], "value"), json!(["a\nb", r#"{"id":1}"#, null]));
    assert_eq!((fetched[3].get("value"), &fetched[3]["value_base64"]), (None, &json!("AP8=")));
    assert_eq!((fetched[3].get("key"), &fetched[3]["key_base64"]), (None, &json!("/w==")));
}

#[test]
fn the_largest_message_is_delivered_and_one_byte_more_is_refused() {
    let broker = Broker::with_topic(1);
    let largest = "x".repeat(16 << 20);
    broker.write("file", format!("{largest}\n{largest}x\nsmall\n"));
    let refusal = broker.refusal("publish t file");
    assert_has(
        &refusal,
        "line 2: the message is larger than the limit of 16.0 MiB; published 1 message",
    );
    let (status, _) =
        broker.http("POST /v1/topics/t/messages", json!({ "key": "k", "value": largest }));
    assert_eq!(status, 413);

    assert_has(&broker.run("handler deploy h validate-json --topic t --wait"), "0 acked, 1 dead");
    assert!(broker.rows("dead list h")[0]["value"] == largest);
    assert!(broker.run("fetch t --values") == largest + "\n");
}

#[test]
fn a_line_far_past_the_limit_is_refused_before_it_ends() {
    let broker = Broker::start_with("--max-message-bytes 1KiB");
    broker.run("topic create t");
    let mut publisher =
        broker.command("publish t").stderr(std::process::Stdio::piped()).spawn().unwrap();
    let mut pipe = publisher.stdin.take().unwrap();
    assert!((0..100_000).any(|_| pipe.write_all(&[b'x'; 4096]).is_err()));
    let refusal = String::from_utf8(publisher.wait_with_output().unwrap().stderr).unwrap();
    assert_has(&refusal, "line 1: the message is larger than the limit of 1.0 KiB");
}
