"""What a drop that was stopped half way leaves in its namespace."""

from reconciler.storage.local import LocalStore
from tests.catalogs.kinds import declaration


def test_a_stopped_drop_is_forgotten_once_its_name_is_declared_again(lake, monkeypatch):
    lake.declare(declaration("db.t"))
    lake.apply()
    identity = str(lake.table("db.t").metadata.table_uuid)
    lake.declare({"table": "db.t", "drop": "with_data"})
    with monkeypatch.context() as patch:
        patch.setattr(LocalStore, "delete", lambda self, files: dict.fromkeys(files, "Permission denied"))
        assert lake.run("apply", "--yes").status == 1
    assert "reconcile.dropping.t" in lake.catalog.load_namespace_properties("db")

    lake.declare(declaration("db.t"))
    assert lake.plan().blocked == ["table-was-dropped"]
    lake.declare(declaration("db.t") | {"start_empty": identity})
    lake.apply()
    lake.catalog.drop_table("db.t")
    lake.declare({"table": "db.t", "drop": "with_data"})
    lake.assert_converged()


def test_a_hive_tables_stopped_drop_is_not_an_iceberg_tables(lake):
    intent = '{"version":1,"identity":"a","with_data":true,"location":"/hive/t","metadata_location":null}'
    lake.catalog.create_namespace("db", {"reconcile.dropping.t": intent})
    lake.declare({"table": "db.t", "drop": "with_data"})
    lake.assert_converged()
