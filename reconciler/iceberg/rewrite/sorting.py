"""Sorts any number of rows in bounded memory, through a temporary file if they do not fit."""

import tempfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reconciler.core.errors import ReconcileError
from reconciler.core.units import GIB, KIB
from reconciler.iceberg.rewrite.keys import Key, comparable
from reconciler.iceberg.rewrite.threads import prefetched

_BLOCKS_IN_A_RUN = 128
_SMALLEST_BLOCK = 8 * KIB
_LARGEST_RUN = GIB
"""An Arrow string column holds 2 GiB."""
_SORTING = 16
"""The bytes that sorting takes for each row."""


def rebatched(pieces: Iterable[pa.Table], size: int, per_row: int = 0) -> Generator[pa.Table, None, None]:
    """The same rows, in tables of about `size` bytes that have one chunk each."""
    held: list[pa.Table] = []
    taken = 0
    for piece in pieces:
        held.append(piece)
        taken += piece.nbytes + per_row * len(piece)
        if taken >= min(size, _LARGEST_RUN):
            yield _joined(held)
            taken = 0
    if held:
        yield _joined(held)


def _joined(pieces: list[pa.Table]) -> pa.Table:
    """Empties `pieces`, so that the rows are not held twice."""
    joined = pa.concat_tables(pieces).combine_chunks()
    pieces.clear()
    return joined


def sorted_rows(pieces: Iterable[pa.Table], keys: Sequence[Key], memory: int) -> Generator[pa.Table, None, None]:
    stream = iter(pieces)
    run = next(rebatched(stream, memory // 3, _SORTING), None)
    if run is None:
        return
    if (more := next(stream, None)) is None:
        yield from _blocks(run, _order(_key_table(run, keys), keys), 8)
        return
    runs = prefetched(rebatched(chain([more], stream), memory // 4, _SORTING), 1)
    try:
        with closing(runs), tempfile.TemporaryFile(prefix="reconcile-sort-") as file:
            spill = _Spill(file, keys)
            while run is not None:
                spill.add(run)
                del run
                run = next(runs, None)
            yield from spill.merged(memory // 8)
    except OSError as error:
        raise ReconcileError(
            f"cannot sort in {tempfile.gettempdir()}: {error}. Point TMPDIR at a folder with more free space"
        ) from error


def _key_table(rows: pa.Table, keys: Sequence[Key]) -> pa.Table:
    return pa.table({str(at): comparable(key.values(rows)) for at, key in enumerate(keys)})


def _order(values: pa.Table, keys: Sequence[Key]) -> pa.Array:
    """Return the indices of a stable sort."""
    return pc.sort_indices(
        values,
        [
            (str(at), "descending" if key.descending else "ascending", "at_start" if key.nulls_first else "at_end")
            for at, key in enumerate(keys)
        ],
    )


def _blocks(rows: pa.Table, order: pa.Array, blocks: int) -> Iterator[pa.Table]:
    step = len(order) // blocks + 1
    for start in range(0, len(order), step):
        block = rows.take(order.slice(start, step))
        # The widest rows may sort next to each other, and a block of them would be most of `rows`.
        part = len(block) // (block.nbytes * blocks // (2 * rows.nbytes + 1) + 1) + 1
        yield from (block.slice(at, part) for at in range(0, len(block), part))


class _Spill:
    """Sorted runs in a temporary file, each cut into blocks.

    Blocks are read back in the order of their first keys. All rows up to the first key of the next unread block are
    then in memory, and can be yielded. At most one block of each run stays in memory.
    """

    def __init__(self, file: IO[bytes], keys: Sequence[Key]) -> None:
        self._file, self._keys = file, keys
        self._places: list[tuple[int, int]] = []
        self._firsts: list[pa.Table] = []

    def add(self, run: pa.Table) -> None:
        values = _key_table(run, self._keys)
        order = _order(values, self._keys)
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        starts = [0]
        # The more runs there are, the smaller their blocks, so that one of each still fits in memory.
        blocks = min(max(_BLOCKS_IN_A_RUN, 2 * len(self._firsts)), run.nbytes // _SMALLEST_BLOCK + 1)
        for block in _blocks(run, order, blocks):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, block.schema, options=options) as writer:
                writer.write_table(block)
            self._places.append((self._file.tell(), self._file.write(sink.getvalue())))
            starts.append(starts[-1] + len(block))
        self._firsts.append(values.take(order.take(starts[:-1])))

    def merged(self, size: int) -> Iterator[pa.Table]:
        firsts = _joined(self._firsts)
        held: list[pa.Table] = []
        loaded = carried = 0
        for number in _order(firsts, self._keys).to_pylist():
            if loaded >= max(size, carried):
                rows = _joined(held)
                order = _order(pa.concat_tables([_key_table(rows, self._keys), firsts.slice(number, 1)]), self._keys)
                bound = int(np.argmax(order.to_numpy()))
                yield from _blocks(rows, order[:bound], 4)
                held, loaded = [rows.take(order[bound + 1 :])], 0
                carried = held[0].nbytes
                del rows
            held.append(self._read(number))
            loaded += held[-1].nbytes
        rows = _joined(held)
        yield from _blocks(rows, _order(_key_table(rows, self._keys), self._keys), 4)

    def _read(self, number: int) -> pa.Table:
        start, length = self._places[number]
        self._file.seek(start)
        return pa.ipc.open_stream(self._file.read(length), options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
