"""kcat, over the system's librdkafka, which is often years old: the shared scenarios."""

import itertools
import json
import threading
from contextlib import contextmanager
from subprocess import PIPE, Popen

from kafka_scenarios import Scenarios
from kafka_support import BOOTSTRAP, Record
from support import PATIENCE


@contextmanager
def kcat(*arguments):
    """Runs kcat, and expects it to succeed soon after the block ends."""
    with Popen(["kcat", "-q", "-b", BOOTSTRAP, *arguments], stdin=PIPE, stdout=PIPE) as process:
        try:
            yield process
            process.stdin.close()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def encode(text):
    return None if text is None else text.encode()


class TestKcat(Scenarios):
    def produce(self, topic, records, codec=None, idempotent=False):
        # The partition, the headers and whether empty means null are options of a whole run.
        runs = itertools.groupby(records, lambda r: (r.partition, r.headers, r.value is None))
        for (partition, headers, null), run in runs:
            options = [f"-H{name}={value.decode()}" for name, value in headers]
            options += ["-Z"] if null else []
            options += ["-z", codec] if codec else []
            # Without -E, kcat gives up as soon as no broker answers.
            options += ["-E", "-X", "enable.idempotence=true"] if idempotent else []
            with kcat("-P", "-t", topic, "-p", str(partition), "-K:", *options) as process:
                for value, key, _, _ in run:
                    process.stdin.write((key + b":" if key else b"") + (value or b"") + b"\n")
                    process.stdin.flush()

    def consume(self, topic, partition):
        with kcat("-C", "-t", topic, "-p", str(partition), "-e", "-J") as process:
            for got in map(json.loads, process.stdout):
                flat = got.get("headers", [])
                headers = tuple(zip(flat[::2], map(encode, flat[1::2]), strict=True))
                yield Record(encode(got["payload"]), encode(got["key"]), headers, got["partition"])

    def consume_in_group(self, member):
        def interrupt():
            member.leaving.wait()
            process.terminate()

        options = ["-u", "-X", "auto.offset.reset=earliest", "-X", "heartbeat.interval.ms=200"]
        with kcat(*options, "-G", member.group.name, member.group.topic) as process:
            threading.Thread(target=interrupt, daemon=True).start()
            for line in process.stdout:
                member.got(line)
