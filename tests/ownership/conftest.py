import pytest

from reconciler.iceberg import foreign_metadata
from tests.hive.conftest import hive  # noqa: F401
from tests.maintenance.retention.conftest import local, scene, stage  # noqa: F401


@pytest.fixture(autouse=True)
def _no_commit_is_on_its_way(monkeypatch):
    monkeypatch.setattr(foreign_metadata, "COMMIT_SECONDS", 0)
