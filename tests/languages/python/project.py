"""A plugin project, and what differs between languages."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pytest

from support import SUITE, VERDICT, run

SOURCES = {
    "rust": "src/lib.rs",
    "python": "app.py",
    "js": "plugin.js",
    "ts": "plugin.ts",
    "go": "export_wit_world/plugin.go",
    "c": "plugin.c",
}


def in_two_lanes(languages: Iterable[str]) -> list[object]:
    """Test parameters that give two processes about the same time's work."""
    lane = {"js": "node", "ts": "node"}
    return [
        pytest.param(each, marks=pytest.mark.xdist_group(lane.get(each, "others")))
        for each in languages
    ]


@dataclass
class Project:
    language: str
    folder: Path

    @classmethod
    def new(cls, parent: Path, language: str, kind: str = "handler") -> Self:
        # Every tool has to cope with whatever a user calls the folder.
        folder = parent / f"1st {kind} v0.1 é"
        run(VERDICT, "plugin", "new", folder, "--lang", language, "--kind", kind)
        return cls(language, folder)

    @property
    def source(self) -> Path:
        return self.folder / SOURCES[self.language]

    @property
    def plugin(self) -> Path:
        return self.folder / "plugin.wasm"

    def build(self) -> Self:
        run(VERDICT, "plugin", "build", self.folder)
        return self

    def overlay(self, name: str) -> Self:
        """Replaces the template's code with that in one of the suite's folders."""
        shutil.copytree(SUITE / name / self.language, self.folder, dirs_exist_ok=True)
        return self

    def lint(self) -> None:
        here = self.folder
        match self.language:
            case "rust":
                run("cargo", "fmt", "--check", cwd=here)
                target = ["--release", "--target", "wasm32-wasip2"]
                run("cargo", "clippy", *target, "--", "--deny", "warnings", cwd=here)
            case "python":
                run("ruff", "check", cwd=here)
                run("ruff", "format", "--check", cwd=here)
                run("mypy", cwd=here)
            case "js":
                config = SUITE / "node/eslint.config.js"
                run("eslint", "--config", config, "--max-warnings", 0, "*.js", cwd=here)
                run("node_modules/.bin/tsc", "--project", "jsconfig.json", cwd=here)
            case "ts":
                run("node_modules/.bin/tsc", "--noUnusedLocals", "--noUnusedParameters", cwd=here)
            case "go":
                assert run("gofmt", "-l", ".", cwd=here) == ""
                run("go", "vet", ".", "./export_wit_world", cwd=here, GOOS="wasip1", GOARCH="wasm")
            case "c":
                flags = ["--target=wasm32-wasi", "@compile_flags.txt", "-Wall", "-Werror"]
                run("clang", *flags, "-fsyntax-only", *here.glob("*.c"), cwd=here)
