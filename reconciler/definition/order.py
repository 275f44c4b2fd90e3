"""Puts the fields of one struct in their declared order, with as few moves as possible."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import accumulate

from reconciler.core.types import Field


def arrange(declared: Sequence[Field], surviving: Sequence[Field]) -> tuple[list[Field], set[int]]:
    """Return the final order, and the ids of the fields that have to move.

    `surviving` are the live fields that stay, in their live order. Those that are not `declared` keep their place.
    """
    live_ids = [each.id for each in surviving]
    declared_ids = {each.id for each in declared}
    alive = set(live_ids)
    waiting = iter(declared)
    order = []
    for slot in surviving:
        if slot.id not in declared_ids:
            order.append(slot)
            continue
        for each in waiting:
            order.append(each)
            if each.id in alive:
                break
    order.extend(waiting)

    final_ids = [each.id for each in order if each.id in alive]
    if final_ids == live_ids:
        return order, set()
    # Undeclared fields cannot move, so only a field that stays between the same two of them can be left in place.
    stretch = list(accumulate(id_ not in declared_ids for id_ in live_ids))
    was = {id_: position for position, id_ in enumerate(live_ids)}
    staying = _longest_increasing([was[id_] for now, id_ in enumerate(final_ids) if stretch[now] == stretch[was[id_]]])
    return order, {id_ for id_ in final_ids if id_ in declared_ids and was[id_] not in staying}


def _longest_increasing(numbers: list[int]) -> set[int]:
    ends: list[int] = []
    before: dict[int, int | None] = {}
    for number in numbers:
        length = bisect_left(ends, number)
        before[number] = ends[length - 1] if length else None
        ends[length : length + 1] = [number]
    found = set()
    last = ends[-1] if ends else None
    while last is not None:
        found.add(last)
        last = before[last]
    return found
