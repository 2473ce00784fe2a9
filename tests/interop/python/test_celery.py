"""Real Celery workers: results, retries, countdowns, native delayed delivery and inspect."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import pytest

from celery_app import build
from support import PATIENCE, eventually, unique


class Worker:
    """An application with one prefork worker of two processes."""

    def __init__(self, queue_type):
        self.name = unique("celery")
        self.node = f"{self.name}@interop"
        self.app = build(self.name, queue_type)
        # Celery takes each second of silence for a lost connection, and drops a result that comes
        # while it reconnects. So it is told to listen for longer.
        drainer = self.app.backend.result_consumer.drainer
        drainer.drain_events_until = partial(drainer.drain_events_until, interval=PATIENCE)
        self.environment = {**os.environ, "INTEROP_APP": f"{self.name} {queue_type}"}

    def celery(self, *arguments, **options):
        command = [sys.executable, "-m", "celery", "--app", "celery_app", *arguments]
        return subprocess.Popen(command, cwd=Path(__file__).parent, env=self.environment, **options)

    def send(self, task, *arguments, **options):
        return self.app.tasks[task].apply_async(arguments, **options)

    def ask(self, question, timeout=PATIENCE):
        """Asks the worker through the Python API; None if it does not answer."""
        answers = getattr(self.app.control.inspect([self.node], timeout=timeout), question)()
        return answers and answers[self.node]

    def inspect(self, question):
        """Asks the worker through the command line."""
        options = ["--json", "--timeout", str(PATIENCE), "--destination", self.node]
        with self.celery("inspect", *options, question, stdout=subprocess.PIPE) as process:
            output = process.stdout.read()
        assert process.returncode == 0, output
        return json.loads(output)[self.node]


@contextmanager
def running(queue_type):
    worker = Worker(queue_type)
    options = ["--hostname", worker.node, "--concurrency", "2", "--loglevel", "INFO"]
    process = worker.celery("worker", *options, start_new_session=True)

    def answers():
        assert process.poll() is None, "the worker exited"
        return worker.ask("ping", timeout=0.5)

    try:
        eventually(answers, "the worker to start")
        yield worker
        process.terminate()
        assert process.wait(PATIENCE) == 0
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        with worker.app.connection() as connection:
            channel = connection.default_channel
            channel.queue_delete(worker.name)
            for exchange in ("{}", "{}.pidbox", "reply.{}.pidbox"):
                channel.exchange_delete(exchange.format(worker.name))
        worker.app.close()


@pytest.fixture(scope="module")
def classic():
    with running("classic") as worker:
        yield worker


@pytest.fixture(scope="module")
def quorum():
    with running("quorum") as worker:
        yield worker


@pytest.fixture(params=["classic", "quorum"])
def worker(request):
    return request.getfixturevalue(request.param)


def test_results_come_back_over_rpc(worker):
    results = [worker.send("add", n, n) for n in range(30)]
    assert [result.get(PATIENCE) for result in results] == [2 * n for n in range(30)]


def test_a_task_retries_until_it_succeeds_or_runs_out(worker):
    recovers, gives_up = worker.send("flaky", 2), worker.send("flaky", 3)
    assert recovers.get(PATIENCE) == 2
    with pytest.raises(ValueError, match="still failing"):
        gives_up.get(PATIENCE)


def test_more_countdowns_than_the_prefetch_do_not_block_an_immediate_task(classic):
    """The worker holds countdown tasks unacked, and raises its prefetch by one for each."""
    count = 3 * classic.ask("stats")["prefetch_count"]
    due = time.time() + 5
    later = [classic.send("clock", countdown=5) for _ in range(count)]
    assert classic.send("clock").get(PATIENCE) < due
    assert min(result.get(PATIENCE) for result in later) >= due


def test_countdowns_on_a_quorum_queue_wait_in_the_broker(quorum):
    """Three seconds is 11 in binary: a task passes through the 2 s and the 1 s delay queue."""
    due = time.time() + 3
    later = [quorum.send("route", countdown=3) for _ in range(24)]
    assert quorum.send("clock").get(PATIENCE) < due
    assert quorum.ask("scheduled") == []
    for result in later:
        ran = result.get(PATIENCE)
        assert ran["key"] == "0." * 26 + "1.1." + quorum.name
        assert ran["at"] > due - 0.01


def test_inspect_from_the_command_line(classic, tmp_path):
    assert classic.inspect("ping") == {"ok": "pong"}
    assert classic.inspect("registered") == ["add", "clock", "flaky", "hold", "route"]
    release = tmp_path / "release"
    held = classic.send("hold", str(release))
    eventually(lambda: classic.ask("active"), "the task to start")
    assert [(task["id"], task["name"]) for task in classic.inspect("active")] == [(held.id, "hold")]
    release.touch()
    assert held.get(PATIENCE) is True
