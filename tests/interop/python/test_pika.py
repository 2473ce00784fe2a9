"""pika: confirms, returns, settling, typed headers, direct reply-to, dead letters and tx."""

from datetime import UTC, datetime
from decimal import Decimal
from time import monotonic

import pika
import pytest
from pika.exceptions import ChannelClosedByBroker, NackError, UnroutableError

from support import PATIENCE, URL, eventually, unique


def connect():
    return pika.BlockingConnection(pika.URLParameters(URL))


@pytest.fixture
def channel():
    with connect() as connection:
        yield connection.channel()


@pytest.fixture
def declare(channel):
    """Declares durable queues, and deletes them after the test."""
    names = []

    def declare(arguments=None, name=None):
        names.append(name or unique("pika"))
        channel.queue_declare(names[-1], durable=True, arguments=arguments)
        return names[-1]

    yield declare
    cleaner = channel.connection.channel()
    for name in names:
        cleaner.queue_delete(name)


def ready(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count


def get(channel, queue, **options):
    def attempt():
        message = channel.basic_get(queue, **options)
        return message if message[0] else None

    return eventually(attempt, f"a message in {queue}")


def receive(deliveries):
    message = next(deliveries)
    assert message[0], "no delivery came"
    return message


def assert_nothing_unsettled(channel, queue):
    """Closing a channel puts back whatever it has not settled."""
    channel.close()
    assert ready(channel.connection.channel(), queue) == 0


def test_confirmed_messages_are_queued_in_order(channel, declare):
    queue = declare()
    bodies = [b"", bytes(range(256)) * 2000, *(b"%d" % n for n in range(20))]
    channel.confirm_delivery()
    for body in bodies:
        channel.basic_publish("", queue, body, pika.BasicProperties(delivery_mode=2))
    assert ready(channel, queue) == len(bodies)
    assert [get(channel, queue, auto_ack=True)[2] for _ in bodies] == bodies


def test_a_full_queue_nacks_the_publisher(channel, declare):
    queue = declare({"x-max-length": 1, "x-overflow": "reject-publish"})
    channel.confirm_delivery()
    channel.basic_publish("", queue, b"fits")
    with pytest.raises(NackError):
        channel.basic_publish("", queue, b"does not")
    assert ready(channel, queue) == 1


def test_an_unroutable_mandatory_message_returns_before_its_confirm(channel):
    key = unique("nowhere")
    channel.confirm_delivery()
    channel.basic_publish("amq.direct", key, b"dropped")
    with pytest.raises(UnroutableError) as caught:
        channel.basic_publish("amq.direct", key, b"returned", mandatory=True)
    [message] = caught.value.messages
    assert (message.method.reply_code, message.method.reply_text) == (312, "NO_ROUTE")
    assert (message.method.exchange, message.method.routing_key) == ("amq.direct", key)
    assert message.body == b"returned"


def test_a_refused_declare_closes_only_its_channel(channel, declare):
    queue = declare()
    with pytest.raises(ChannelClosedByBroker) as missing:
        channel.connection.channel().queue_declare(unique("missing"), passive=True)
    with pytest.raises(ChannelClosedByBroker) as different:
        channel.connection.channel().queue_declare(queue, durable=True, auto_delete=True)
    assert (missing.value.reply_code, different.value.reply_code) == (404, 406)
    assert ready(channel, queue) == 0


def test_get_requeues_in_place_and_marks_redelivered(channel, declare):
    queue = declare()
    assert channel.basic_get(queue) == (None, None, None)
    channel.confirm_delivery()
    for body in (b"a", b"b"):
        channel.basic_publish("", queue, body)

    method, _, body = get(channel, queue)
    assert (body, method.redelivered, method.message_count) == (b"a", False, 1)
    channel.basic_nack(method.delivery_tag, requeue=True)
    eventually(lambda: ready(channel, queue) == 2, "the requeue")

    method, _, body = get(channel, queue)
    assert (body, method.redelivered, method.delivery_tag) == (b"a", True, 2)
    channel.basic_ack(method.delivery_tag)

    method, _, body = get(channel, queue)
    assert (body, method.redelivered) == (b"b", False)
    channel.basic_reject(method.delivery_tag, requeue=False)
    assert_nothing_unsettled(channel, queue)


def test_a_consumer_settles_many_messages_at_once(channel, declare):
    queue = declare()
    for body in (b"a", b"b", b"c", b"d"):
        channel.basic_publish("", queue, body)
    deliveries = channel.consume(queue, inactivity_timeout=PATIENCE)

    def take(count):
        messages = [receive(deliveries) for _ in range(count)]
        return [(method.delivery_tag, body, method.redelivered) for method, _, body in messages]

    assert take(4) == [(1, b"a", False), (2, b"b", False), (3, b"c", False), (4, b"d", False)]
    channel.basic_ack(2, multiple=True)
    channel.basic_nack(4, multiple=True, requeue=True)
    assert take(2) == [(5, b"c", True), (6, b"d", True)]
    channel.basic_ack(6, multiple=True)
    assert_nothing_unsettled(channel, queue)


def test_typed_headers_round_trip(channel, declare):
    queue = declare()
    headers = {
        "text": "grüße",
        "bytes": b"\x00\xff",
        "flag": True,
        "int": -7,
        "long": 2**40,
        "decimal": Decimal("3.14"),
        "time": datetime(2024, 2, 29, 12, 30, tzinfo=UTC),
        "void": None,
        "array": [1, "two", [False]],
        "table": {"inner": {"depth": 2}},
    }
    channel.basic_publish("", queue, b"", pika.BasicProperties(headers=headers))
    received = get(channel, queue, auto_ack=True)[1].headers
    assert received == headers
    assert received["flag"] is True


def test_rpc_over_direct_reply_to(channel, declare):
    queue = declare()
    replies = {}
    channel.basic_consume(
        "amq.rabbitmq.reply-to",
        lambda _channel, _method, reply, body: replies.update({reply.correlation_id: body}),
        auto_ack=True,
    )
    for word in ("one", "two"):
        request = pika.BasicProperties(reply_to="amq.rabbitmq.reply-to", correlation_id=word)
        channel.basic_publish("", queue, word, request)

    with connect() as connection:
        server = connection.channel()
        for _ in range(2):
            _, request, body = get(server, queue, auto_ack=True)
            assert request.reply_to.startswith("amq.rabbitmq.reply-to.")
            reply = pika.BasicProperties(correlation_id=request.correlation_id)
            server.basic_publish("", request.reply_to, body.upper(), reply)

    def answered():
        channel.connection.process_data_events()
        return len(replies) == 2

    eventually(answered, "both replies")
    assert replies == {"one": b"ONE", "two": b"TWO"}


def test_ttl_and_dead_letters_make_a_retry_cycle(channel, declare):
    work, wait = unique("work"), unique("wait")
    declare({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": wait}, work)
    declare(
        {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": work, "x-message-ttl": 200},
        wait,
    )
    channel.basic_publish("", work, b"job", pika.BasicProperties(headers={"mine": "kept"}))
    deliveries = channel.consume(work, inactivity_timeout=PATIENCE)
    method, properties, body = receive(deliveries)
    assert properties.headers == {"mine": "kept"}

    for lap in (1, 2, 3):
        rejected = monotonic()
        channel.basic_reject(method.delivery_tag, requeue=False)
        method, properties, body = receive(deliveries)
        assert monotonic() - rejected > 0.19
        headers = properties.headers
        assert (body, method.redelivered, headers["mine"]) == (b"job", False, "kept")
        assert [
            (death["queue"], death["reason"], death["count"], death["routing-keys"])
            for death in headers["x-death"]
        ] == [(wait, "expired", lap, [wait]), (work, "rejected", lap, [work])]
        for death in headers["x-death"]:
            assert death["exchange"] == ""
            assert isinstance(death["time"], datetime)
        assert headers["x-first-death-queue"] == work
        assert headers["x-first-death-reason"] == "rejected"


def test_tx_publishes_count_only_once_committed(channel, declare):
    queue = declare()
    channel.tx_select()
    channel.basic_publish("", queue, b"rolled back")
    channel.tx_rollback()
    channel.basic_publish("", queue, b"committed")
    assert ready(channel, queue) == 0
    channel.tx_commit()
    assert get(channel, queue, auto_ack=True)[2] == b"committed"
    assert ready(channel, queue) == 0


def test_tx_acks_count_only_once_committed(channel, declare):
    queue = declare()
    for body in (b"committed", b"rolled back"):
        channel.basic_publish("", queue, body)
    channel.tx_select()
    for finish in (channel.tx_commit, channel.tx_rollback):
        channel.basic_ack(get(channel, queue)[0].delivery_tag)
        finish()
    channel.close()
    method, _, body = get(channel.connection.channel(), queue)
    assert (body, method.redelivered, method.message_count) == (b"rolled back", True, 0)
