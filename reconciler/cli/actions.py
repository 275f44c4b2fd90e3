"""What a run in GitHub Actions adds: annotations, the step summary and an output. Elsewhere, nothing."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from pathlib import Path

from reconciler.cli import output
from reconciler.core.plan import Plan, TableResult
from reconciler.core.secrets import redact
from reconciler.core.units import MIB
from reconciler.parsing.problems import InvalidProject
from reconciler.report import markdown
from reconciler.report.annotations import Annotation, plan_annotations, result_annotations
from reconciler.run.git import folder_in_repository

_SUMMARY_SIZE = MIB
"""GitHub drops a step's summary whole if it is larger."""
_SMALLEST_SUMMARY = 2000

project_root: ContextVar[Path] = ContextVar("project_root")
"""Where the paths in messages start from."""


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
