"""A table's snapshots, branches and tags."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Literal

from reconciler.core.facts import Question
from reconciler.core.time_format import EPOCH
from reconciler.maintenance.markers import Marker, last_markers

MAIN = "main"
MAX_REF_AGE_PROPERTY = "history.expire.max-ref-age-ms"
FOREVER_MS = 1000 * 365 * 86_400_000
"""Stands for forever, in milliseconds. Engines use the largest long for that, which would overflow a date."""
PUBLISH_TIMEOUT = timedelta(days=14)
"""How long an audit branch or a staged snapshot may wait to be published before it counts as abandoned."""

Staged = Literal["append", "partitions", "other"]
"""What a staged snapshot does. Only an append or an overwrite of partitions can be published after main moves."""


@dataclass(frozen=True, slots=True)
class SnapshotInfo:
    """A snapshot. Times here are milliseconds since 1970."""

    parent: int | None
    time: int
    markers: tuple[Marker, ...] = ()
    staged: Staged | None = None
    """Set if it was written with a `wap.id`, and has not been published."""

    @property
    def is_copy(self) -> bool:
        """Whether it is an empty snapshot that only repeats a marker."""
        return any(marker.is_copy for marker in self.markers)


@dataclass(frozen=True, slots=True)
class Unpublished:
    """A branch that main can be fast-forwarded to, or a staged snapshot that can be cherry-picked."""

    name: str
    since: int
    snapshots: tuple[int, ...]
    """The snapshots that are needed to publish it, starting with its own newest."""
    needs_main_unchanged: bool
    """Whether a rewrite of main's files can make publishing fail."""
    holds_main: bool
    """Whether main must stay unchanged, and is still at the snapshot where the work began."""


@dataclass(frozen=True, slots=True)
class Ref:
    name: str
    head: int
    is_branch: bool = True
    max_ref_age: int | None = None
    max_snapshot_age: int | None = None
    min_snapshots: int | None = None

    def __str__(self) -> str:
        return f"{'branch' if self.is_branch else 'tag'} {self.name}"


@dataclass(frozen=True, slots=True)
class Timeline:
    snapshots: dict[int, SnapshotInfo] = field(default_factory=dict)
    refs: tuple[Ref, ...] = ()
    log: tuple[tuple[int, int], ...] = ()
    """When each snapshot became current, and its id."""

    @property
    def main(self) -> Ref | None:
        return next((ref for ref in self.refs if ref.name == MAIN), None)

    @property
    def branches(self) -> list[Ref]:
        return [ref for ref in self.refs if ref.is_branch]

    def branches_at_main(self) -> list[str]:
        """The branches, main included, whose head is main's."""
        main = self.main
        return [ref.name for ref in self.branches if main and ref.head == main.head]

    def last_markers(self, head: int) -> list[tuple[int, Marker]]:
        """Return the marker that each stream finds when it searches from `head`, with its depth."""
        return list(last_markers(self.snapshots[id_].markers for id_ in self.ancestors(head)))

    def streams(self, now: int) -> list[Marker]:
        """The last markers, on any branch, of the jobs that may still be running or be restarted."""
        return [marker for ref in self.branches for _, marker in self.last_markers(ref.head) if marker.is_needed(now)]

    def unpublished(self) -> Iterator[Unpublished]:
        if (main := self.main) is None:
            return
        on_branches: set[int] = set()
        published = {id_ for _, id_ in self.log}  # main can be behind a branch because it was rolled back
        for ref in self.branches:
            line = list(self.ancestors(ref.head))
            on_branches.update(line)
            if ref.head not in published and main.head in line[1:]:
                ahead = line.index(main.head)
                yield Unpublished(str(ref), self.snapshots[line[ahead - 1]].time, tuple(line[: ahead + 1]), True, True)
        line = list(self.ancestors(main.head))
        for id_, each in self.snapshots.items():
            if each.staged is None or id_ in on_branches:
                continue
            name, on_head = f"staged snapshot {id_}", each.parent == main.head
            if each.staged == "append":
                yield Unpublished(name, each.time, (id_,), False, False)
            elif on_head or (each.staged == "partitions" and each.parent in line):
                yield Unpublished(name, each.time, (id_, *line[: line.index(each.parent or 0) + 1]), True, on_head)

    def waiting(self, now: int) -> list[Unpublished]:
        """The unpublished work that does not yet count as abandoned."""
        return [each for each in self.unpublished() if each.since >= now - millis(PUBLISH_TIMEOUT)]

    def ancestors(self, id_: int | None) -> Iterator[int]:
        for _ in self.snapshots:  # bounded, in case the parents form a cycle
            if id_ is None or id_ not in self.snapshots:
                return
            yield id_
            id_ = self.snapshots[id_].parent

    def after_commits(self, commits: int, time: int) -> "Timeline":
        """Return the timeline with that many more snapshots on main, under ids that no writer uses."""
        main = self.main
        if main is None or not commits:
            return self
        ids = [2**64 + number for number in range(commits)]
        added = {id_: SnapshotInfo(parent, time) for parent, id_ in pairwise([main.head, *ids])}
        return Timeline(
            self.snapshots | added,
            tuple(replace(ref, head=ids[-1]) if ref is main else ref for ref in self.refs),
            (*self.log, *((time, id_) for id_ in ids)),
        )


@dataclass(frozen=True)
class SnapshotTimeline(Question[Timeline]):
    """The table's snapshots and refs. The answer reads only the metadata file."""


def millis(time: datetime | timedelta) -> int:
    return (time - EPOCH if isinstance(time, datetime) else time) // timedelta(milliseconds=1)
