"""The git commit that a table's file was read from. It is stored in records and saved plans."""

from dataclasses import dataclass

from reconciler.stored.keys import stored_keys

ID_LENGTH = 12
"""Commit ids are shortened to this many characters, so that many fit in a record."""
MOST_EARLIER = 40


@stored_keys("id time edited earlier")
@dataclass(frozen=True, slots=True)
class Commit:
    id: str
    time: int | None = None
    """The committer's time in seconds, but never later than the moment when it was read. None without git."""
    edited: bool = False
    """The table's declaration had uncommitted changes."""
    earlier: tuple[str, ...] = ()
    """Commits that are known to have come before it, nearest first."""
