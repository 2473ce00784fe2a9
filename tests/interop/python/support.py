"""What the Python tests share: the broker's address, unique names and waiting."""

import os
import time
import uuid

URL = os.environ["AMQP_URL"]
PATIENCE = 20  # seconds; only a failing test waits this long


def unique(kind):
    return f"interop-{kind}-{uuid.uuid4().hex[:12]}"


def eventually(probe, what):
    """Polls `probe` until it returns something true, and returns that."""
    deadline = time.monotonic() + PATIENCE
    while not (value := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value
