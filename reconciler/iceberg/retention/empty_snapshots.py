"""Adds the empty snapshots that an expiry needs first: to repeat streams' markers, and to let go of emptied specs."""

from collections.abc import Mapping, Sequence
from functools import partial

from pyiceberg.table import Table

from reconciler.catalogs.catalog import Catalog
from reconciler.core.errors import Conflict
from reconciler.core.files import Inventory
from reconciler.core.history import RunStamp
from reconciler.core.record import require_same_policy
from reconciler.iceberg.replace import Rewrite, commit_rewrite
from reconciler.iceberg.timeline import timeline
from reconciler.maintenance.snapshots.expiry import Repeats, markers_to_repeat
from reconciler.maintenance.snapshots.rule import limits_of
from reconciler.maintenance.snapshots.step import ExpireSnapshots
from reconciler.maintenance.timeline import MAIN


def add_empty_snapshots(catalog: Catalog, table: Table, step: ExpireSnapshots, stamp: RunStamp) -> Table:
    """Return the table afterwards. Each commit asserts its branch's head, and picks its markers from that head."""
    planned = table

    def repeats(current: Table) -> Repeats:
        return markers_to_repeat(timeline(current.metadata), limits_of(step, current.properties))

    def summaries(branches: tuple[str, ...], current: Table) -> Sequence[Mapping[str, str]]:
        if not (markers := repeats(current).get(branches)):
            raise Conflict("the table's branches changed meanwhile")
        return [marker.summary() for marker in markers]

    def send(empty: Rewrite, why: str) -> Table:
        committed = commit_rewrite(catalog, table, empty, stamp, [f"expire snapshots: {why}"])
        require_same_policy(planned.properties, committed.properties)
        return committed

    if step.releases_specs and not any(MAIN in branches for branches in repeats(table)):
        table = send(Rewrite(Inventory()), "release emptied partition specs")
    for branches in repeats(table) if step.copies_checkpoint else ():
        empty = Rewrite(Inventory(), branches=branches, summaries=partial(summaries, branches))
        table = send(empty, "repeat the commit markers of streams")
    return table
