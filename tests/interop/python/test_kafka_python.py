"""kafka-python: the shared scenarios."""

from contextlib import closing

from kafka import KafkaConsumer, KafkaProducer, TopicPartition

from kafka_scenarios import Scenarios
from kafka_support import BOOTSTRAP, Record
from support import PATIENCE


class TestKafkaPython(Scenarios):
    def produce(self, topic, records, codec=None, idempotent=False):
        with closing(
            KafkaProducer(bootstrap_servers=BOOTSTRAP, compression_type=codec)
        ) as producer:
            # It is on by default, unless the client takes the broker for an old one.
            assert producer.config["enable_idempotence"]
            sends = [
                producer.send(topic, value, key, list(headers), partition)
                for value, key, headers, partition in records
            ]
            for send in sends:
                send.get(2 * PATIENCE)  # it waits up to 30 seconds between attempts to connect

    def consume(self, topic, partition):
        place = TopicPartition(topic, partition)
        consumer = KafkaConsumer(bootstrap_servers=BOOTSTRAP, consumer_timeout_ms=PATIENCE * 1000)
        with closing(consumer):
            consumer.assign([place])
            consumer.seek_to_beginning()
            end = consumer.end_offsets([place])[place]
            for got in consumer:
                yield Record(got.value, got.key, tuple(got.headers), got.partition)
                if got.offset == end - 1:
                    break

    def consume_in_group(self, member):
        consumer = KafkaConsumer(
            member.group.topic,
            bootstrap_servers=BOOTSTRAP,
            group_id=member.group.name,
            auto_offset_reset="earliest",
            heartbeat_interval_ms=200,
        )
        with closing(consumer):
            while not member.leaving.is_set():
                for records in consumer.poll(timeout_ms=100).values():
                    for got in records:
                        member.got(got.value)
