import json
from datetime import timedelta
from pathlib import Path

from reconciler.core.drop_trace import read_trace
from reconciler.core.policy import Policy, RowRetention
from reconciler.core.record import Commit, FormerColumn, read_record


def sample(name):
    return read_record(json.loads(Path(__file__).with_name(name).read_bytes()))


def test_the_record():
    record = sample("record-2.json")
    rows = RowRetention(("ts",), timedelta(days=400))
    assert record.policy == Policy(rows=rows, snapshots=timedelta(days=7), allow=("mass-expiry",), owns_files=True)
    assert (record.table, record.dropped_columns, record.retention_column_id) == ("db.t", (("total",),), 3)
    assert (record.revision, record.former_columns) == (2, (FormerColumn(0, "total", 2),))
    assert record.commit == Commit("092bd357cb34", 1798866495, edited=False, earlier=("d2c849bc4e84",))


def test_version_1_claims_nothing_that_it_did_not_store():
    record = sample("table-properties-1.json")
    assert (record.retention_column_id, record.former_columns, record.revision, record.commit) == (None, (), 0, None)


def test_a_rename():
    assert read_trace({"reconcile.renamed.t": '["new","u"]'}, "t", "iceberg").renamed_to == ("new", "u")
