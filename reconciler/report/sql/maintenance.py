"""Maintenance steps as a DELETE and Iceberg's procedures."""

from datetime import datetime

from reconciler.core.properties import SWEPT_FOLDERS
from reconciler.core.sql import call, literal, qualified
from reconciler.core.statements import Inexpressible, Statements, Target
from reconciler.core.step import Step
from reconciler.core.time_format import EPOCH_UNITS, earliest_kept, epoch_limit, sorts_by_time
from reconciler.core.types import resolve
from reconciler.maintenance.compaction.spark_call import rewrite_call
from reconciler.maintenance.compaction.step import Compact
from reconciler.maintenance.orphans import RemoveOrphans
from reconciler.maintenance.rows.step import ExpireRows
from reconciler.maintenance.snapshots.step import ExpireSnapshots


def maintenance_sql(target: Target, step: Step) -> Statements:
    if target.format == "hive":
        raise Inexpressible("no statement does this to a Hive table without disturbing its readers")
    match step:
        case Compact(into=None):
            return [rewrite_call(target.catalog, target.plan.name, step, sort=bool(target.declared.sort_by))]
        case Compact():
            raise Inexpressible("Spark cannot write an exact number of files")
        case ExpireRows():
            return [f"DELETE FROM {target.name} WHERE {_expired(target, step)}"]
        case ExpireSnapshots():
            return [_expire_snapshots(target, step)]
        case RemoveOrphans():
            return [_remove_orphans(target, step, folder) for folder in SWEPT_FOLDERS]
    raise Inexpressible("there is no such statement")


def _instant(time: datetime) -> str:
    return f"TIMESTAMP '{time:%Y-%m-%d %H:%M:%S}+00:00'"


def _expired(target: Target, step: ExpireRows) -> str:
    found = resolve(target.declared.columns, step.column)
    if found is None:
        raise Inexpressible("the file does not give the column's type")
    column, type_ = qualified(found[0]), str(found[1].type)
    if step.format is None:
        bounds = {
            "date": f"DATE '{step.cutoff:%Y-%m-%d}'",
            "timestamp": f"TIMESTAMP_NTZ '{step.cutoff:%Y-%m-%d %H:%M:%S}'",
            "timestamptz": _instant(step.cutoff),
        }
        if type_ not in bounds:
            raise Inexpressible(f"Spark cannot read {type_}")
        return f"{column} < {bounds[type_]}"
    if step.format in EPOCH_UNITS:
        number = f"try_cast({column} AS BIGINT)" if type_ == "string" else column
        return f"{number} < {epoch_limit(step.format, step.cutoff)}"
    if not sorts_by_time(step.format):
        raise Inexpressible(f"text in the format {step.format} does not sort by time")
    first = earliest_kept(step.format, step.cutoff)
    is_time = f"try_to_timestamp(CAST({column} AS STRING), {literal(step.format)}) IS NOT NULL"
    return f"{column} < {literal(first) if type_ == 'string' else first} AND {is_time}"


def _expire_snapshots(target: Target, step: ExpireSnapshots) -> str:
    if step.borrowed:
        raise Inexpressible("Spark would also delete files that the table borrows from outside its folders")
    if step.copies_checkpoint:
        raise Inexpressible(
            "Spark would expire the last commit marker of a stream, which could then write a batch twice"
        )
    if step.held_for:
        raise Inexpressible("Spark would expire snapshots that are needed to publish an audit branch or a staged write")
    # Spark counts a snapshot's age from its commit, not from its replacement, so the count keeps it from taking more.
    commits = sum(isinstance(each, Compact | ExpireRows) for each in target.plan.steps)
    kept = max(step.total_snapshots + commits - step.snapshots, step.min_snapshots or 1)
    arguments = {"older_than": _instant(step.cutoff), "retain_last": str(kept)}
    return call(target.catalog, "expire_snapshots", target.plan.name, arguments)


def _remove_orphans(target: Target, step: RemoveOrphans, folder: str) -> str:
    """Left to itself, Spark would sweep the whole location."""
    arguments = {"older_than": _instant(step.cutoff), "location": literal(f"{step.location.rstrip('/')}/{folder}")}
    return call(target.catalog, "remove_orphan_files", target.plan.name, arguments)
