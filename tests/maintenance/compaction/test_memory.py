"""Rows are decoded in small pieces, however well their encoding hides that they turn huge."""

import pyarrow as pa
import pytest

from reconciler.iceberg.rewrite import reader
from tests.maintenance.compaction.foreign import map_names
from tests.maintenance.compaction.tables import add, compact, create, live_files, write

SHORT, HUGE = 100_000, 1_000


def texts(first="a"):
    return pa.DictionaryArray.from_arrays([0] * SHORT + [1] * HUGE, [first, "x" * 50_000]).dictionary_decode()


def in_lists():
    return pa.ListArray.from_arrays([0] * SHORT + list(range(HUGE + 1)), texts()[SHORT:])


def long_lists():
    return pa.ListArray.from_arrays([0] * SHORT + list(range(0, 5000 * HUGE + 1, 5000)), pa.repeat(7, 5000 * HUGE))


def beside_a_large_dictionary():
    return pa.concat_arrays([pa.array([f"{number * 7919 % 99991:x}" for number in range(SHORT)]), texts()[SHORT:]])


CASES = {
    "dictionary": (texts, {}),
    "a later row group": (texts, {"row_group_size": SHORT + 10}),
    "a large dictionary": (beside_a_large_dictionary, {}),
    "Arrow's dictionary type": (lambda: texts().dictionary_encode(), {"store_schema": True}),
    "plain": (texts, {"use_dictionary": False}),
    "shared prefixes": (texts, {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}),
    "in a struct": (lambda: pa.StructArray.from_arrays([texts().cast(pa.binary())], ["x"]), {}),
    "after empty lists": (in_lists, {}),
    "long lists": (long_lists, {}),
}


@pytest.mark.parametrize(("make", "options"), CASES.values(), ids=CASES)
def test_short_rows_then_huge_ones(lake, monkeypatch, make, options):
    lake.configure(compaction={"memory": "16MB"})
    values = make()
    table = create(lake, pa.schema([("v", pa.string() if pa.types.is_dictionary(values.type) else values.type)]))
    map_names(table)
    add(table, write(table, pa.table({"v": values}), as_is=True, **{"store_schema": False} | options))
    sizes, convert = [], reader._converted

    def measured(*arguments):
        piece = convert(*arguments)
        sizes.append(piece.nbytes)
        return piece

    monkeypatch.setattr(reader, "_converted", measured)
    compact(lake, "--all")

    assert sum(file.record_count for file in live_files(lake)) == SHORT + HUGE
    assert sum(sizes) > 40_000_000 and max(sizes) < 8 * 2**20
