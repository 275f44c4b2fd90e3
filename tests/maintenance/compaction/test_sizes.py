"""Which files are rewritten, how large they come out, and that the next plan is empty."""

import numpy as np
import pyarrow as pa
import pytest

from reconciler.maintenance.compaction.sizing import even_files
from tests.maintenance.compaction.tables import (
    NOISE,
    add,
    compact,
    create,
    declare,
    fill,
    ids,
    live_files,
    paths,
    write,
)

TARGET = 100 * 1024


def assert_near_target(lake):
    sizes = sorted(file.file_size_in_bytes / TARGET for file in live_files(lake))
    assert all(size >= 0.75 for size in sizes[1:]) and sizes[-1] <= 1.25, sizes


@pytest.mark.parametrize(
    "sizes",
    [[500] * 27, [1000] * 35, [1500] * 150, [6000] * 9, [80_000], [3] * 60, [25_000, 10, 4000, 31_000]],
    ids=lambda sizes: f"{len(sizes)}x{sizes[0]}",
)
def test_all_files_but_one_come_out_near_the_target(lake, sizes):
    fill(create(lake), sizes)
    declare(lake, target_size="100KB")
    lake.apply()
    assert_near_target(lake)
    assert ids(lake) == list(range(sum(sizes)))
    lake.assert_converged()


@pytest.mark.parametrize(("before", "after"), [("none", "zstd"), ("zstd", "uncompressed")], ids=["shrink", "grow"])
def test_files_that_shrink_or_grow_converge(lake, before, after):
    table = create(lake, **{"write.parquet.compression-codec": after})
    rows = [{"id": i, "part": f"{i} {'text ' * 20}", "noise": 0.5} for i in range(30_000)]
    add(table, *(write(table, rows[at : at + 500], compression=before) for at in range(0, len(rows), 500)))
    declare(lake, target_size="100KB")
    lake.apply()
    assert_near_target(lake)
    assert ids(lake) == list(range(30_000))
    lake.assert_converged()


def test_rows_that_stop_compressing_do_not_overfill_a_file(lake):
    table = create(lake)
    random = np.random.default_rng(1)
    texts = ["same" * 25] * 20_000 + [random.bytes(50).hex() for _ in range(10_000)]
    add(table, write(table, pa.table([range(30_000), texts, [0.0] * 30_000], schema=NOISE)))
    compact(lake, "--target-size", "100KB")
    assert_near_target(lake)
    assert ids(lake) == list(range(30_000))


@pytest.mark.parametrize("row_size", [65_000, 110_000, 300_000])
def test_huge_rows_converge(lake, row_size):
    table = create(lake, pa.schema([("id", pa.int64()), ("blob", pa.binary())]))
    rows = [{"id": i, "blob": np.random.default_rng(i).bytes(row_size)} for i in range(12)]
    add(table, write(table, rows[:6]), *(write(table, [row]) for row in rows[6:]))
    declare(lake, target_size="100KB")
    lake.apply()
    assert ids(lake) == list(range(12))
    lake.assert_converged()


def test_a_target_below_a_wide_tables_footer_converges(lake):
    rows = pa.table({f"column{number}": range(500) for number in range(150)})
    table = create(lake, rows.schema)
    add(table, write(table, rows))
    declare(lake, target_size="10KB")
    lake.apply()
    lake.assert_converged()
    assert sum(file.record_count for file in live_files(lake)) == 500


def test_new_small_files_leave_full_sized_ones_alone(lake):
    table = create(lake)
    fill(table, [1000] * 40)
    declare(lake, target_size="100KB")
    lake.apply()
    full = {file.file_path for file in live_files(lake) if file.file_size_in_bytes >= 0.75 * TARGET}
    fill(lake.table("db.t"), [10] * 3, start=40_000)
    lake.assert_converged()
    fill(lake.table("db.t"), [10] * 2, start=40_030)
    lake.apply()
    assert len(full) > 2 and full < paths(lake) and len(paths(lake) - full) == 1


def test_files_are_not_rewritten_into_as_many(lake):
    fill(create(lake), [5900, 5900])
    before = paths(lake)
    assert [0.6 < file.file_size_in_bytes / TARGET < 0.75 for file in live_files(lake)] == [True, True]
    compact(lake, "--target-size", "100KB")
    assert paths(lake) == before


def test_the_tables_own_target_size_counts(lake):
    fill(create(lake, **{"write.target-file-size-bytes": str(TARGET)}), [1000] * 30)
    compact(lake)
    assert len(paths(lake)) > 1
    assert_near_target(lake)


def test_only_sizes_that_cannot_be_shared_evenly_end_in_a_small_file():
    assert [size for size in range(1, 2000) if even_files(size, 100) is None] == list(range(121, 160))
