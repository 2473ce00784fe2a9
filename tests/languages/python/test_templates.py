"""The projects that `plugin new` writes, unchanged."""

import json
from pathlib import Path

from project import Project
from support import VERDICT, Broker, attempt, run, verdict


def test_the_handler_gives_each_verdict_without_a_broker(handler: Project) -> None:
    samples = handler.folder / "samples.jsonl"
    ack, nack, reject = verdict(
        "plugin", "test", handler.plugin, samples, "--expect", "ack,nack,reject"
    )
    assert [(emit["topic"], emit["value"]) for emit in ack["emits"]] == [("processed", '{"id":1}')]
    assert (nack["reason"], nack["emits"]) == ("not ready yet", [])
    assert (reject["reason"], reject["emits"]) == ("not a JSON object", [])
    assert "rejecting offset 2" in str(reject["logs"])


def test_the_handler_acks_retries_rejects_and_emits(handler: Project, broker: Broker) -> None:
    samples = (handler.folder / "samples.jsonl").read_text().splitlines()
    broker.fill("samples", samples)
    broker("topic", "create", "processed")
    granted = ["--allow-emit", "processed"]
    once, twice = ["--max-attempts", "1"], ["--max-attempts", "2", "--backoff", "10ms"]
    rejected = (1, "not a JSON object")

    retried = broker.drain("twice", "samples", handler.plugin, *granted, *twice)
    assert (retried.acked, retried.dead) == (2, [rejected])
    assert retried.printed("stdout") == ["rejecting offset 2"]
    assert [message["value"] for message in broker("fetch", "processed")] == samples[:2]

    # The second message needed its retry.
    nacked = broker.drain("once", "samples", handler.plugin, *granted, *once)
    assert (nacked.acked, nacked.dead) == (1, [(1, "not ready yet"), rejected])

    attempts, reason = broker.drain("ungranted", "samples", handler.plugin, *twice).dead[0]
    assert attempts == 2 and reason.startswith('this handler may not emit to "processed"')

    # Enough for a garbage collector to start, several times, while a message is being passed in.
    broker.fill("bulk", [json.dumps({"pad": "x" * 5000})] * 10_000)
    bulk = broker.drain("bulk", "bulk", handler.plugin, *granted, *once)
    assert (bulk.acked, bulk.dead, bulk.logs) == (10_000, [], [])


def test_the_handler_is_tidy(handler: Project) -> None:
    handler.lint()
    run("git", "init", cwd=handler.folder)
    listed = run("git", "ls-files", "--others", "--exclude-standard", cwd=handler.folder).split()
    assert "wit/deps/verdict/handler.wit" in listed
    assert len(listed) < 15 and "plugin.wasm" not in listed, "build products are not ignored"


def test_the_assignor_evens_out_partitions_among_their_takers(
    language: str, tmp_path: Path
) -> None:
    assignor = Project.new(tmp_path, language, "assignor").build()
    assignor.lint()
    group = assignor.folder / "group.json"
    plan = verdict("plugin", "test", assignor.plugin, group)
    assert [(row["topic"], row["partition"], row["member"]) for row in plan] == [
        ("orders", 0, "a"),
        ("orders", 1, "b"),
        ("orders", 2, "a"),
        ("refunds", 0, "b"),
        ("refunds", 1, "b"),
    ]


def test_a_failed_build_says_why_and_leaves_no_plugin(handler: Project) -> None:
    code, plugin = handler.source.read_text(), handler.plugin.read_bytes()
    handler.source.write_text(code + "\n)( oops\n")
    try:
        failed = attempt(VERDICT, "plugin", "build", cwd=handler.folder)
        assert failed.returncode != 0 and failed.stdout == ""
        assert handler.source.name in failed.stderr
        assert not handler.plugin.exists()
    finally:
        handler.source.write_text(code)
        handler.plugin.write_bytes(plugin)
