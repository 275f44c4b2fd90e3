"""Writes annotations, the step summary and the `pending` output in GitHub Actions. Elsewhere it does nothing."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Literal, NamedTuple

from reconciler.cli import output
from reconciler.core.names import show_table
from reconciler.core.plan import Plan, TablePlan, TableResult
from reconciler.core.secrets import redact
from reconciler.core.units import MIB
from reconciler.parsing.problems import InvalidProject
from reconciler.report import markdown
from reconciler.report.lines import printable
from reconciler.run.git import folder_in_repository

_SUMMARY_SIZE = MIB
"""GitHub drops a step's summary whole if it is larger."""
_SMALLEST_SUMMARY = 2000

project_root: ContextVar[Path] = ContextVar("project_root")
"""Where the paths in messages start from."""


class Annotation(NamedTuple):
    level: Literal["error", "warning", "notice"]
    message: str
    title: str = ""
    file: str = ""
    """From the project's root."""
    line: int = 0
    column: int = 0

    def command(self, folder: str = "") -> str:
        """`folder` leads from the repository's top to the project's root."""
        place = {"file": folder + self.file, "line": self.line, "col": self.column} if self.file else {}
        values = {key: printable(str(value)) for key, value in (place | {"title": self.title}).items() if value}
        settings = ",".join(f"{key}={_escaped(value, '%:,')}" for key, value in values.items())
        message = "%0A".join(_escaped(printable(line), "%") for line in redact(self.message).split("\n"))
        return f"::{self.level} {settings}".rstrip() + f"::{message}\n"


def _escaped(text: str, special: str) -> str:
    return text.translate({ord(each): f"%{ord(each):02X}" for each in special})


def _about(table: TablePlan, level: Literal["error", "warning"], message: str, code: str, line: int = 0) -> Annotation:
    source = table.declaration.source
    return Annotation(level, message, f"{show_table(table.name)}: {code}", source.file, line or source.line)


def plan_annotations(plan: Plan) -> Iterator[Annotation]:
    for table in plan.tables:
        yield from (_about(table, "error", block.message, block.code, block.line) for block in table.blocked)
        if table.error:
            yield _about(table, "error", table.error, "error")
        yield from (_about(table, "warning", hazard.message, hazard.code, hazard.line) for hazard in table.hazards)


def result_annotations(table: TablePlan, result: TableResult) -> Iterator[Annotation]:
    yield from (_about(table, "error", block.message, block.code, block.line) for block in result.blocked)
    yield from (_about(table, "error", error, "error") for error in result.errors)


def _is_running() -> bool:
    return os.environ.get("GITHUB_ACTIONS") == "true"


def annotate(annotations: Iterable[Annotation]) -> None:
    """The runner reads both streams, and stderr leaves the result on stdout whole."""
    if _is_running() and (found := list(annotations)):
        folder = folder_in_repository(project_root.get()) if any(each.file for each in found) else ""
        output.write("".join(each.command(folder) for each in found), stderr=True)


def _append(variable: str, text: str) -> None:
    if _is_running() and (path := os.environ.get(variable)):
        with open(path, "a", encoding="utf-8") as file:
            file.write(text)


def _summarise(render: Callable[[markdown.Room], str]) -> None:
    if _is_running() and (path := os.environ.get("GITHUB_STEP_SUMMARY")):
        left = _SUMMARY_SIZE - (os.path.getsize(path) if os.path.exists(path) else 0) - 1
        if left >= _SMALLEST_SUMMARY:
            _append("GITHUB_STEP_SUMMARY", redact(render(markdown.Room(left, "The job's log has all of it."))) + "\n")


def report_plan(plan: Plan) -> None:
    annotate(plan_annotations(plan))
    _summarise(lambda room: markdown.render_plan(plan, room))
    _append("GITHUB_OUTPUT", f"pending={str(plan.has_steps).lower()}\n")


def report_results(plan: Plan, results: Sequence[TableResult]) -> None:
    tables = {table.name: table for table in plan.tables}
    outcomes = (each for result in results for each in result_annotations(tables[result.name], result))
    annotate([*plan_annotations(plan), *outcomes])
    if results:
        _summarise(lambda room: markdown.render_results(plan, results, room))
    _summarise(lambda room: markdown.render_plan(plan, room))


def report_failure(error: BaseException, message: str) -> None:
    if isinstance(error, InvalidProject):
        annotate(Annotation("error", each.message, "", each.file, each.line, each.column) for each in error.problems)
    else:
        annotate([Annotation("error", message.removeprefix("error: "))])
