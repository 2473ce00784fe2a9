"""confluent-kafka, over a current librdkafka: the shared scenarios, and each kind of group."""

import time
from functools import partial

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    Consumer,
    ConsumerGroupType,
    KafkaError,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient

from kafka_scenarios import Scenarios, grow_and_shrink
from kafka_support import CONFIG, Group, Record, new_topic
from support import PATIENCE, unique

CLASSIC = {"heartbeat.interval.ms": 200}


def describe(group):
    admin = AdminClient(CONFIG)
    return admin.describe_consumer_groups([group.name])[group.name].result(PATIENCE)


class TestConfluentKafka(Scenarios):
    def produce(self, topic, records, codec=None, idempotent=False):
        producer = Producer(
            CONFIG | {"compression.type": codec or "none", "enable.idempotence": idempotent}
        )
        errors = set()
        for value, key, headers, partition in records:
            producer.produce(
                topic, value, key, partition, lambda e, _: errors.add(e), headers=list(headers)
            )
        assert producer.flush(PATIENCE) == 0
        assert errors == {None}

    def consume(self, topic, partition):
        config = {"group.id": unique("group"), "enable.partition.eof": True}
        with Consumer(CONFIG | config) as consumer:
            consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING)])
            while not (got := consumer.poll(PATIENCE)).error():
                yield Record(got.value(), got.key(), tuple(got.headers() or ()), got.partition())
            assert got.error().code() == KafkaError._PARTITION_EOF

    def consume_in_group(self, member, config=CLASSIC):
        def count_revocation(*_):
            member.revocations += 1

        config = config | {"group.id": member.group.name, "auto.offset.reset": "earliest"}
        with Consumer(CONFIG | config) as consumer:
            consumer.subscribe([member.group.topic], on_revoke=count_revocation)
            while not member.leaving.is_set():
                if (got := consumer.poll(0.05)) is not None:
                    assert got.error() is None
                    member.got(got.value())

    def test_a_cooperative_group_grows_and_shrinks_with_nothing_lost(self):
        config = CLASSIC | {"partition.assignment.strategy": "cooperative-sticky"}
        with Group() as group:
            grow_and_shrink(group, partial(self.consume_in_group, config=config))
            assert describe(group).partition_assignor == "cooperative-sticky"

    def test_a_group_that_the_broker_assigns_grows_and_shrinks_with_nothing_lost(self):
        config = {"group.protocol": "consumer"}
        with Group() as group:
            grow_and_shrink(group, partial(self.consume_in_group, config=config))
            assert describe(group).type == ConsumerGroupType.CONSUMER

    def test_a_static_member_returns_to_its_partitions_with_no_rebalance(self):
        def static(name):
            return partial(self.consume_in_group, config=CLASSIC | {"group.instance.id": name})

        with Group() as group:
            leader = group.join(static("leader"))
            group.settle_on(leader)
            follower = group.join(static("follower"))
            group.settle_on(leader, follower)
            leader.leave()
            time.sleep(1)  # five heartbeats, any of which would tell the follower of a rebalance
            group.settle_on(group.join(static("leader")), follower)
            assert follower.revocations == 0

    def test_a_time_finds_the_first_record_at_or_after_it(self):
        topic, now = new_topic(), int(time.time() * 1000)
        producer = Producer(CONFIG | {"compression.type": "lz4"})
        for age in (30, 20, 10):
            producer.produce(topic, b"x" * 200, timestamp=now - age)
        assert producer.flush(PATIENCE) == 0
        with Consumer(CONFIG | {"group.id": unique("group")}) as consumer:
            offsets = [
                consumer.offsets_for_times([TopicPartition(topic, 0, now - age)], PATIENCE)[
                    0
                ].offset
                for age in (99, 20, 15, 0)
            ]
        assert offsets == [0, 1, 2, OFFSET_END]
