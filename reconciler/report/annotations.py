"""Workflow commands, which GitHub shows on the lines of a pull request's files."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from reconciler.core.names import show_table
from reconciler.core.plan import Plan, TablePlan, TableResult
from reconciler.core.secrets import redact
from reconciler.report.lines import printable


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
