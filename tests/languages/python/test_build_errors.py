"""What `plugin build` says when it lacks a tool, or must not go on."""

import shutil
from pathlib import Path

import pytest

from project import Project
from support import VERDICT, attempt

INSTALL_CLANG = "apt install clang lld wasi-libc libclang-rt-dev-wasm32"


def complaint(project: Project, **env: str) -> str:
    project.plugin.write_text("from an earlier build")
    failed = attempt(VERDICT, "plugin", "build", cwd=project.folder, **env)
    assert failed.returncode != 0
    assert not project.plugin.exists()
    return failed.stderr


def only_tool(folder: Path, name: str, script: str) -> str:
    """A PATH with nothing but this shell script."""
    tool = folder / "bin" / name
    tool.parent.mkdir()
    tool.write_text(f"#!/bin/sh\n{script}\n")
    tool.chmod(0o755)
    return str(tool.parent)


@pytest.mark.parametrize(
    ("lang", "tool", "install"),
    [
        ("rust", "rustc", "rustup"),
        ("python", "python3", "apt install python3 python3-venv"),
        ("js", "npm", "apt install nodejs npm"),
        ("ts", "npm", "apt install nodejs npm"),
        ("go", "go", "apt install golang-go"),
        ("c", "clang", INSTALL_CLANG),
    ],
)
def test_a_missing_tool_is_named(lang: str, tool: str, install: str, tmp_path: Path) -> None:
    said = complaint(Project.new(tmp_path, lang), PATH=str(tmp_path))
    assert f"{tool} is missing" in said and install in said


def test_a_missing_rust_target_is_named(tmp_path: Path) -> None:
    rustc = f'exec "{shutil.which("rustc")}" --sysroot "{tmp_path}" "$@"'
    said = complaint(Project.new(tmp_path, "rust"), PATH=only_tool(tmp_path, "rustc", rustc))
    assert "rustup target add wasm32-wasip2" in said


@pytest.mark.parametrize(
    ("option", "part"), [("--sysroot", "wasi-libc"), ("-resource-dir", "runtime library")]
)
def test_a_missing_part_of_clang_is_named(option: str, part: str, tmp_path: Path) -> None:
    clang = f'PATH=/usr/bin:/bin exec "{shutil.which("clang")}" "$@" "{option}={tmp_path}"'
    said = complaint(Project.new(tmp_path, "c"), PATH=only_tool(tmp_path, "clang", clang))
    assert part in said.split("is missing")[0] and INSTALL_CLANG in said


def test_a_folder_that_is_not_a_project_is_left_alone(tmp_path: Path) -> None:
    (tmp_path / "package.json").write_text("{}")
    (tmp_path / "plugin.wasm").write_text("mine")
    assert "verdict plugin new" in attempt(VERDICT, "plugin", "build", tmp_path).stderr
    assert (tmp_path / "plugin.wasm").read_text() == "mine"


def test_a_users_own_bindings_folder_is_not_replaced(tmp_path: Path) -> None:
    project = Project.new(tmp_path, "go")
    mine = project.folder / "bindings/mine.go"
    mine.parent.mkdir()
    mine.write_text("package bindings")
    assert "in the way" in complaint(project)
    assert mine.exists()
