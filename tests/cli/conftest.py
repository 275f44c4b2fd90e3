import os

import pytest

from tests.cli.github import GitHub
from tests.cli.repository import git


@pytest.fixture
def github():
    server = GitHub()
    yield server
    server.close()


@pytest.fixture
def repo(lake):
    """The project is the folder `lake` of a repository."""
    git(lake.root.parent, "init")
    return lake


@pytest.fixture
def in_actions(github, tmp_path):
    """Returns the folder with the runner's files."""
    os.environ.update(github.variables(tmp_path / "runner"))
    return tmp_path / "runner"
