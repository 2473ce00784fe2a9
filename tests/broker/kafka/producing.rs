//! Produce: acks, idempotence, and what is refused.

use super::batch::*;
use super::wire::*;
use crate::harness::*;

#[test]
fn batches_are_stored_as_they_were_sent_apart_from_their_offset_and_leader_epoch() {
    let (_broker, mut wire) = Wire::with_topic(1);
    for (offset, codec) in (0..).step_by(3).zip(CODECS) {
        let batch = words("a b c").compressed(codec);
        assert_eq!(wire.produce(batch.clone()), Ok(offset));
        let (sent, stored) = (batch.bytes(), wire.fetch("t", offset).records.unwrap());
        assert_eq!((&stored[..8], &stored[12..16]), (&offset.to_be_bytes()[..], &[0; 4][..]));
        assert_eq!(stored[16..], sent[16..], "{codec}");
    }
}

#[test]
fn whatever_is_confirmed_survives_a_kill_and_acks_0_gets_no_answer() {
    let (mut broker, mut wire) = Wire::with_topic(1);
    let request = |acks, value| produce_request("t", &[(0, words(value).bytes())]).with_acks(acks);
    wire.send(12, &request(0, "none"));
    wire.skip_answer();
    for (acks, value, expected) in
        [(1, "one", Ok(1)), (-1, "all", Ok(2)), (2, "two", Err(Code::InvalidRequiredAcks))]
    {
        let answer =
            wire.call(12, &request(acks, value)).responses.remove(0).partition_responses.remove(0);
        assert_eq!(outcome(answer.error_code, answer.base_offset), expected);
    }
    broker.crash_and_restart();
    assert_eq!(Wire::connect(&broker).stored(), "none one all");
}

#[test]
fn what_a_client_sent_with_acks_0_is_stored_even_if_it_hangs_up_at_once() {
    let (broker, mut wire) = Wire::with_topic(1);
    (0..3000).for_each(|_| {
        wire.send(12, &produce_request("t", &[(0, words("a").bytes())]).with_acks(0))
    });
    drop(wire);
    let mut wire = Wire::connect(&broker);
    until("all are stored", || (wire.list_offset(LATEST).0 == 3000).then_some(()));
}

#[test]
fn a_refusal_with_acks_0_closes_the_connection() {
    let (broker, mut wire) = Wire::with_topic(1);
    wire.send(12, &produce_request("missing", &[(0, words("a").bytes())]).with_acks(0));
    assert!(wire.is_closed());
    assert_has(&broker.log(), "there is no topic named");
}

#[test]
fn requests_sent_without_waiting_are_stored_and_answered_in_order() {
    let (_broker, mut wire) = Wire::with_topic(1);
    let batch = |n: i32| {
        words(&n.to_string()).from(7, 0, n).compressed(if n % 50 == 0 { "zstd" } else { "none" })
    };
    (0..500).for_each(|n| wire.send(12, &produce_request("t", &[(0, batch(n).bytes())])));
    wire.send(12, &fetch_request("t", &[(0, 499, 100)]));
    for n in 0..500 {
        assert_eq!(
            wire.receive::<ProduceResponse>(12).responses[0].partition_responses[0].base_offset,
            n
        );
    }
    assert_eq!(wire.receive::<FetchResponse>(12).responses[0].partitions[0].high_watermark, 500);
}

#[test]
fn a_producer_that_resends_any_of_its_last_five_batches_gets_the_first_offset_again() {
    let (mut broker, mut wire) = Wire::with_topic(1);
    let id =
        wire.call(4, &InitProducerIdRequest::default().with_transactional_id(None)).producer_id.0;
    let batch = |n: i32| words("a b").from(id, 0, 2 * n);
    (0..6).for_each(|n| assert_eq!(wire.produce(batch(n)), Ok(2 * i64::from(n))));
    // From memory, from the journal, and from a checkpoint.
    let stops: [Option<fn(&mut Broker)>; 3] =
        [None, Some(Broker::kill), Some(|broker| _ = broker.terminate())];
    for stop in stops {
        if let Some(stop) = stop {
            stop(&mut broker);
            broker.revive();
        }
        let mut wire = Wire::connect(&broker);
        (1..6).rev().for_each(|n| assert_eq!(wire.produce(batch(n)), Ok(2 * i64::from(n))));
        assert_eq!(wire.produce(batch(0)), Err(Code::OutOfOrderSequenceNumber));
        assert_eq!(wire.list_offset(LATEST).0, 12);
        assert_ne!(
            wire.call(4, &InitProducerIdRequest::default().with_transactional_id(None))
                .producer_id
                .0,
            id
        );
    }
}

#[test]
fn a_producer_that_the_broker_does_not_know_may_start_anywhere_and_must_go_on_from_there() {
    let (_broker, mut wire) = Wire::with_topic(1);
    assert_eq!(wire.produce(words("a b").from(7, 3, i32::MAX - 1)), Ok(0));
    assert_eq!(wire.produce(words("gap").from(7, 3, 1)), Err(Code::OutOfOrderSequenceNumber));
    assert_eq!(wire.produce(words("c").from(7, 3, 0)), Ok(2));
    assert_eq!(wire.produce(words("late").from(7, 4, 1)), Err(Code::OutOfOrderSequenceNumber));
    assert_eq!(wire.produce(words("d").from(7, 4, 0)), Ok(3));
    assert_eq!(wire.produce(words("old").from(7, 3, 1)), Err(Code::InvalidProducerEpoch));
    assert_eq!(wire.stored(), "a b c d");
}

#[test]
fn each_partition_of_a_request_has_its_own_outcome() {
    let (_broker, mut wire) = Wire::with_topic(3);
    let (good, bad) = (words("a").bytes(), Batch { count: 2, ..words("a") }.bytes());
    let request =
        produce_request("t", &[(2, good.clone()), (1, bad), (3, good.clone()), (0, good)]);
    let answers = wire.call(12, &request).responses.remove(0).partition_responses;
    let outcomes: Vec<_> =
        answers.iter().map(|each| outcome(each.error_code, each.index)).collect();
    assert_eq!(
        outcomes,
        [Ok(2), Err(Code::InvalidRecord), Err(Code::UnknownTopicOrPartition), Ok(0)]
    );
}

#[test]
fn asking_about_a_topic_creates_it_unless_the_client_says_not_to() {
    let broker = Broker::start();
    let mut wire = Wire::connect(&broker);
    let mut ask = |name, create| {
        let topic = wire
            .call(12, &metadata_request(name).with_allow_auto_topic_creation(create))
            .topics
            .remove(0);
        outcome(topic.error_code, topic.partitions.len())
    };
    assert_eq!(ask("t", false), Err(Code::UnknownTopicOrPartition));
    assert_eq!(ask("../t", true), Err(Code::InvalidTopicException));
    assert_eq!(ask("t", true), Ok(1));
    assert_eq!(column(&broker.rows("topic list"), "name"), serde_json::json!(["t"]));
}

#[test]
fn a_full_disk_is_an_error_to_retry_and_lets_no_later_batch_go_first() {
    let broker = Broker::start_with("--disk-reserve 1000PB");
    broker.run("topic create t");
    let mut wire = Wire::connect(&broker);
    let (code, message) = wire.try_produce("t", 0, words("a").from(7, 0, 0).bytes()).unwrap_err();
    assert!(code == Code::KafkaStorageError && code.is_retriable());
    assert_has(&message, "disk is nearly full");
    assert_eq!(wire.produce(words("b").from(7, 0, 1)), Err(Code::OutOfOrderSequenceNumber));
    assert_eq!(wire.commit(0, 0), Ok(()));
}

#[test]
fn transactions_are_refused_at_every_door() {
    let (broker, mut wire) = Wire::with_topic(1);
    let request =
        FindCoordinatorRequest::default().with_key_type(1).with_coordinator_keys(vec![s("x")]);
    let refusal = wire.call(4, &request).coordinators.remove(0);
    assert!(!outcome(refusal.error_code, ()).unwrap_err().is_retriable());
    assert_has(&refusal.error_message.unwrap(), "does not support transactions");
    assert_ne!(
        wire.call(4, &InitProducerIdRequest::default().with_transactional_id(Some(s("x"))))
            .error_code,
        0
    );
    let batch = Batch { attributes: 1 << 4, ..words("a").from(7, 0, 0) };
    assert_has(
        &wire.try_produce("t", 0, batch.bytes()).unwrap_err().1,
        "does not support transactions",
    );
    assert_eq!(wire.stored(), "");
    assert_has(&broker.log(), "unset transactional.id");
}
