"""Picks tables by the names and globs on the command line."""

from collections.abc import Callable, Iterable, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import TypeVar

from reconciler.core.errors import ReconcileError
from reconciler.core.names import TableName, show_table

Item = TypeVar("Item")


def select(items: Iterable[Item], name: Callable[[Item], TableName], patterns: Sequence[str], among: str) -> list[Item]:
    """All of `items` if there is no pattern. `among` says what they are, for the error when one matches nothing."""
    candidates = list(items)
    chosen: set[int] = set()
    for pattern in patterns:
        matching = {i for i, item in enumerate(candidates) if _matches(name(item), pattern)}
        if not matching:
            close = get_close_matches(pattern, [show_table(name(item)) for item in candidates], n=1)
            raise ReconcileError(f"{pattern} matches no {among}" + (f"; did you mean {close[0]}?" if close else ""))
        chosen |= matching
    return [item for i, item in enumerate(candidates) if i in chosen or not patterns]


def _matches(name: TableName, pattern: str) -> bool:
    return pattern == show_table(name) or fnmatchcase(".".join(name), pattern)
