"""What the retention rules ask."""

from typing import Any

from pyiceberg.table import Table

from reconciler.catalogs.catalog import Catalog
from reconciler.core.facts import Question
from reconciler.iceberg.retention import history, orphans, snapshots, specs
from reconciler.maintenance.orphans import OrphansBefore
from reconciler.maintenance.rows.rule import ExpiredRows
from reconciler.maintenance.snapshots.rule import CurrentSpecs, FreedBy, SpecsReplacedBefore
from reconciler.maintenance.timeline import SnapshotTimeline


def answer(catalog: Catalog, table: Table, question: Question[Any]) -> Any:
    match question:
        case SnapshotTimeline():
            return history.timeline(table.metadata)
        case CurrentSpecs():
            return specs.current_specs(catalog.storage(table), table)
        case SpecsReplacedBefore(time):
            return specs.specs_replaced_before(catalog.storage(table), table, time)
        case FreedBy(expired):
            return snapshots.freed_by(catalog.storage(table), table.metadata, expired)
        case OrphansBefore():
            return orphans.find(catalog, table, question)
        case ExpiredRows(cutoff):
            from reconciler.iceberg.retention.census import take_census

            return take_census(catalog.storage(table), table, cutoff)
    raise TypeError(question)
