//! Share groups, which are subscriptions of the delivery engine.

use kafka_protocol::messages::share_acknowledge_request::{
    AcknowledgePartition, AcknowledgeTopic, AcknowledgementBatch,
};
use kafka_protocol::messages::share_fetch_request::{FetchPartition, FetchTopic};
use serde_json::json;
use uuid::Uuid;

use super::batch::*;
use super::member::Planned;
use super::wire::*;
use crate::harness::*;

const ACCEPT: i8 = 1;
const RELEASE: i8 = 2;
const REJECT: i8 = 3;
const RENEW: i8 = 4;

/// A member of the share group "g", which reads the first partition of one topic.
struct Sharer {
    wire: Wire,
    id: &'static str,
    topic: Uuid,
    epoch: i32,
}

fn join(wire: &mut Wire, id: &str, epoch: i32, topic: &str) -> ShareGroupHeartbeatResponse {
    let request = ShareGroupHeartbeatRequest::default().with_group_id(s("g")).with_member_id(s(id));
    wire.call(
        1,
        &request.with_member_epoch(epoch).with_subscribed_topic_names(Some(vec![s(topic)])),
    )
}

impl Sharer {
    fn join(broker: &Broker, id: &'static str, topic: &str) -> Sharer {
        let mut wire = Wire::connect(broker);
        let topic = join(&mut wire, id, 0, topic).assignment.unwrap().topic_partitions[0].topic_id;
        Sharer { wire, id, topic, epoch: 0 }
    }

    fn next_epoch(&mut self) -> i32 {
        self.epoch += 1;
        self.epoch - 1
    }

    /// Each record as its value, offset and delivery count, such as "a@0#1".
    fn fetch(&mut self, max: i32, wait_ms: i32) -> String {
        let topic = FetchTopic::default()
            .with_topic_id(self.topic)
            .with_partitions(vec![FetchPartition::default()]);
        let request = ShareFetchRequest::default()
            .with_group_id(Some(s("g")))
            .with_member_id(Some(s(self.id)));
        let request = request.with_share_session_epoch(self.next_epoch()).with_topics(vec![topic]);
        let answer = self.wire.call(2, &request.with_max_records(max).with_max_wait_ms(wait_ms));
        assert_eq!((answer.error_code, answer.responses.len()), (0, 1));
        let partition = &answer.responses[0].partitions[0];
        let acquired = partition.acquired_records.iter().flat_map(|run| {
            (run.first_offset..=run.last_offset).map(|at| (at, run.delivery_count))
        });
        let records = itertools::zip_eq(read(partition.records.as_ref().unwrap()), acquired).map(
            |((offset, record), (at, count))| {
                assert_eq!(offset, at);
                format!("{}@{offset}#{count}", record.value.unwrap())
            },
        );
        records.collect::<Vec<_>>().join(" ")
    }

    fn take(&mut self, max: i32) -> String {
        self.fetch(max, 50_000)
    }

    /// One verdict for each record from `first` on.
    fn say(&mut self, first: i64, verdicts: &[i8]) -> Result<(), Code> {
        let batch = AcknowledgementBatch::default()
            .with_first_offset(first)
            .with_last_offset(first + verdicts.len() as i64 - 1);
        let partition = AcknowledgePartition::default()
            .with_acknowledgement_batches(vec![batch.with_acknowledge_types(verdicts.into())]);
        let topic =
            AcknowledgeTopic::default().with_topic_id(self.topic).with_partitions(vec![partition]);
        let request = ShareAcknowledgeRequest::default()
            .with_group_id(Some(s("g")))
            .with_member_id(Some(s(self.id)));
        let request = request.with_share_session_epoch(self.next_epoch()).with_topics(vec![topic]);
        let answer = self.wire.call(2, &request);
        outcome(answer.error_code, ())?;
        outcome(answer.responses[0].partitions[0].error_code, ())
    }
}

/// A broker whose topic "t" has these words, compressed, and whose group "g" will start at the first.
fn with_words(text: &str, configs: &[(&str, &str)]) -> Broker {
    let (broker, mut wire) = Wire::with_topic(1);
    wire.produce(words(text).compressed("zstd")).unwrap();
    for (name, value) in configs.iter().chain(&[("share.auto.offset.reset", "earliest")]) {
        wire.configure(32, "g", name, Some(value)).unwrap();
    }
    broker
}

#[test]
fn accept_release_and_reject_are_ack_nack_and_reject_and_outlast_a_kill() {
    let mut broker = with_words("a b c d", &[]);
    let mut sharer = Sharer::join(&broker, "one", "t");
    assert_eq!(sharer.take(10), "a@0#1 b@1#1 c@2#1 d@3#1");
    assert_eq!(sharer.say(0, &[ACCEPT, RELEASE, REJECT]), Ok(()));
    broker.crash_and_restart();

    sharer.wire = Wire::connect(&broker);
    assert_eq!(sharer.say(3, &[ACCEPT]), Err(Code::ShareSessionNotFound));
    sharer.epoch = 0;
    assert_eq!(sharer.take(10), "b@1#2 d@3#1");
    let letter = broker.rows("dead list g").remove(0);
    assert_eq!(
        (&letter["value"], &letter["reason"]),
        (&json!("c"), &json!("rejected by its consumer"))
    );
    let queue = broker.rows("queue list").remove(0);
    assert_eq!((&queue["kind"], &queue["messages_acked"]), (&json!("share-group"), &json!(1)));
}

#[test]
fn a_record_that_is_released_five_times_is_dead_and_can_be_redriven() {
    let broker = with_words("a poison", &[]);
    let mut sharer = Sharer::join(&broker, "one", "t");
    sharer.take(1);
    sharer.say(0, &[ACCEPT]).unwrap();
    for delivery in 1..=5 {
        assert_eq!(sharer.take(10), format!("poison@1#{delivery}"));
        sharer.say(1, &[RELEASE]).unwrap();
    }
    assert_eq!(column(&broker.rows("dead list g"), "attempts"), json!([5]));

    // A member that reads another topic is not given it, and is not held up by it.
    broker.run("topic create u");
    let mut other = Sharer::join(&broker, "two", "u");
    other.wire.try_produce("u", 0, words("later").bytes()).unwrap();
    other.take(1);
    other.say(0, &[REJECT]).unwrap();
    broker.run("dead redrive g");
    assert_eq!([other.take(10), other.fetch(10, 100)], ["later@0#1", ""]);
    other.say(0, &[ACCEPT]).unwrap();
    assert_eq!(sharer.take(10), "poison@1#1");
    sharer.say(1, &[ACCEPT]).unwrap();
    assert_eq!(broker.settled("g"), (3, 0));
}

#[test]
fn members_share_one_partition_and_none_can_settle_anothers_records() {
    let broker = with_words("a b c d", &[]);
    let [mut one, mut two] = ["one", "two"].map(|id| Sharer::join(&broker, id, "t"));
    assert_eq!([one.take(2), two.take(9), one.fetch(9, 50)], ["a@0#1 b@1#1", "c@2#1 d@3#1", ""]);
    assert_eq!(one.say(2, &[REJECT]), Err(Code::InvalidRecordState));
    assert_eq!(
        [one.say(0, &[ACCEPT]), one.say(0, &[REJECT])],
        [Ok(()), Err(Code::InvalidRecordState)]
    );
    assert_eq!(one.say(1, &[9]), Err(Code::InvalidRequest));
    one.epoch += 1;
    assert_eq!(one.say(1, &[ACCEPT]), Err(Code::InvalidShareSessionEpoch));
    assert_eq!(
        ["acked", "unacknowledged", "dead"].map(|state| broker.count("g", state)),
        [1, 3, 0]
    );
}

#[test]
fn a_consumer_that_is_lost_costs_an_attempt_and_one_that_closes_does_not() {
    let broker = with_words("a b", &[("share.delivery.count.limit", "1")]);
    let [mut closing, mut lost] = ["one", "two"].map(|id| Sharer::join(&broker, id, "t"));
    closing.take(9);
    closing.epoch = -1;
    closing.say(0, &[ACCEPT]).unwrap();
    assert_eq!(lost.take(9), "b@1#2");
    drop(lost);
    assert_eq!(broker.settled("g"), (1, 1));
    assert_eq!(broker.rows("dead list g")[0]["reason"], "its consumer was lost");
}

#[test]
fn a_lock_runs_out_unless_it_is_renewed() {
    let broker = with_words("a", &[("share.record.lock.duration.ms", "1500")]);
    let [mut slow, mut other] = ["one", "two"].map(|id| Sharer::join(&broker, id, "t"));
    slow.take(1);
    for _ in 0..20 {
        assert_eq!((slow.say(0, &[RENEW]), other.fetch(1, 100)), (Ok(()), String::new()));
    }
    assert_eq!(other.take(1), "a@0#2");
    assert_eq!(slow.say(0, &[ACCEPT]), Err(Code::InvalidRecordState));
}

#[test]
fn renewing_one_record_keeps_those_that_were_fetched_with_it() {
    let broker = with_words("a b", &[("share.record.lock.duration.ms", "1500")]);
    let [mut slow, mut other] = ["one", "two"].map(|id| Sharer::join(&broker, id, "t"));
    assert_eq!(slow.take(2), "a@0#1 b@1#1");
    for _ in 0..20 {
        assert_eq!((slow.say(0, &[RENEW]), other.fetch(2, 100)), (Ok(()), String::new()));
        assert_eq!(slow.fetch(1, 0), "");
    }
    assert_eq!(slow.say(0, &[ACCEPT, ACCEPT]), Ok(()));
    assert_eq!(broker.settled("g"), (2, 0));
}

#[test]
fn a_new_group_starts_at_the_end_and_can_be_reset_and_deleted_once_it_is_empty() {
    let (broker, mut wire) = Wire::with_topic(1);
    wire.produce(words("old")).unwrap();
    let mut sharer = Sharer::join(&broker, "one", "t");
    wire.produce(words("new")).unwrap();
    assert_eq!(sharer.take(9), "new@1#1");
    assert_has(&broker.refusal("group reset g --to earliest"), "has members");
    join(&mut wire, "one", -1, "t");
    assert_has(&broker.run("group reset g --to earliest"), "2 messages to read");
    assert_has(
        &broker.refusal("group reset g --to earliest --topic g.dead"),
        "its own dead letters",
    );
    assert_has(&broker.refusal("topic delete g.dead"), "is in use");
    broker.run("topic delete t");
    broker.run("group delete g");
    assert!(broker.rows("queue list").is_empty() && broker.rows("group list").is_empty());
}

#[test]
fn a_share_groups_name_is_no_other_subscriptions_or_groups() {
    let (broker, mut wire) = Wire::with_topic(1);
    broker.run("queue create g");
    assert_has(
        &join(&mut wire, "one", 0, "t").error_message.unwrap(),
        "a queue named \"g\" already exists",
    );
    broker.run("queue delete g");
    wire.commit(0, 0).unwrap();
    assert_has(
        &join(&mut wire, "one", 0, "t").error_message.unwrap(),
        "in use with the classic protocol",
    );
    broker.run("group delete g");

    Sharer::join(&broker, "one", "t");
    assert_has(&broker.refusal("queue create g"), "Kafka group named \"g\" already exists");
    assert_has(&broker.refusal("handler deploy h ack-all --queue g"), "is a Kafka share group");
    assert_eq!(Planned::new(&broker, "a", None).listen(), Err(Code::InconsistentGroupProtocol));
    assert_eq!(wire.commit(0, 0), Err(Code::InconsistentGroupProtocol));
}
