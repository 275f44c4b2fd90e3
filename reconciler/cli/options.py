"""Arguments and options that several commands take."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import typer

Value = TypeVar("Value")

Tables = Annotated[list[str] | None, typer.Argument(metavar="[TABLE]...", help="Names or globs. All if left out.")]
Table = Annotated[str, typer.Argument(metavar="TABLE", help="namespace.table")]
ProjectDir = Annotated[
    Path | None, typer.Option("--project", metavar="DIR", help="The project. By default, the one around this folder.")
]
Env = Annotated[
    str | None, typer.Option("--env", envvar="RECONCILE_ENV", help="The environment. By default, the first.")
]
Debug = Annotated[bool, typer.Option("--debug", help="Show logs and tracebacks.")]
Only = Annotated[
    Literal["definition", "maintenance"] | None,
    typer.Option(help="Only definitions and drops, or only the maintenance that both file and applied policy allow."),
]
Changed = Annotated[
    str | None, typer.Option(metavar="REF", help="Only tables whose declaration differs from the merge base with REF.")
]
Engine = Annotated[Literal["auto", "local", "spark"], typer.Option(help="What rewrites files.")]
Jobs = Annotated[int | None, typer.Option(min=1, metavar="N", help="How many tables to handle at once.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. Required with no terminal.")]
MaxDuration = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Start no more compaction after this long, such as 45min.")
]
MaxRewrite = Annotated[str | None, typer.Option(metavar="SIZE", help="Compact at most this much, such as 200GB.")]


def parse(option: str, text: str | None, parser: Callable[[str], Value]) -> Value | None:
    try:
        return None if text is None else parser(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from error
