from typing import Annotated, Literal

import typer

from reconciler.cli import options, output


def command(
    table: options.Table,
    format_: Annotated[Literal["text", "json"], typer.Option("--format", help="How to print it.")] = "text",
    project: options.ProjectDir = None,
    env: options.Env = None,
    debug: options.Debug = False,
) -> None:
    """List the past applies to a table, newest first, and the state that each started from."""
    from reconciler.cli import workflow
    from reconciler.parsing.expressions import parse_table_name
    from reconciler.report.history import history_json, history_lines

    name = options.parse("TABLE", table, parse_table_name) or ()
    with workflow.open_session(workflow.open_project(project, env)) as session:
        live = session.find(name)
        entries = session.backend(live.format).history(live)
    if format_ == "json":
        output.write(history_json(name, entries))
    else:
        output.show(history_lines(name, entries))
