"""Cuts one partition's rows into row groups and files, by the bytes that reach the disk."""

import pyarrow as pa

from reconciler.core.files import NewFile, Partition
from reconciler.core.units import GIB, MIB
from reconciler.iceberg.rewrite.output import Output
from reconciler.maintenance.compaction.sizing import OVERSIZED, SMALL, even_files

_FULLEST = 1.22
"""The largest file to aim for, as a multiple of the target size. It leaves room below 125% for a larger footer."""
_WORTH_A_TRIAL = 8 * MIB


class RollingWriter:
    def __init__(
        self, output: Output, spec_id: int, partition: Partition, target: int, memory: int, rows: int, into: int | None
    ) -> None:
        """`rows` is how many rows will be written, and is used to even out the files.

        It must be exact if `into` gives a number of files. Otherwise it is an estimate, or 0 if unknown.
        """
        self._output, self._place, self._target = output, (spec_id, partition), target
        self._limit = min(memory // 3, GIB)
        self._left, self._into = rows, into
        self._held: list[pa.Table] = []
        self._held_size = 0
        self._files: list[NewFile] = []
        self._rows = self._groups = self._body = 0  # of the open file
        self._recent_rows = self._recent_size = 0.0

    def write(self, rows: pa.Table) -> None:
        self._held.append(rows)
        self._held_size += rows.nbytes
        while self._held_size >= self._limit:
            self._write_group(last=False)

    def close(self) -> list[NewFile]:
        while self._held:
            self._write_group(last=True)
        self._roll()
        return self._files

    def _write_group(self, last: bool) -> None:
        output, held = self._output, pa.concat_tables(self._held)
        output.calibrate(held, max(self._left, len(held)), self._target)
        rows = held.slice(0, max(1, int(output.row_group_size / output.row_size)))
        if self._into:
            rows = rows.slice(0, -(-(self._left + self._rows) // max(self._into - len(self._files), 1)) - self._rows)
        else:
            rows = self._fitting(rows, len(held) if last else max(self._left, len(held)))
        if not len(rows):
            assert self._rows, "an empty file takes at least one row"
            self._roll()
            return
        if not self._rows:
            output.start(*self._place)
        size = output.write(rows)
        self._rows, self._groups, self._body = self._rows + len(rows), self._groups + 1, self._body + size
        self._recent_rows, self._recent_size = self._recent_rows / 2 + len(rows), self._recent_size / 2 + size
        output.row_size = self._recent_size / self._recent_rows
        self._left -= len(rows)
        rest = held.slice(len(rows))
        self._held, self._held_size = ([rest], rest.nbytes) if len(rest) else ([], 0)

    def _fitting(self, rows: pa.Table, left: int) -> pa.Table:
        """As many of `rows` as belong in the open file: none if it is full."""
        output = self._output
        target = max(self._target, 3 * (output.footer + output.footer_per_group))
        used = self._body + output.footer + self._groups * output.footer_per_group
        total = used + left * output.row_size
        files = even_files(total, target)
        if files != 1:
            goal = total / files if files else target
            if self._rows and used >= 0.97 * goal:
                return rows.slice(0, 0)
            rows = rows.slice(0, max(1, int((goal - used) / output.row_size)))
        # The next rows may compress far worse than the last, so only their size in memory, or a trial, is certain.
        room = _FULLEST * target - used - output.footer_per_group
        while (size := rows.nbytes) > room:
            if room < _WORTH_A_TRIAL or len(rows) == 1:
                size = output.trial(rows)[0]
            if size <= room:
                break
            if len(rows) == 1:
                overfills = used >= SMALL * target or used + size >= 0.95 * OVERSIZED * target
                return rows.slice(0, 0) if self._rows and overfills else rows
            rows = rows.slice(0, max(1, int(len(rows) * 0.95 * room / size)))
        return rows

    def _roll(self) -> None:
        if self._rows:
            self._files.append(self._output.finish())
            self._rows = self._groups = self._body = 0
