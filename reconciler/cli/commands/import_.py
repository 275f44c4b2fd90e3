from collections import Counter
from typing import Annotated

import typer

from reconciler.cli import options, output
from reconciler.core.names import show_table
from reconciler.core.units import count
from reconciler.report.lines import Line, Tone

_MARKS: dict[str, tuple[str, Tone]] = {"written": ("+", "add"), "skipped": ("=", "quiet"), "failed": ("!", "remove")}


def command(
    tables: options.Tables = None,
    force: Annotated[bool, typer.Option("--force", help="Rewrite the files of tables that are declared.")] = False,
    project: options.ProjectDir = None,
    env: options.Env = None,
    debug: options.Debug = False,
) -> None:
    """Write files for live tables. Switches on no compaction or deletion."""
    from reconciler.cli import workflow
    from reconciler.run.importing import import_tables

    totals: Counter[str] = Counter()
    with workflow.open_session(workflow.open_project(project, env)) as session:
        for each in import_tables(session, tables or [], force=force):
            mark, tone = _MARKS[each.outcome]
            output.show([Line(f"{mark} {show_table(each.table)}  {each.detail}", tone)])
            totals[each.outcome] += 1
    rest = "".join(f", {totals[outcome]:,} {outcome}" for outcome in ("skipped", "failed") if totals[outcome])
    advice = " Next: reconcile plan" + (f" --env {env}" if env else "") if totals["written"] else ""
    output.say(f"Imported {count(totals['written'], 'table')}{rest}.{advice}")
    raise typer.Exit(1 if totals["failed"] else 0)
