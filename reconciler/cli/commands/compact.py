from typing import Annotated

import typer

from reconciler.cli import options


def command(
    table: options.Table,
    partition: Annotated[
        list[str] | None,
        typer.Option(metavar="FIELD=VALUE", help="Only this partition: ts_day=2024-08-15, or for Hive dt=d0/hr=1."),
    ] = None,
    into: Annotated[int | None, typer.Option(metavar="N", help="Make exactly N files of near-equal rows.")] = None,
    all_: Annotated[bool, typer.Option("--all", help="Rewrite full-sized files too.")] = False,
    target_size: Annotated[str | None, typer.Option(metavar="SIZE", help="By default the table's, else 128MB.")] = None,
    move: Annotated[
        bool, typer.Option("--rewrite-old-partitions", help="Move files of earlier layouts into the current one.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the plan.")] = False,
    yes: options.Yes = False,
    engine: options.Engine = "auto",
    max_duration: options.MaxDuration = None,
    max_rewrite: options.MaxRewrite = None,
    project: options.ProjectDir = None,
    env: options.Env = None,
    debug: options.Debug = False,
) -> None:
    """Compact a table now, declared or not."""
    from reconciler.cli import workflow
    from reconciler.core.policy import FilesPolicy
    from reconciler.maintenance.compaction.step import Compact
    from reconciler.parsing.expressions import parse_table_name
    from reconciler.parsing.units import parse_size
    from reconciler.run.planning import plan_step

    if into is not None and (target_size or move):
        raise typer.BadParameter("it goes with neither --target-size nor --rewrite-old-partitions", param_hint="--into")
    name = options.parse("TABLE", table, parse_table_name) or ()
    files = FilesPolicy(options.parse("--target-size", target_size, parse_size), 2, move)
    step = Compact(files=files, partition=tuple(map(_pair, partition or ())), into=into, all=all_, on_demand=True)
    budget = workflow.budget(max_rewrite, max_duration)
    with workflow.open_session(workflow.open_project(project, env), engine) as session:
        plan = plan_step(session, name, step)
        if dry_run:
            workflow.show_plan(plan, "text")
            raise typer.Exit(plan.has_failures)
        workflow.confirm_and_apply(session, plan, budget, yes=yes)


def _pair(text: str) -> tuple[str, str]:
    field, equals, value = text.partition("=")
    if not (equals and field.strip()):
        raise typer.BadParameter(f"write FIELD=VALUE, not {text!r}", param_hint="--partition")
    return field.strip(), value
