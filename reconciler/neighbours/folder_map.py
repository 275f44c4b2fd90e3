"""Finds what lies in, above or at a folder, among the folders of thousands of tables."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Generic, TypeVar

T = TypeVar("T")


class FolderMap(Generic[T]):
    """Folders are given in one spelling, with no final slash."""

    def __init__(self) -> None:
        self._values: defaultdict[str, list[T]] = defaultdict(list)
        self._sorted: list[str] | None = None

    def add(self, folders: Iterable[str], value: T) -> None:
        for folder in folders:
            self._values[folder].append(value)
        self._sorted = None

    def above(self, location: str) -> Iterator[T]:
        """The values of the folders that hold `location`, at any depth."""
        while location := location.rpartition("/")[0]:
            yield from self._values.get(location, ())

    def within(self, folder: str) -> Iterator[T]:
        """The values of `folder` itself, and of the folders in it."""
        keys = self._sorted = self._sorted or sorted(self._values)
        following = (keys[position] for position in range(bisect_left(keys, folder + "/"), len(keys)))
        for key in (folder, *takewhile(lambda each: each.startswith(folder + "/"), following)):
            yield from self._values.get(key, ())

    def overlapping(self, folder: str) -> Iterator[T]:
        yield from self.above(folder)
        yield from self.within(folder)
