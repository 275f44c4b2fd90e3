"""Where compaction and row expiry keep their own files. This is a stored format: see docs/hive.md."""

import re
from typing import Any

from reconciler.core import locations
from reconciler.core.record import PREFIX

RUN_FLAG = f"{PREFIX}running."
"""With a run's id, a table parameter whose value is the table's identity, a space, and the run's folder."""
RUN_FOLDER = re.compile(r".*/\.reconcile-[^/]+/([0-9a-f]{12})")

# The first release staged a partition's files in a folder whose path holds the partition's own.
CLAIM = f"{PREFIX}compacting"
"""The table parameter with which the first release marked an unfinished compaction."""
WORK = re.compile(r"/_reconcile-([0-9a-f]{12})(?=/|$)")
_STAGED = re.compile(rf"{WORK.pattern}/files(?=/|$)")


def work_roots(table: str) -> tuple[str, ...]:
    """The folders that may hold a table's run folders, the better one first.

    Beside the table's folder, no overwrite removes a journal, and no reader that globs finds Spark's drafts. The one
    inside it is for tables that must not, or cannot, have files outside their folder.
    """
    parent, _, name = table.rpartition("/")
    inside = f"{table.rstrip('/')}/.reconcile-work"
    return (inside,) if locations.is_store_root(table) else (f"{parent}/.reconcile-{name}", inside)


def flagged_runs(entry: Any, identity: str) -> list[str]:
    """The run folders that a table's entry names. A flag that was copied from another table's entry does not count."""
    flags = (value.partition(" ") for key, value in (entry.parameters or {}).items() if key.startswith(RUN_FLAG))
    return [folder for owner, _, folder in flags if owner == identity and RUN_FOLDER.fullmatch(folder)]


def home_of(location: str) -> str:
    """A partition's own folder, even if the first release left it pointing at a staged one."""
    return _STAGED.sub("", location)


def is_hidden(name: str) -> bool:
    """Whether readers skip a file or folder. Spark reads `_a=1` as a partition."""
    return name.startswith(".") or name.endswith("._COPYING_") or (name.startswith("_") and "=" not in name)
