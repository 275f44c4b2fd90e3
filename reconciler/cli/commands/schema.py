from typing import Annotated, Literal

import typer

from reconciler.cli import options, output


def command(
    kind: Annotated[
        Literal["table", "defaults", "project"],
        typer.Option("--for", help="A table's file, a _defaults.yaml, or reconcile.yaml."),
    ] = "table",
    project: options.ProjectDir = None,
    debug: options.Debug = False,
) -> None:
    """Print the JSON Schema of the files, for editors."""
    from reconciler.project.json_schema import schema_text

    output.write(schema_text(kind))
