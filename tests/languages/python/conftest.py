"""Gives each test a broker, and each language's tests one built handler to share."""

from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("project", "support")

from echo import start_echo  # noqa: E402
from project import SOURCES, Project, in_two_lanes  # noqa: E402
from support import Broker, start_broker  # noqa: E402


@pytest.fixture(scope="session", params=in_two_lanes(SOURCES))
def language(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(scope="session")
def handler(language: str, tmp_path_factory: pytest.TempPathFactory) -> Project:
    return Project.new(tmp_path_factory.mktemp(language), language).build()


@pytest.fixture
def broker(tmp_path: Path) -> Iterator[Broker]:
    with start_broker(tmp_path) as started:
        yield started


@pytest.fixture
def host() -> Iterator[str]:
    with start_echo() as address:
        yield address
