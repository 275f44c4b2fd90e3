"""Decides which snapshots, branches and tags have expired."""

from collections.abc import Iterator, Set
from dataclasses import dataclass
from itertools import takewhile

from reconciler.maintenance.markers import Marker, markers_to_copy
from reconciler.maintenance.timeline import MAIN, Ref, Timeline, Unpublished

Repeats = dict[tuple[str, ...], list[Marker]]
"""For the branches that share a head, the markers to repeat on top of it, in that order."""


@dataclass(frozen=True, slots=True)
class ExpiryLimits:
    """The table's settings, for refs that have none of their own."""

    as_of: int
    max_snapshot_age: int
    min_snapshots: int = 1
    max_ref_age: int | None = None


@dataclass(frozen=True, slots=True)
class Expiry:
    snapshots: frozenset[int] = frozenset()
    refs: tuple[Ref, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.snapshots or self.refs)


def select(timeline: Timeline, limits: ExpiryLimits, repeated: Repeats | None = None) -> Expiry:
    """Select what expires, as Iceberg's spec does, but count a snapshot's age from when it stopped being current.

    It also keeps what other writers depend on: unpublished work, and each branch's history back to the last marker of
    every stream. A plan passes the markers that will have been `repeated` by then.
    """
    due = _due(timeline, limits)
    expired, done = set(due.snapshots), {name for branches in repeated or () for name in branches}
    for ref in timeline.branches:
        if ref not in due.refs and ref.name not in done:
            depths = [depth for depth, marker in timeline.last_markers(ref.head) if marker.is_needed(limits.as_of)]
            expired.difference_update(list(timeline.ancestors(ref.head))[: max(depths, default=-1) + 1])
    return Expiry(frozenset(expired), due.refs)


def markers_to_repeat(timeline: Timeline, limits: ExpiryLimits) -> Repeats:
    """Return the markers that must be copied to the head of each branch before its old snapshots can all expire."""
    due, waiting = _due(timeline, limits), _waiting(timeline, limits)
    fixed = {each.snapshots[0] for each in waiting}
    if timeline.main and any(each.holds_main for each in waiting):
        fixed.add(timeline.main.head)
    by_head: dict[int, list[Ref]] = {}
    for ref in timeline.branches:
        if ref not in due.refs and ref.head not in fixed:
            by_head.setdefault(ref.head, []).append(ref)
    repeats: Repeats = {}
    for head, refs in by_head.items():
        names = tuple(sorted(ref.name for ref in refs))
        if MAIN not in names and any(ref.max_ref_age or limits.max_ref_age for ref in refs):
            continue  # a ref's age is that of its head, so a new head would prolong its life
        gap = first_expired(timeline, head, due.snapshots)
        if markers := markers_to_copy(timeline.last_markers(head), gap, limits.as_of):
            repeats[names] = markers
    return repeats


def first_expired(timeline: Timeline, head: int, expired: Set[int]) -> int:
    """Return the depth of the first expired ancestor of `head`, where a job's search for its marker stops."""
    return sum(1 for _ in takewhile(lambda id_: id_ not in expired, timeline.ancestors(head)))


def _is_past_max_age(ref: Ref, timeline: Timeline, limits: ExpiryLimits) -> bool:
    age = ref.max_ref_age or limits.max_ref_age
    head = timeline.snapshots.get(ref.head)
    return ref.name != MAIN and age is not None and head is not None and head.time < limits.as_of - age


def _waiting(timeline: Timeline, limits: ExpiryLimits) -> list[Unpublished]:
    outlived = {str(ref) for ref in timeline.refs if _is_past_max_age(ref, timeline, limits)}
    return [each for each in timeline.waiting(limits.as_of) if each.name not in outlived]


def _due(timeline: Timeline, limits: ExpiryLimits) -> Expiry:
    outlived = tuple(ref for ref in timeline.refs if _is_past_max_age(ref, timeline, limits))
    refs = [ref for ref in timeline.refs if ref not in outlived]
    kept = {ref.head for ref in refs}
    governed: set[int] = set()
    for ref in refs:
        if ref.is_branch:
            kept.update(_kept_by_branch(timeline, ref, limits))
            governed.update(timeline.ancestors(ref.head))
    kept.update(_needed_for_time_travel(timeline, limits))
    kept.update(id_ for each in _waiting(timeline, limits) for id_ in each.snapshots)

    # A snapshot on no branch (staged, rolled back, or left by a removed ref) expires by the table's maximum age.
    cutoff = limits.as_of - limits.max_snapshot_age
    for id_, version in timeline.snapshots.items():
        if id_ not in governed and version.time >= cutoff:
            kept.update({id_, version.parent} - governed if version.parent is not None else {id_})
    _close_gaps(timeline, refs, kept)
    return Expiry(frozenset(timeline.snapshots.keys() - kept), outlived)


def _close_gaps(timeline: Timeline, refs: list[Ref], kept: set[int]) -> None:
    """Add to `kept` what lies between a branch's head and a kept ancestor that no ref would otherwise lead to.

    Java Iceberg 1.9 takes such a snapshot for one that was rolled back. When it expires it, it deletes the files that
    the snapshot added, though the table still has them.
    """
    for branch in (ref for ref in refs if ref.is_branch):
        reached = {id_ for ref in refs for id_ in takewhile(kept.__contains__, timeline.ancestors(ref.head))}
        line = list(timeline.ancestors(branch.head))
        kept.update(line[: max((at for at, id_ in enumerate(line) if id_ in kept and id_ not in reached), default=0)])


def _kept_by_branch(timeline: Timeline, ref: Ref, limits: ExpiryLimits) -> list[int]:
    cutoff = limits.as_of - (ref.max_snapshot_age or limits.max_snapshot_age)
    line = list(timeline.ancestors(ref.head))
    # Writers' clocks differ, so an old snapshot may stand between young ones.
    last_young = max((depth for depth, id_ in enumerate(line) if timeline.snapshots[id_].time >= cutoff), default=-1)
    # Copies of markers do not count towards the minimum, or they would push out the snapshots that it is meant to keep.
    counted = [depth for depth, id_ in enumerate(line) if not timeline.snapshots[id_].is_copy]
    last_counted = max(counted[: ref.min_snapshots or limits.min_snapshots], default=0)
    return line[: max(last_young + 2, last_counted + 1)]


def _needed_for_time_travel(timeline: Timeline, limits: ExpiryLimits) -> Iterator[int]:
    """Yield the snapshots that were current since the cutoff. After a rollback, only the log shows which those are."""
    main = timeline.main
    cutoff = limits.as_of - ((main.max_snapshot_age if main else None) or limits.max_snapshot_age)
    first_young = next((at for at, (time, _) in enumerate(timeline.log) if time >= cutoff), len(timeline.log))
    return (id_ for _, id_ in timeline.log[max(first_young - 1, 0) :])
