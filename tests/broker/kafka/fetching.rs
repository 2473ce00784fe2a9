//! Fetch and ListOffsets: limits, long polls, the ends of a log, and times.

use std::time::{Duration, Instant};

use super::batch::*;
use super::wire::*;
use crate::harness::*;

const MAX_TIMESTAMP: i64 = -3;

fn values_of(answer: FetchResponse) -> Vec<String> {
    answer.responses[0]
        .partitions
        .iter()
        .map(|each| values(each.records.as_ref().unwrap()))
        .collect()
}

fn stamped(timestamps: &[i64]) -> Batch {
    Batch::of(
        &timestamps
            .iter()
            .map(|&timestamp| Record { timestamp, ..record("x") })
            .collect::<Vec<_>>(),
    )
}

fn delete_before(wire: &mut Wire, offset: i64) -> Result<i64, Code> {
    use delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
    let topic = DeleteRecordsTopic::default()
        .with_name(s("t"))
        .with_partitions(vec![DeleteRecordsPartition::default().with_offset(offset)]);
    let answer = wire
        .call(2, &DeleteRecordsRequest::default().with_topics(vec![topic]))
        .topics
        .remove(0)
        .partitions
        .remove(0);
    outcome(answer.error_code, answer.low_watermark)
}

#[test]
fn a_fetch_has_whole_batches_within_its_limits_and_at_least_one() {
    let (_broker, mut wire) = Wire::with_topic(2);
    for batch in ["a b", "c d", "e f"].map(|batch| words(batch).bytes()) {
        wire.call(12, &produce_request("t", &[(0, batch.clone()), (1, batch)]));
    }
    let size = words("a b").bytes().len() as i32;
    let mut fetch = |each, all| {
        values_of(
            wire.call(12, &fetch_request("t", &[(0, 1, each), (1, 2, each)]).with_max_bytes(all)),
        )
    };
    assert_eq!(fetch(1 << 20, 1 << 20), ["a b c d e f", "c d e f"]);
    assert_eq!(fetch(2 * size - 1, 1 << 20), ["a b", "c d"]);
    assert_eq!(fetch(1 << 20, 4 * size), ["a b c d e f", "c d"]);
    assert_eq!(fetch(1, 1), ["a b", ""]);
}

#[test]
fn a_long_poll_ends_when_enough_arrives_or_its_time_is_up() {
    let (broker, mut producer) = Wire::with_topic(2);
    let (mut consumer, started) = (Wire::connect(&broker), Instant::now());
    let request = fetch_request("t", &[(1, 0, 1 << 20), (0, 0, 1 << 20)]);
    assert_eq!(values_of(consumer.call(12, &request.clone().with_max_wait_ms(200))), ["", ""]);
    assert!(started.elapsed() >= Duration::from_millis(200));

    let two_batches = 2 * words("a").bytes().len() as i32;
    consumer.send(12, &request.with_max_wait_ms(i32::MAX).with_min_bytes(two_batches));
    for value in ["a", "b"] {
        std::thread::sleep(Duration::from_millis(50));
        producer.produce(words(value)).unwrap();
    }
    assert_eq!(values_of(consumer.receive(12)), ["", "a b"]);
}

#[test]
fn a_long_poll_ends_when_its_topic_is_deleted_and_does_not_hold_up_a_stop() {
    let (mut broker, mut wire) = Wire::with_topic(1);
    broker.run("topic create u");
    let mut other = Wire::connect(&broker);
    other.send(12, &fetch_request("u", &[(0, 0, 100)]).with_max_wait_ms(i32::MAX));
    wire.send(12, &fetch_request("t", &[(0, 0, 100)]).with_max_wait_ms(i32::MAX));
    broker.run("topic delete t");
    let answer: FetchResponse = wire.receive(12);
    assert_eq!(
        outcome(answer.responses[0].partitions[0].error_code, ()),
        Err(Code::UnknownTopicOrPartition)
    );
    assert!(broker.terminate().success() && other.is_closed());
}

#[test]
fn an_offset_outside_the_log_is_out_of_range() {
    let (mut broker, mut wire) = Wire::with_topic(1);
    wire.produce(words("a b c d")).unwrap();
    assert_eq!(
        [2, 1, 5].map(|offset| delete_before(&mut wire, offset)),
        [Ok(2), Ok(2), Err(Code::OffsetOutOfRange)]
    );
    broker.crash_and_restart();
    let mut wire = Wire::connect(&broker);
    assert_eq!([EARLIEST, LATEST].map(|time| wire.list_offset(time).0), [2, 4]);
    for offset in -1..6 {
        let answer = wire.fetch("t", offset);
        let expected =
            if (2..=4).contains(&offset) { Ok((2, 4)) } else { Err(Code::OffsetOutOfRange) };
        assert_eq!(
            outcome(answer.error_code, (answer.log_start_offset, answer.high_watermark)),
            expected
        );
    }
}

#[test]
fn a_partition_keeps_at_least_its_retention_bytes() {
    let broker = Broker::start();
    broker.run("topic create t --segment-bytes 4000 --retention-bytes 3000");
    let mut wire = Wire::connect(&broker);
    (0..9).for_each(|_| _ = wire.produce(words(&"x".repeat(900))));
    assert_eq!(
        until("a segment goes", || Some(wire.list_offset(EARLIEST).0).filter(|&start| start > 0)),
        4
    );
}

#[test]
fn records_that_a_handler_has_yet_to_settle_cannot_be_deleted() {
    let (broker, mut wire) = Wire::with_topic(1);
    wire.produce(words("a nack c")).unwrap();
    broker.deploy("");
    broker.await_count("h", "acked", 1);
    assert_eq!(
        [2, 1].map(|offset| delete_before(&mut wire, offset)),
        [Err(Code::PolicyViolation), Ok(1)]
    );
}

#[test]
fn a_time_inside_a_compressed_batch_finds_that_record_and_one_after_all_finds_none() {
    let (_broker, mut wire) = Wire::with_topic(1);
    assert_eq!([0, MAX_TIMESTAMP].map(|time| wire.list_offset(time)), [(-1, -1); 2]);
    for (n, codec) in (0..).zip(CODECS) {
        let time = 100 * n;
        wire.produce(stamped(&[time + 10, time + 20, time + 30]).compressed(codec)).unwrap();
        assert_eq!(wire.list_offset(time + 11), (3 * n + 1, time + 20), "{codec}");
        assert_eq!(wire.list_offset(time + 31), (-1, -1));
    }
}

#[test]
fn times_in_any_order_are_found_across_segments_and_after_a_trim() {
    let mut broker = Broker::start();
    broker.run("topic create t --segment-bytes 1KiB");
    let (mut wire, mut rng) = (Wire::connect(&broker), fastrand::Rng::with_seed(3));
    let times: Vec<i64> =
        (0..300).map(|n| n * 3 + rng.i64(0..if n == 40 { 5000 } else { 200 })).collect();
    for (n, batch) in times.chunks(3).enumerate() {
        // Some clients leave the batch's latest time unset.
        let batch = stamped(batch);
        wire.produce(Batch {
            timestamps: (batch.timestamps.0, [batch.timestamps.1, -1][n % 2]),
            ..batch
        })
        .unwrap();
    }
    broker.terminate();
    std::fs::remove_file(&broker.data_files(".index")[2]).unwrap();
    broker.revive();

    let mut wire = Wire::connect(&broker);
    for start in [0, 41, 170] {
        delete_before(&mut wire, start).unwrap();
        let first_from = |time| {
            (0..).zip(times.clone()).find(|&(at, t)| at >= start && t >= time).unwrap_or((-1, -1))
        };
        (0..1200).step_by(13).for_each(|time| assert_eq!(wire.list_offset(time), first_from(time)));
        assert_eq!(
            wire.list_offset(MAX_TIMESTAMP),
            first_from(*times[start as usize..].iter().max().unwrap())
        );
    }
}

#[test]
fn a_damaged_batch_is_never_sent() {
    let (mut broker, mut wire) = Wire::with_topic(1);
    ["before", "damaged", "after"].into_iter().for_each(|value| _ = wire.produce(words(value)));
    broker.terminate();
    let file = broker.data_files(".log").remove(0);
    let mut bytes = std::fs::read(&file).unwrap();
    let at = bytes.windows(7).position(|word| word == b"damaged").unwrap();
    bytes[at] ^= 1;
    std::fs::write(&file, bytes).unwrap();
    broker.revive();

    let mut wire = Wire::connect(&broker);
    assert_eq!(wire.stored(), "before");
    assert_eq!(outcome(wire.fetch("t", 1).error_code, ()), Err(Code::CorruptMessage));
    assert_eq!(values(&wire.fetch("t", 2).records.unwrap()), "after");
    assert_has(&broker.log(), "is damaged at byte");
}
