from pathlib import Path
from typing import Annotated

import typer

from reconciler.cli import options, output
from reconciler.report.lines import Line


def command(
    project: Annotated[Path, typer.Option("--project", metavar="DIR", help="Where to start it.")] = Path(),
    debug: options.Debug = False,
) -> None:
    """Write a starter project, with its GitHub workflows. Overwrites nothing."""
    from reconciler.project.scaffold.workflows import ACTION, install_source
    from reconciler.project.scaffold.writing import start_project
    from reconciler.run.git import folder_in_repository

    project.mkdir(parents=True, exist_ok=True)
    files = start_project(project, folder_in_repository(project))
    output.show(Line(f"+ {file}", "add") if new else Line(f"= {file}  kept", "quiet") for file, new in files.items())
    action = next(file for file in files if file.endswith(ACTION))
    if files[action] and not install_source():
        output.say(f"Before the workflows can run, set the default of `source` in {action} to reconcile's git URL.")
    output.say("Next: reconcile apply, or add your catalog to reconcile.yaml and run reconcile import.")
