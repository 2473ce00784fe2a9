"""What the Kafka tests in Python share: topics, records, and a group to watch."""

import logging
import os
import re
import threading
from collections import Counter
from logging.handlers import BufferingHandler
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from support import PATIENCE, eventually, unique

BOOTSTRAP = os.environ["KAFKA_BOOTSTRAP"]
CONFIG = {"bootstrap.servers": BOOTSTRAP}


class Record(NamedTuple):
    value: bytes | None
    key: bytes | None = None
    headers: tuple = ()
    partition: int = 0


def new_topic(partitions=1):
    topic, admin = unique("topic"), AdminClient(CONFIG)
    admin.create_topics([NewTopic(topic, partitions)])[topic].result(PATIENCE)
    eventually(lambda: topic in admin.list_topics(timeout=PATIENCE).topics, "the topic")
    return topic


def stored_codecs(topic):
    """The codecs of the topic's first batches, which only librdkafka's debug log tells."""
    log, logger = BufferingHandler(capacity=100_000), logging.Logger("fetches")
    logger.addHandler(log)

    def fetched():
        consumer.poll(0.05)
        lines = "\n".join(line.getMessage() for line in log.buffer)
        return set(re.findall(r"Enqueue .* aborted msgsets, (\w+)\)", lines))

    with Consumer(
        CONFIG | {"group.id": unique("group"), "debug": "fetch"}, logger=logger
    ) as consumer:
        consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        return eventually(fetched, "a fetch")


class Member(threading.Thread):
    """Runs `consume(member)`, which calls `got` for each record until `leaving` is set."""

    def __init__(self, group, consume):
        super().__init__(daemon=True)
        self.group, self.consume = group, consume
        self.leaving, self.left = threading.Event(), False
        self.revocations = 0

    def run(self):
        self.consume(self)
        self.left = True

    def got(self, value):
        self.group.received.append((int(value), self))

    def leave(self):
        self.leaving.set()
        self.join(PATIENCE)
        assert self.left, "the member failed, or did not close"


class Group:
    """A consumer group on a topic of its own, judged only by who receives which record.

    Records are numbered, and dealt to the partitions in turn.
    """

    PARTITIONS = 6

    def __init__(self):
        self.name, self.topic = unique("group"), new_topic(self.PARTITIONS)
        self.producer = Producer(CONFIG)
        self.members, self.received = [], []
        self.sent, self.calm = 0, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for member in self.members:
            member.leaving.set()
        for member in self.members:
            member.join(PATIENCE)

    def join(self, consume):
        self.members.append(member := Member(self, consume))
        member.start()
        return member

    def send_round(self):
        """Sends one record to each partition, and returns their numbers."""
        numbers = range(self.sent, self.sent + self.PARTITIONS)
        for partition, number in enumerate(numbers):
            self.producer.produce(self.topic, str(number), partition=partition)
        assert self.producer.flush(PATIENCE) == 0
        self.sent = numbers.stop
        return numbers

    def owners(self):
        """For each partition, the member that last received from it."""
        return {number % self.PARTITIONS: member for number, member in list(self.received)}

    def counts(self):
        return Counter(number for number, _ in list(self.received))

    def settle_on(self, *members):
        """Keeps records flowing until these members have equal shares, and nothing is missing."""
        shares = dict.fromkeys(members, self.PARTITIONS // len(members))
        eventually(
            lambda: self.send_round() and Counter(self.owners().values()) == shares, "equal shares"
        )
        self.calm += self.send_round()
        eventually(lambda: self.counts().keys() == set(range(self.sent)), "every record")
        # A rebalance may repeat records in flight. One that came between rebalances comes again
        # only if a commit was lost, or if two members hold its partition.
        counts = self.counts()
        assert [number for number in self.calm if counts[number] > 1] == []
