"""Files that are rewritten together, and how a large set is cut into pieces that commit on their own."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from math import ceil

from reconciler.core.files import DataFile
from reconciler.maintenance.compaction.deletes import PartitionKey, place
from reconciler.maintenance.compaction.sizing import expected_files, worth_merging

LARGEST_GROUP = 10
"""In target sizes. It bounds the work that a kill or a conflict loses, and the disk that a sort needs."""
_SMALLEST_SHARE = 2.5
"""In target sizes. A smaller piece is likely to end in a small file, which must be merged again."""


@dataclass(frozen=True)
class Group:
    files: tuple[DataFile, ...]
    """Of one partition, unless they move."""
    moves: bool = False
    """The rows go into the current spec's partitions."""
    into: int | None = None
    """An exact number of files to write."""
    deletes: int = 0
    """How many delete files apply to its partition's files."""
    needed: frozenset[str] = frozenset()
    """The files that are worth a rewrite even if no fewer come out."""
    repeatable: bool = False
    """The same command would choose the new files again, so only their age tells what is still to do."""

    @cached_property
    def size(self) -> int:
        return sum(file.size for file in self.files)

    def files_out(self, target: int) -> int:
        return expected_files(self.size, target) if self.into is None else self.into

    def gain(self, target: int) -> float:
        """The files that readers no longer open, per byte rewritten."""
        fewer = max(len(self.files) - self.files_out(target), 0)
        return (fewer + self.deletes + bool(self.needed)) / max(self.size, 1)

    def rank(self, target: int) -> tuple[int, float]:
        """The lowest goes first."""
        return min(file.sequence for file in self.files) if self.repeatable else 0, -self.gain(target)

    def part(self, paths: Set[str], target: int) -> "Group | None":
        """Only these files, if rewriting them is any use."""
        files = tuple(file for file in self.files if file.path in paths)
        useful = not self.needed.isdisjoint(paths) or worth_merging([file.size for file in files], target, 2)
        return replace(self, files=files) if useful and self.into is None else None

    def within(self, size: int, target: int) -> "Group | None":
        """As much of the group as `size` bytes allow, if that is any use."""
        if self.size <= size:
            return self
        ordered = self.files if self.repeatable else sorted(self.files, key=lambda file: file.size)
        needed = [file for file in ordered if file.path in self.needed]
        return self.part(_fitting(ordered, size), target) or self.part(_fitting(needed, size), target)


def _fitting(files: Sequence[DataFile], size: int) -> set[str]:
    return {file.path for file in files[: bisect_right(list(accumulate(file.size for file in files)), size)]}


def by_partition(files: Iterable[DataFile]) -> list[tuple[DataFile, ...]]:
    """Each partition's files in the order of their arrival, which keeps rows of one time together."""
    found: dict[PartitionKey, list[DataFile]] = {}
    for file in sorted(files, key=lambda file: file.sequence):
        found.setdefault(place(file), []).append(file)
    return [tuple(each) for each in found.values()]


def divide(groups: Sequence[Group], target: int, lanes: int) -> list[Group]:
    """Cut groups so that none is too large and `lanes` workers finish together. The most useful come first."""
    total = sum(group.size for group in groups)
    pieces = []
    for group in groups:
        parts = ceil(group.size / (LARGEST_GROUP * target))
        if group.size * lanes > total:
            worthwhile = group.into or int(group.size / (_SMALLEST_SHARE * target))
            parts = max(parts, min(ceil(parts / lanes) * lanes, worthwhile))
        pieces += _cut_exactly(group, group.into, parts) if group.into else _cut(group, parts)
    return sorted(pieces, key=lambda piece: piece.rank(target))


def _cut(group: Group, parts: int) -> list[Group]:
    if parts <= 1:
        return [group]
    ends = list(accumulate(file.size for file in group.files))
    cuts = sorted({0, len(ends), *(bisect_left(ends, group.size * part / parts) + 1 for part in range(1, parts))})
    return [replace(group, files=group.files[a:b], deletes=ceil(group.deletes / parts)) for a, b in pairwise(cuts)]


def _cut_exactly(group: Group, into: int, parts: int) -> list[Group]:
    """Cut only where an input file ends within 1% of where an output file would."""
    if group.deletes or parts <= 1:
        return [group]
    ends = list(accumulate(file.rows for file in group.files))
    each = ends[-1] / into
    cuts = {0: 0, into: len(ends)}
    for outputs in {into * part // parts for part in range(1, parts)} - {0}:
        at = bisect_left(ends, (outputs - 0.01) * each)
        if abs(ends[at] - outputs * each) <= 0.01 * each and each >= 100:
            cuts[outputs] = at + 1
    return [replace(group, files=group.files[cuts[a] : cuts[b]], into=b - a) for a, b in pairwise(sorted(cuts))]
