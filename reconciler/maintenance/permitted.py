"""What maintenance may delete: only what both the table's file and its applied record allow.

The record alone is not enough, because the apply of a longer retention may be blocked or still to come. The file alone
is not enough, because nobody may have reviewed its plan.
"""

from dataclasses import replace
from datetime import timedelta

from reconciler.core.codes import Code
from reconciler.core.facts import Facts
from reconciler.core.findings import Findings, Hazard
from reconciler.core.policy import MIN_SNAPSHOTS_PROPERTY, Policy, RowRetention
from reconciler.core.properties import gc_enabled, number_property
from reconciler.core.step import MaintenanceStep
from reconciler.core.table import Declaration, DeclaredTable, LiveTable, is_adopted
from reconciler.core.units import listing
from reconciler.maintenance.compaction.step import Compact
from reconciler.maintenance.orphans import RemoveOrphans
from reconciler.maintenance.rows import column
from reconciler.maintenance.rows.step import ExpireRows
from reconciler.maintenance.snapshots.step import ExpireSnapshots
from reconciler.maintenance.timeline import MAX_REF_AGE_PROPERTY


def permitted_policy(declaration: Declaration | None, live: LiveTable, facts: Facts) -> tuple[Policy, Findings]:
    """The policy that maintenance follows, and notices that say where it is neither the file's nor the record's.

    `declaration` is None for a table with no file.
    """
    findings = Findings()
    if live.record is None or not is_adopted(live):
        why = "the policy on it was applied under another name" if live.record else "no policy has been applied to it"
        return Policy(), findings.add(*stopped(declaration, f"{why}, as happens when another tool rebuilds a table"))
    recorded = live.record.policy
    if not isinstance(declaration, DeclaredTable):
        return _combine(Policy(), recorded, live), findings
    policy = _combine(_file_policy(declaration, live), recorded, live)
    if policy.rows:
        policy = replace(policy, rows=_by_one_column(policy.rows, declaration, live, facts, findings))
    if not findings.blocked and (held := recorded.deletes_more_than(policy, same_column=True)):
        message = (
            f"the file keeps more than the policy that was last applied ({listing(held)}), so maintenance deletes "
            "only what both allow. Apply the file to make them agree"
        )
        findings.add(Hazard(Code.POLICY_NOT_APPLIED, message, declaration.source.line_of("retention")))
    return policy, findings


def stopped(declaration: Declaration | None, why: str) -> list[Hazard]:
    """The notice for a table whose file asks for maintenance that it does not get."""
    if (
        not isinstance(declaration, DeclaredTable)
        or replace(declaration.policy, allow=(), owns_files=False) == Policy()
    ):
        return []
    message = f"this table is not being maintained: {why}. Run `reconcile apply` without `--only maintenance`"
    return [Hazard(Code.MAINTENANCE_STOPPED, message)]


def permits(policy: Policy, step: MaintenanceStep, live: LiveTable) -> bool:
    """Whether a step that was planned earlier deletes nothing that `policy` keeps."""
    match step:
        case ExpireRows():
            rows = policy.rows
            return (
                rows is not None and (rows.column, rows.format) == (step.column, step.format) and rows.keep <= step.keep
            )
        case ExpireSnapshots():
            enough = _fewest_snapshots(step.min_snapshots, live) >= _fewest_snapshots(policy.min_snapshots, live)
            return policy.snapshots is not None and policy.snapshots <= step.keep and enough
        case RemoveOrphans():
            return policy.orphan_files is not None and policy.orphan_files <= step.keep
        case Compact():
            return step.on_demand or policy.files is not None
    return True


def file_permits(declaration: Declaration | None, step: MaintenanceStep, live: LiveTable) -> bool:
    """Whether one version of the table's file, taken alone, allows the step. None stands for no file."""
    return isinstance(declaration, DeclaredTable) and permits(_file_policy(declaration, live), step, live)


def _combine(file: Policy, recorded: Policy, live: LiveTable) -> Policy:
    """Each setting that deletes, at the more careful of its two values."""
    rows = None
    if file.rows and recorded.rows and file.rows.format == recorded.rows.format:
        rows = replace(recorded.rows, keep=max(file.rows.keep, recorded.rows.keep))
    keeps_more = (file.min_snapshots or 1) > _fewest_snapshots(recorded.min_snapshots, live)
    return Policy(
        # An Iceberg compaction deletes nothing, but a Hive compaction deletes the files that it replaces.
        files=recorded.files if file.files or live.format == "iceberg" else None,
        rows=rows,
        snapshots=_longer(file.snapshots, recorded.snapshots),
        min_snapshots=file.min_snapshots if keeps_more else recorded.min_snapshots,
        orphan_files=_longer(file.orphan_files, recorded.orphan_files),
        allow=tuple(code for code in recorded.allow if code in file.allow),
        owns_files=file.owns_files and recorded.owns_files,
    )


def _longer(first: timedelta | None, second: timedelta | None) -> timedelta | None:
    return None if first is None or second is None else max(first, second)


def _fewest_snapshots(setting: int | None, live: LiveTable) -> int:
    text = live.definition.properties.get(MIN_SNAPSHOTS_PROPERTY, "").strip()
    return setting or (int(text) if text.isdecimal() else 1)


def _file_policy(declared: DeclaredTable, live: LiveTable) -> Policy:
    """The file's policy, held back by those of its `properties` that keep files and are not applied yet."""
    wanted, present = declared.definition.properties, live.definition.properties
    policy = declared.policy
    if live.gc_enabled and not gc_enabled(wanted):
        return replace(policy, snapshots=None, orphan_files=None) if live.format == "iceberg" else Policy()
    manages_ref_age = MAX_REF_AGE_PROPERTY in wanted or (
        live.record is not None and MAX_REF_AGE_PROPERTY in live.record.properties
    )
    if (
        manages_ref_age
        and MAX_REF_AGE_PROPERTY in present
        and wanted.get(MAX_REF_AGE_PROPERTY) != present[MAX_REF_AGE_PROPERTY]
    ):
        return replace(policy, snapshots=None)
    return replace(policy, min_snapshots=policy.min_snapshots or number_property(wanted, MIN_SNAPSHOTS_PROPERTY))


def _by_one_column(
    rows: RowRetention, declared: DeclaredTable, live: LiveTable, facts: Facts, findings: Findings
) -> RowRetention | None:
    """`rows` under its column's present name, if the file and the record mean the same column."""
    assert declared.policy.rows is not None
    path = declared.policy.rows.column
    if live.format == "hive":  # its partition columns cannot be renamed
        return rows if [name.lower() for name in path] == [name.lower() for name in rows.column] else None
    recorded = column.recorded_column_id(live, facts)
    if (now := column.column_path(live, recorded)) and column.declared_column_id(declared, live, path) == recorded:
        return replace(rows, column=now)
    if path == rows.column:
        findings.add(column.other_column(live, path, recorded, declared.source.line_of("retention")))
    return None
