"""Finds the rows that delete files remove. It keeps one bit a row, however many delete files there are."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyiceberg.types import LongType, NestedField, StringType

from reconciler.core.errors import ReconcileError
from reconciler.core.files import Content, DataFile
from reconciler.iceberg.manifests.schemas import DELETED_PATH_COLUMN
from reconciler.iceberg.rewrite.columns import leaf
from reconciler.iceberg.rewrite.keys import comparable
from reconciler.iceberg.rewrite.reader import Reader
from reconciler.iceberg.rewrite.sorting import rebatched
from reconciler.maintenance.compaction.deletes import DeleteIndex, place

Numbers = NDArray[np.int64]
FieldPath = tuple[NestedField, ...]

_POSITION = (
    NestedField(DELETED_PATH_COLUMN, "file_path", StringType(), True),
    NestedField(2147483545, "pos", LongType(), True),
)
_HASHING = 128
"""The memory that matching takes for each row, in bytes, not counting its key."""


class _Rows:
    """Numbers the rows of some files from 0, as a reader yields them."""

    def __init__(self, files: Sequence[DataFile]) -> None:
        self.starts = np.array([0, *accumulate(file.rows for file in files)], np.int64)
        self.sequences = np.array([file.sequence for file in files], np.int64)

    def file_of(self, rows: Numbers) -> Numbers:
        return np.searchsorted(self.starts, rows, side="right") - 1


class DeletedRows:
    """A bitmap of the deleted rows of `files`, whose rows are numbered consecutively from 0."""

    def __init__(
        self, reader: Reader, files: Sequence[DataFile], index: DeleteIndex, find: Callable[[int], FieldPath]
    ) -> None:
        self._reader, self._files, self._rows = reader, files, _Rows(files)
        self._bits = np.zeros(self._rows.starts[-1] // 8 + 1, np.uint8)
        positions: dict[str, DataFile] = {}
        # Equality deletes with the same columns and partition differ in nothing but their sequence numbers.
        families: dict[object, tuple[dict[str, DataFile], set[int]]] = defaultdict(lambda: ({}, set()))
        for number, file in enumerate(files):
            for delete in index.for_file(file):
                if delete.content == Content.POSITION_DELETES:
                    positions[delete.path] = delete
                else:
                    deletes, targets = families[delete.equality_ids, place(delete)]
                    deletes[delete.path] = delete
                    targets.add(number)
        if positions:
            self._by_position(list(positions.values()))
        for deletes, targets in families.values():
            newest_first = sorted(deletes.values(), key=lambda delete: -delete.sequence)
            self._by_equality(newest_first, sorted(targets), [find(i) for i in newest_first[0].equality_ids])

    def mask(self, start: int, rows: int) -> NDArray[np.bool_]:
        bits = np.unpackbits(self._bits[start // 8 : (start + rows) // 8 + 1], bitorder="little")
        return bits[start % 8 : start % 8 + rows].view(bool)

    def per_file(self) -> list[int]:
        starts = self._rows.starts.tolist()
        return [int(np.count_nonzero(self.mask(starts[at], file.rows))) for at, file in enumerate(self._files)]

    def _mark(self, files: Numbers, positions: Numbers) -> None:
        rows = self._rows.starts[files] + positions
        np.bitwise_or.at(self._bits, rows >> 3, (1 << (rows & 7)).astype(np.uint8))

    def _by_position(self, deletes: list[DataFile]) -> None:
        paths = pa.array([file.path for file in self._files], pa.string())
        if len(paths.unique()) < len(paths):
            raise ReconcileError("the table lists a data file twice: remove the duplicate with the tool that added it")
        lengths, origin = np.diff(self._rows.starts), _Rows(deletes)
        reader = replace(self._reader, names={field.field_id: [field.name] for field in _POSITION})
        for start, rows in _numbered(reader.read(deletes, _POSITION)):
            named = pc.index_in(rows["file_path"], paths).fill_null(-1).to_numpy()
            hits = np.flatnonzero(named >= 0)
            files, positions = named[hits], rows["pos"].to_numpy()[hits]
            applies = origin.sequences[origin.file_of(hits + start)] >= self._rows.sequences[files]
            applies &= (positions >= 0) & (positions < lengths[files])
            self._mark(files[applies], positions[applies])

    def _by_equality(self, deletes: list[DataFile], targets: list[int], paths: list[FieldPath]) -> None:
        """Apply equality deletes, with one pass over the data for each batch of keys that fits in memory."""
        files = [self._files[number] for number in targets]
        origin, data, numbers = _Rows(deletes), _Rows(files), np.array(targets)
        for first_key, keys in self._keys(deletes, paths):
            for start, values in self._keys(files, paths):
                matches = _first_matches(values, keys)  # the first is also the newest
                hits = np.flatnonzero(matches >= 0)
                owners = data.file_of(hits + start)
                applies = origin.sequences[origin.file_of(matches[hits] + first_key)] > data.sequences[owners]
                self._mark(numbers[owners[applies]], (hits + start - data.starts[owners])[applies])

    def _keys(self, files: Sequence[DataFile], paths: list[FieldPath]) -> Iterator[tuple[int, pa.Table]]:
        # Two paths may start at the same struct, or at columns of the same name in different schemas, so each gets a
        # unique name.
        paths = [
            (path[0].model_copy(update={"name": f"{path[0].name} {at}"}), *path[1:]) for at, path in enumerate(paths)
        ]
        names = [path[0].name for path in paths]
        pieces = (
            pa.Table.from_arrays([comparable(leaf(rows, path).combine_chunks()) for path in paths], names)
            for rows in self._reader.read(files, [path[0] for path in paths])
        )
        return _numbered(rebatched(pieces, self._reader.memory // 4, _HASHING))


def _numbered(pieces: Iterable[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
    start = 0
    for piece in pieces:
        yield start, piece
        start += len(piece)


def _first_matches(values: pa.Table, keys: pa.Table) -> Numbers:
    """For each row of `values`, the first equal row of `keys`, or -1. NULL equals NULL, and nothing else."""

    def first(these: pa.Array, among: pa.Array) -> pa.Array:
        return pc.index_in(these, among, skip_nulls=False).cast(pa.int64())

    found, own = values.column(0), keys.column(0)
    for value, key in zip(values.columns[1:], keys.columns[1:], strict=True):
        # Folds the columns so far and the next into one number.
        found = pc.add(pc.multiply(first(found, own), len(keys)), first(value, key))
        own = pc.add(pc.multiply(first(own, own), len(keys)), first(key, key))
    matches: Numbers = first(found, own).fill_null(-1).to_numpy()
    return matches
