"""Where compaction and row expiry keep their own files. This is a stored format: see docs/hive.md."""

import re

from reconciler.catalogs.metastore import ttypes
from reconciler.core import locations
from reconciler.core.record import PREFIX

RUN_FLAG = f"{PREFIX}running."
"""The prefix of a table parameter that ends in a run's id. Its value is `<table's identity> <run's folder>`."""
RUN_FOLDER = re.compile(r".*/\.reconcile-[^/]+/([0-9a-f]{12})")

# The first release staged a partition at its own path, with `/_reconcile-<run>/files` inserted.
CLAIM = f"{PREFIX}compacting"
"""The table parameter with which the first release marked an unfinished compaction."""
STAGING_FOLDER = re.compile(r"/_reconcile-([0-9a-f]{12})(?=/|$)")
_STAGED = re.compile(rf"{STAGING_FOLDER.pattern}/files(?=/|$)")


def work_roots(table: str) -> tuple[str, ...]:
    """Return the folders that may hold a table's run folders, with the preferred one first.

    That one is beside the table's folder, where an overwrite cannot remove a journal and readers that glob do not find
    Spark's drafts. The other is inside it, for tables that must not, or cannot, have files outside their folder.
    """
    parent, _, name = table.rpartition("/")
    inside = f"{table.rstrip('/')}/.reconcile-work"
    return (inside,) if locations.is_store_root(table) else (f"{parent}/.reconcile-{name}", inside)


def flagged_runs(entry: ttypes.Table, identity: str) -> list[str]:
    """Return the run folders that a table's flags name. A flag that was copied from another table is ignored."""
    flags = (value.partition(" ") for key, value in (entry.parameters or {}).items() if key.startswith(RUN_FLAG))
    return [folder for owner, _, folder in flags if owner == identity and RUN_FOLDER.fullmatch(folder)]


def own_folder(location: str) -> str:
    """Return a partition's own folder, even if the first release left it pointing at a staged one."""
    return _STAGED.sub("", location)


def is_hidden(name: str) -> bool:
    """Whether readers skip a file or folder. Spark reads `_a=1` as a partition."""
    return name.startswith(".") or name.endswith("._COPYING_") or (name.startswith("_") and "=" not in name)
