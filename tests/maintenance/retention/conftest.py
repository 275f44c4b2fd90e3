import uuid
from datetime import datetime

import pytest

from reconciler.catalogs.catalog import Catalog
from reconciler.run import applying, planning
from tests.maintenance.retention.scene import Scene
from tests.support.lakehouse import Lakehouse


@pytest.fixture
def stage(request, tmp_path, monkeypatch):
    """`stage(place, java)` makes a scene. Places with a server need the test to be marked `jvm`, as does `java`."""

    def make(place="local", java=False):
        service = request.getfixturevalue
        s3 = service("s3") if place in ("s3", "glue") else None
        catalog = None
        if place == "s3":
            catalog = {"type": "sql", "uri": f"sqlite:///{tmp_path}/c.db", "warehouse": s3.new_bucket()} | s3.properties
        elif place == "glue":
            service("glue").reset()
            catalog = service("glue").catalog_properties()
        elif place == "rest":
            catalog = service("rest_catalog").new(warehouse=f"file://{tmp_path}/warehouse").catalog_properties()
        elif place == "hive":
            catalog = service("metastore").catalog_properties()
        name = f"db_{uuid.uuid4().hex[:8]}.t" if place == "hive" else "db.t"
        scene = Scene(Lakehouse(tmp_path / "lake", catalog), service("judge") if java else None, s3, name)

        class Clock(datetime):
            @classmethod
            def now(cls, tz=None):
                return scene.now or datetime.now(tz)

        for module in (planning, applying):
            monkeypatch.setattr(module, "datetime", Clock)
        return scene

    return make


@pytest.fixture(params=["local", pytest.param("s3", marks=pytest.mark.jvm)])
def scene(request, stage):
    """On local files read by PyIceberg, and on S3 read by Java."""
    return stage(request.param, java=request.param == "s3")


@pytest.fixture
def local(stage):
    return stage()


@pytest.fixture
def java(stage, judge):
    return stage(java=True)


@pytest.fixture
def before_commit(monkeypatch):
    """`before_commit(rival, times)` lets another writer in just before each of our next commits is sent."""

    def arrange(rival, times=1):
        send, turns = Catalog.commit, [rival] * times

        def raced(*arguments):
            if turns:
                turns.pop()()
            return send(*arguments)

        monkeypatch.setattr(Catalog, "commit", raced)
        return turns

    return arrange
