"""The spellings of `--partition` on an Iceberg table, and the Spark predicate that each gives."""

import pytest

from reconciler.core.files import DataFile
from reconciler.core.layout import PartitionField, Spec, Transform
from reconciler.core.table import Definition, LiveTable
from reconciler.core.types import Field, Primitive
from reconciler.maintenance.compaction.scope import find_scope

COLUMNS = (Field("dt", Primitive("string")), Field("hr", Primitive("int")), Field("id", Primitive("long")))
FIELDS = (
    PartitionField(("dt",), name="dt"),
    PartitionField(("hr",), name="hr"),
    PartitionField(("id",), Transform("bucket", 4), "shard"),
)
LIVE = LiveTable(("db", "t"), "iceberg", "1", Definition(COLUMNS), specs=(Spec(0, FIELDS),))
PARTITIONS = {"a": ("d0", 1, 0), "b": ("d0", 2, 1), "c": ("d1", 1, 0), "d": ("x/y", None, 1)}


def scope_of(*selectors):
    files = [DataFile(path, 1, 1, partition=partition) for path, partition in PARTITIONS.items()]
    return find_scope([tuple(each.split("=", 1)) for each in selectors], LIVE, files)


@pytest.mark.parametrize(
    ("selectors", "files", "predicate", "exact"),
    [
        (["DT='d0'"], "ab", "`dt` = 'd0'", True),
        (["dt=d0/hr=2"], "b", "`dt` = 'd0' AND `hr` = 2", True),
        (["dt=x/y"], "d", "`dt` = 'x/y'", True),
        (["dt=x%2Fy/hr=null"], "d", "`dt` = 'x/y' AND `hr` IS NULL", True),
        (["dt=d1", "dt=d0", "hr=1"], "ac", "((`dt` = 'd1') OR (`dt` = 'd0')) AND `hr` = 1", True),
        (["dt=d0/shard=1"], "b", "`dt` = 'd0'", False),
        (["bucket(4, id)=1"], "bd", None, False),
    ],
)
def test_selectors_give_files_and_a_predicate(selectors, files, predicate, exact):
    scope = scope_of(*selectors)
    assert ("".join(file.path for file in scope.files), scope.predicate, scope.exact) == (files, predicate, exact)


def test_a_selector_that_matches_nothing_lists_the_choices():
    assert scope_of("dt=d1/hr=2").message.endswith("The values are: 1")
    assert scope_of("dt=d1/minute=2").message.endswith("Use one of: dt, hr, shard")
