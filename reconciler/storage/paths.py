"""Tells whether two locations name one file."""

from collections.abc import Iterable
from functools import cache

from reconciler.storage.filesystem import Storage


class PathNormalizer:
    """Gives every form of a file's location one key: `file:/p` and `/p`, `s3a://` and `s3://`, or a path via a link."""

    def __init__(self, storage: "Storage") -> None:
        self._storage = storage
        self._folder = cache(lambda folder: storage.resolve(folder + "/"))

    def key(self, location: str) -> str:
        folder, slash, name = location.rpartition("/")
        return f"{self._folder(folder if slash else '.')}/{name}"

    def path(self, location: str) -> str:
        """Return the key without its scheme and host, since one store can have aliases that we cannot recognize."""
        return self.key(location).split("/", 3)[3]

    def prefixes(self, folders: Iterable[str]) -> tuple[str, ...]:
        """What the keys of the files in these folders start with."""
        return tuple(self._storage.resolve(folder) + "/" for folder in folders)
