"""What every Kafka client in Python must do. A client's test class inherits it and supplies:

produce(topic, records, codec=None, idempotent=False)   returns once all are acknowledged
consume(topic, partition)                               yields its records, from first to last
consume_in_group(member)                                see `Member`
"""

import itertools
import os
import subprocess
import time

import pytest

from kafka_support import Group, Record, new_topic, stored_codecs
from support import unique


def grow_and_shrink(group, consume):
    """Ends with one member left."""
    first = group.join(consume)
    group.settle_on(first)
    second, third = group.join(consume), group.join(consume)
    group.settle_on(first, second, third)
    first.leave()
    second.leave()
    group.settle_on(third)


def numbers_through_a_crash():
    """About one a millisecond, from before the broker is killed until after it is back."""
    crash = None
    for number in itertools.count():
        if number == 500:
            crash = subprocess.Popen([os.environ["BROKER_CONTROL"], "crash"])
        if crash and crash.poll() is not None:
            break
        yield number
        time.sleep(0.001)
    assert crash.returncode == 0
    yield from range(number, number + 500)


class Scenarios:
    def test_keys_headers_nulls_and_chosen_partitions_come_back(self):
        topic = new_topic(3)
        records = [
            Record(b"no key"),
            Record("größe".encode(), b"key", (("a", b"1"), ("b", b""), ("a", b"2")), partition=1),
            Record(None, b"null value", partition=2),
            Record(b"", b"empty value", partition=2),
        ]
        self.produce(topic, records)
        assert [each for p in range(3) for each in self.consume(topic, p)] == records

    @pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
    def test_compressed_records_come_back_from_a_topic_made_on_first_use(self, codec):
        topic = unique("topic")
        records = [Record(b"%d " % number * 200) for number in range(100)]
        self.produce(topic, records, codec=codec)
        assert list(self.consume(topic, 0)) == records
        # A client that doubts the broker's versions quietly sends plain batches.
        assert stored_codecs(topic) == {codec}

    def test_a_group_grows_and_shrinks_with_nothing_lost(self):
        with Group() as group:
            grow_and_shrink(group, self.consume_in_group)

    def test_an_idempotent_producer_neither_loses_nor_repeats_when_the_broker_is_killed(self):
        topic = new_topic()
        records, sent = itertools.tee(Record(b"%d" % n) for n in numbers_through_a_crash())
        self.produce(topic, records, idempotent=True)
        assert list(self.consume(topic, 0)) == list(sent)
