//! Batches and requests that lie. Each is refused in bounded memory, and nothing of it is stored.

use std::io::Write;

use bytes::BufMut;

use super::batch::*;
use super::wire::*;
use crate::harness::*;

#[test]
fn a_batch_that_is_not_what_it_says_is_refused_in_every_codec() {
    let (broker, mut wire) = Wire::with_topic(1);
    let good = words("a b c");
    let edited = |edit: fn(&mut Vec<u8>)| {
        let mut batch = good.clone();
        edit(&mut batch.records);
        batch
    };
    let with_header =
        |name: &str| Batch::of(&[Record { headers: vec![(name.into(), None)], ..record("a") }]);
    let mut not_text = with_header("?");
    not_text.records.iter_mut().filter(|byte| **byte == b'?').for_each(|byte| *byte = 0xff);
    let liars = [
        (Batch { count: 4, last_delta: 3, ..good.clone() }, "record 3 of the batch's 4 is missing"),
        (Batch { count: 2, last_delta: 1, ..good.clone() }, "more than the 2 records"),
        (Batch { count: i32::MAX, last_delta: i32::MAX - 1, ..good.clone() }, "is missing"),
        (Batch { count: 0, last_delta: -1, ..good.clone() }, "count is zero"),
        (Batch { count: -1, last_delta: -2, ..good.clone() }, "does not match"),
        (Batch { last_delta: 9, ..good.clone() }, "does not match"),
        (edited(|records| _ = records.pop()), "record 2"),
        // The first record's length, offset delta, value length and header count.
        (edited(|records| records[0] += 2), "record 0"),
        (edited(|records| records[3] = 2), "record 0"),
        (edited(|records| records[5] = 100), "record 0"),
        (edited(|records| records[7] = 100), "record 0"),
        (not_text, "record 0"),
        (with_header("verdict.amqp"), "is reserved"),
        (good.clone().from(7, 0, -1), "no sequence number"),
    ];
    for codec in CODECS {
        for (batch, cause) in &liars {
            let (code, message) =
                wire.try_produce("t", 0, batch.clone().compressed(codec).bytes()).unwrap_err();
            assert_eq!(code, Code::InvalidRecord, "{message}");
            assert_has(&message, cause);
        }
    }
    for attributes in [1, 2, 3, 4, 5, 1 << 3, 1 << 5, 1 << 15] {
        assert_eq!(wire.produce(Batch { attributes, ..good.clone() }), Err(Code::InvalidRecord));
    }
    assert_eq!(wire.produce(good), Ok(0));
    broker.deploy("");
    assert_eq!(broker.settled("h"), (3, 0));
}

#[test]
fn gzip_and_lz4_have_to_be_one_whole_frame_since_some_clients_read_no_other() {
    let (_broker, mut wire) = Wire::with_topic(1);
    let plain = words("a b");
    for codec in ["gzip", "lz4"] {
        let pack =
            |records: &[u8]| Batch { records: records.into(), ..plain.clone() }.compressed(codec);
        let (whole, (first, second)) = (pack(&plain.records), plain.records.split_at(8));
        let unended = whole.records[..whole.records.len() - 4].to_vec();
        for records in [
            [pack(first).records, pack(second).records].concat(),
            [&whole.records[..], b"?"].concat(),
            unended,
        ] {
            assert_eq!(
                wire.produce(Batch { records, ..whole.clone() }),
                Err(Code::InvalidRecord),
                "{codec}"
            );
        }
        assert!(wire.produce(whole).is_ok());
    }
}

#[test]
fn a_small_request_cannot_ask_for_a_huge_answer() {
    let (broker, mut wire) = Wire::with_topic(1000);
    let mut by_id = metadata_request("");
    let same = by_id.topics.take().unwrap().remove(0).with_topic_id(wire.topic_id("t"));
    by_id.topics =
        Some((0..500).map(|n| same.clone().with_name(Some(s(&n.to_string())))).collect());
    assert_eq!(wire.call(12, &by_id).topics.len(), 1);

    let headers = vec![(String::new(), None); 10_000];
    let empty = Batch::of(&vec![Record { value: None, headers, ..record("") }; 20]);
    wire.produce(empty.compressed("zstd")).unwrap();
    let page = broker.get("/v1/topics/t/partitions/0/messages?max_bytes=1024");
    assert_eq!(page["next_offset"], 1);
}

#[test]
fn a_batch_that_was_damaged_on_its_way_is_refused() {
    let (_broker, mut wire) = Wire::with_topic(1);
    let good = words("a b c").bytes();
    for at in (8..12).chain(16..good.len()) {
        let mut damaged = good.to_vec();
        damaged[at] ^= 0x40;
        let expected = if at == 16 { Code::InvalidRecord } else { Code::CorruptMessage };
        assert_eq!(wire.try_produce("t", 0, damaged.into()).unwrap_err().0, expected, "byte {at}");
    }
    for bytes in (0..good.len()).map(|len| good.slice(..len)).chain([good.repeat(2).into()]) {
        assert!(wire.try_produce("t", 0, bytes).is_err());
    }
    assert_eq!(wire.list_offset(LATEST).0, 0);
}

#[test]
fn no_changed_byte_makes_a_stored_batch_that_a_handler_cannot_read() {
    let (broker, mut wire) = Wire::with_topic(1);
    let (mut rng, mut stored) = (fastrand::Rng::with_seed(1), 0);
    let sample = Record {
        key: Some("k".into()),
        headers: vec![("h".into(), Some("v".into()))],
        ..record("value")
    };
    let good = Batch::of(&[sample.clone(), sample.clone(), sample]);
    for codec in CODECS.repeat(150) {
        let mut batch = good.clone().compressed(codec);
        let at = rng.usize(..batch.records.len());
        batch.records[at] = rng.u8(..);
        stored += 3 * u64::from(wire.produce(batch).is_ok());
    }
    assert!((100..2000).contains(&stored), "{stored}");
    broker.run("handler deploy h ack-all --topic t");
    assert_eq!(broker.settled("h"), (stored, 0));
    assert_eq!(broker.rows("fetch t").len() as u64, stored);
}

#[test]
fn a_batch_that_inflates_past_the_limit_is_refused_in_bounded_memory() {
    let broker = Broker::start_with("--max-message-bytes 1MiB");
    broker.run("topic create t");
    let (mut wire, mebibyte) =
        (Wire::connect(&broker), Batch { records: vec![0; 1 << 20], ..words("a") });
    let before = broker.peak_resident_mib();
    let mut bombs = ["gzip", "snappy", "framed snappy", "lz4"]
        .map(|codec| Batch { records: vec![0; 30 << 20], ..words("a") }.compressed(codec))
        .to_vec();
    let frame = mebibyte.compressed("zstd");
    bombs.push(Batch { records: frame.records.repeat(20_000), ..frame });
    // Snappy says its length first, and this one says 4 GiB.
    bombs.push(Batch { attributes: 2, records: vec![0xff, 0xff, 0xff, 0xff, 0x0f], ..words("a") });
    for bomb in bombs {
        let (code, message) = wire.try_produce("t", 0, bomb.bytes()).unwrap_err();
        assert_eq!(
            (code, &*message),
            (Code::MessageTooLarge, "the batch inflates to more than 2097152 bytes")
        );
    }
    assert!(broker.peak_resident_mib() < before + 30);
    assert_eq!(wire.list_offset(LATEST).0, 0);
}

#[test]
fn a_message_past_the_brokers_limit_or_a_batch_past_its_topics_is_too_large() {
    let broker = Broker::start_with("--max-message-bytes 1000");
    broker.run("topic create t");
    let mut wire = Wire::connect(&broker);
    let of_len = |len| words(&"x".repeat(len));
    assert_eq!(wire.produce(of_len(1001).compressed("zstd")), Err(Code::MessageTooLarge));
    assert_eq!(wire.produce(of_len(1000)), Ok(0));
    wire.configure(2, "t", "max.message.bytes", Some("500")).unwrap();
    assert_eq!(wire.produce(of_len(1000)), Err(Code::MessageTooLarge));
    assert_eq!(wire.produce(of_len(1000).compressed("zstd")), Ok(1));
}

#[test]
fn a_request_with_a_huge_length_or_count_ends_only_its_own_connection() {
    let (broker, mut bystander) = Wire::with_topic(1);
    let before = broker.peak_resident_mib();
    for start in [
        &b"\x7f\xff\xff\xff"[..],
        b"\xff\xff\xff\xff",
        b"GET / HTTP/1.1\r\n\r\n",
        b"\0\0\0\0",
        b"\0\0\0\x02\0\x03",
    ] {
        let mut wire = Wire::connect(&broker);
        wire.socket.write_all(start).unwrap();
        assert!(wire.is_closed(), "{start:?}");
    }
    // Metadata for two billion topics with none sent, and for four million with empty names.
    for (count, sent) in [(i32::MAX, 0), (4_000_000, 8_000_000)] {
        let (mut wire, mut body) = (Wire::connect(&broker), Vec::new());
        body.put_i32(count);
        body.put_bytes(0, sent);
        wire.send_bytes(3, 1, 1, &body);
        assert!(wire.is_closed());
    }
    // A length within the limit costs nothing until its bytes come.
    let mut idle = Wire::connect(&broker);
    idle.socket.write_all(&(99_u32 << 20).to_be_bytes()).unwrap();

    assert_eq!(bystander.produce(words("a")), Ok(0));
    assert!(broker.peak_resident_mib() < before + 30);
    assert_has(&broker.log(), "a request of 2147483647 bytes is past the limit");
}
