"""State, the environment, HTTP and crashes from each language, with the code in probes/."""

import re
from pathlib import Path

import pytest

from echo import Echo
from project import Project, in_two_lanes
from support import SUITE, Broker, run

MANUAL = (SUITE.parents[1] / "docs/plugins.md").read_text()


def import_http(project: Project) -> None:
    """Does what the manual says to."""
    [commands] = re.findall(r"```sh\n(npm pack.*?)```", MANUAL, re.DOTALL)
    run("sh", "-ec", commands, cwd=project.folder)
    [line] = re.findall(r"`(import wasi:http/.*?)`", MANUAL)
    world = project.folder / "wit/world.wit"
    world.write_text(world.read_text().replace("}", f"{line}\n}}"))


# TypeScript becomes JavaScript, and the JavaScript is checked against the same types.
@pytest.mark.parametrize("lang", in_two_lanes(["js", "python", "go", "rust", "c"]))
def test_a_handler_keeps_state_reads_variables_calls_out_and_explains_a_crash(
    lang: str, tmp_path: Path, broker: Broker, host: str
) -> None:
    project = Project.new(tmp_path, lang).overlay("probes")
    if lang in ("python", "go", "c"):
        import_http(project)
    project.build().lint()

    # Longer than one read or write of a stream.
    long = "x" * 100_000
    broker.fill("in", ["short", "crash", long, "hang up"])
    options = ["--env", f"URL=http://{host}/hook?a=1", "--max-attempts", "1"]
    granted = broker.drain("granted", "in", project.plugin, *options, "--allow-http", host)
    assert "on purpose" in "\n".join(granted.printed("stderr"))
    printed = granted.printed("stdout")
    # The broker logs a variable's name in place of its value.
    tallies = [line for line in printed if not line.startswith("answer")]
    assert tallies == ["${URL} 1", "${URL} 2", "${URL} 3"]
    if lang == "rust":
        assert granted.acked == 3
        return

    assert Echo.received == [("/hook?a=1", body) for body in ("short", long, "hang up")]
    answers = ["answer 201"] * 2 if lang == "c" else ["answer 201 5", "answer 201 100000"]
    assert [line for line in printed if line.startswith("answer")] == answers
    assert granted.acked == 2 and granted.dead[1][1].startswith("no answer")

    assert broker.drain("ungranted", "in", project.plugin, *options).acked == 0
    assert len(Echo.received) == 3


@pytest.mark.parametrize("lang", ["js", "python", "go"])
def test_the_manual_shows_lines_of_the_probes(lang: str) -> None:
    [shown] = re.findall(rf"```{lang}\n(.*?)```", MANUAL, re.DOTALL)
    files = (SUITE / "probes" / lang).rglob("*.*")
    tested = {line.strip() for file in files for line in file.read_text().splitlines()}
    assert {line.strip() for line in shown.splitlines()} <= tested
