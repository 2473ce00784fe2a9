//! What rskafka, a Rust client, does with its default settings.

use std::sync::Arc;

use rskafka::chrono::DateTime;
use rskafka::client::error::{Error, ProtocolError};
use rskafka::client::partition::{Compression, OffsetAt, PartitionClient, UnknownTopicHandling};
use rskafka::client::{Client, ClientBuilder};
use rskafka::record::Record;

use crate::amqp::client::wait;
use crate::harness::*;

fn connect(broker: &Broker) -> Client {
    wait(ClientBuilder::new(vec![broker.kafka.clone()]).build()).unwrap()
}

fn partition(broker: &Broker, index: i32) -> Arc<PartitionClient> {
    wait(connect(broker).partition_client("t", index, UnknownTopicHandling::Error)).unwrap().into()
}

fn order(number: i64) -> Record {
    Record {
        key: (number % 3 > 0).then(|| format!("customer {number}").into()),
        value: (number % 5 > 0).then(|| format!("order {number} ").repeat(20).into()),
        headers: [("trace".into(), vec![0xff, number as u8])].into(),
        timestamp: DateTime::from_timestamp_millis(1_700_000_000_000 + number).unwrap(),
    }
}

#[test]
fn records_in_every_codec_come_back_as_they_were_sent_even_after_a_kill() {
    use Compression::*;
    let mut broker = Broker::with_topic(3);
    let producer = partition(&broker, 2);
    for (first, codec) in (0..).step_by(100).zip([NoCompression, Gzip, Snappy, Lz4, Zstd]) {
        let offsets = wait(producer.produce((first..first + 100).map(order).collect(), codec));
        assert!(offsets.unwrap().into_iter().eq(first..first + 100));
    }
    broker.crash_and_restart();

    let (records, end) = wait(partition(&broker, 2).fetch_records(150, 1..1 << 20, 0)).unwrap();
    assert_eq!(end, 500);
    assert!(
        records
            .into_iter()
            .map(|each| (each.offset, each.record))
            .eq((150..500).map(|n| (n, order(n))))
    );
    assert_eq!(wait(partition(&broker, 0).get_offset(OffsetAt::Latest)).unwrap(), 0);
}

#[test]
fn it_creates_lists_trims_and_deletes_a_topic() {
    let broker = Broker::start();
    let client = connect(&broker);
    let controller = client.controller_client().unwrap();
    wait(controller.create_topic("t", 2, 1, 1000)).unwrap();
    let topics = wait(client.list_topics()).unwrap();
    assert_eq!((topics.len(), &*topics[0].name, topics[0].partitions.len()), (1, "t", 2));

    let log = partition(&broker, 0);
    wait(log.produce((0..10).map(order).collect(), Compression::NoCompression)).unwrap();
    wait(log.delete_records(4, 1000)).unwrap();
    assert_eq!(
        [OffsetAt::Earliest, OffsetAt::Latest].map(|at| wait(log.get_offset(at)).unwrap()),
        [4, 10]
    );
    for outside in [3, 11] {
        let refused = wait(log.fetch_records(outside, 1..1000, 0)).unwrap_err();
        assert!(matches!(
            refused,
            Error::ServerError { protocol_error: ProtocolError::OffsetOutOfRange, .. }
        ));
    }
    wait(controller.delete_topic("t", 1000)).unwrap();
    assert!(wait(client.list_topics()).unwrap().is_empty());
}
