"""What takes too long for every change, or needs an optimised broker and an idle machine."""

import itertools
import json
import statistics
import time
from pathlib import Path

import pytest

from project import Project
from support import Broker, verdict

pytestmark = pytest.mark.timeout(1800)

TARGET_PER_SECOND = 100_000
QUICKJS = "--backend qjs --backend-qjs-disable-async"


def test_a_python_handler_runs_ten_million_messages_with_no_failed_attempt(
    tmp_path: Path, broker: Broker
) -> None:
    messages = 10_000_000
    project = Project.new(tmp_path, "python").build()
    broker.fill("in", itertools.repeat(json.dumps({"pad": "x" * 89}), messages), partitions=4)
    broker("topic", "create", "processed", "--partitions", 4)

    # With one attempt each, any failure is a dead letter.
    options = ["--allow-emit", "processed", "--max-attempts", "1"]
    began = time.monotonic()
    outcome = broker.drain("long", "in", project.plugin, *options)
    print(f"\nthe Python template, deployed and drained in {time.monotonic() - began:.0f} s")

    assert (outcome.acked, outcome.dead, outcome.logs) == (messages, [], [])
    [emitted] = broker("topic", "describe", "processed")
    assert emitted["messages"] == messages


def test_a_javascript_handler_outlasts_the_handles_that_fetch_leaks(
    tmp_path: Path, broker: Broker, host: str
) -> None:
    project = Project.new(tmp_path, "js").overlay("probes").build()
    broker.fill("in", ["ping"] * 5000)
    options = ["--env", f"URL=http://{host}/", "--allow-http", host, "--max-attempts", "1"]
    outcome = broker.drain("long", "in", project.plugin, *options, "--concurrency", 1)
    assert (outcome.acked, outcome.dead) == (5000, [])


@pytest.mark.parametrize("name", ["python", "js", "js-quickjs", "go"])
def test_pass_through_reaches_the_target(name: str, tmp_path: Path) -> None:
    project = Project.new(tmp_path, name.split("-")[0]).overlay("pass-through")
    if name == "js-quickjs":
        manifest = project.folder / "package.json"
        manifest.write_text(manifest.read_text().replace("--disable fetch-event", QUICKJS))
    project.build()

    bench = ["bench", "--plugin", str(project.plugin), "--dir", str(tmp_path)]
    rates = [verdict(*bench, "--messages", 3_000_000)[0]["drain_per_second"] for _ in range(3)]
    print(f"\n{name}, pass-through: {statistics.median(rates):,}/s, the median of {rates}")
    assert statistics.median(rates) >= TARGET_PER_SECOND
