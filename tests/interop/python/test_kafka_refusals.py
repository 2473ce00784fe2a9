"""confluent-kafka hears at once that Verdict has no transactions."""

import pytest
from confluent_kafka import KafkaError, KafkaException, Producer

from kafka_support import CONFIG
from support import unique


def test_transactions_are_refused_within_seconds():
    producer = Producer(CONFIG | {"transactional.id": unique("transaction")})
    with pytest.raises(KafkaException) as refusal:
        producer.init_transactions(5)
    error = refusal.value.args[0]
    assert error.code() != KafkaError._TIMED_OUT and not error.retriable(), error
