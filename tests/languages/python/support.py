"""Runs the command line, and a broker for it to talk to."""

import json
import os
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

SUITE = Path(__file__).parents[1]
VERDICT = os.environ["VERDICT"]

Row = dict[str, Any]
Argument = str | int | Path


def attempt(
    *command: Argument, cwd: Path | None = None, **env: str
) -> subprocess.CompletedProcess[str]:
    arguments = [str(each) for each in command]
    return subprocess.run(arguments, cwd=cwd, env=os.environ | env, capture_output=True, text=True)


def run(*command: Argument, cwd: Path | None = None, **env: str) -> str:
    """What a command that must succeed prints."""
    done = attempt(*command, cwd=cwd, **env)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def verdict(*arguments: Argument) -> list[Row]:
    return [json.loads(line) for line in run(VERDICT, "--json", *arguments).splitlines()]


@dataclass
class Outcome:
    acked: int
    dead: list[tuple[int, str]]  # the attempts and the reason of each
    logs: list[Row]

    def printed(self, source: str) -> list[str]:
        return [line["text"] for line in self.logs if line["source"] == source]


@dataclass
class Broker:
    url: str
    folder: Path

    def __call__(self, *arguments: Argument) -> list[Row]:
        return verdict("--url", self.url, *arguments)

    def fill(self, topic: str, values: Iterable[str], partitions: int = 1) -> None:
        file = self.folder / "messages"
        with file.open("w") as out:
            out.writelines(f"{value}\n" for value in values)
        self("topic", "create", topic, "--partitions", partitions)
        self("publish", topic, file)
        file.unlink()

    def drain(self, name: str, topic: str, plugin: Path, *options: Argument) -> Outcome:
        """Runs a new handler over the whole topic."""
        reading = ["--topic", topic, "--from", "earliest", "--wait"]
        self("handler", "deploy", name, plugin, *reading, *options)
        [handler] = self("handler", "describe", name)
        dead = [(letter["attempts"], letter["reason"]) for letter in self("dead", "list", name)]
        return Outcome(handler["messages_acked"], dead, self("handler", "logs", name))


@contextmanager
def start_broker(folder: Path) -> Iterator[Broker]:
    command = [VERDICT, "serve", "--data", str(folder / "data"), "--plugin-memory", "2GiB"]
    for listener in "--http", "--amqp", "--kafka":
        command += [listener, "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            ready = process.stdout.readline()
            assert "ready at" in ready
            yield Broker(ready.split()[-1], folder)
            assert process.poll() is None, "the broker has exited"
        finally:
            process.kill()
