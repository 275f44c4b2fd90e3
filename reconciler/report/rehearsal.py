"""Rehearsals, as text and JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence

from reconciler.core.names import show_table
from reconciler.definition.rehearsal import Rehearsal
from reconciler.report import text
from reconciler.report.json import FORMAT_VERSION, to_json
from reconciler.report.lines import Line


def rehearsal_lines(rehearsals: Sequence[Rehearsal]) -> Iterator[Line]:
    for each in rehearsals:
        yield Line(f"{text.table_sign(each.table)} {show_table(each.table.name)}", "title")
        yield from text.table_lines(each.table)
        yield from (Line(f"{text.INDENT}✓ {check}", "add") for check in each.checks)
        if each.outcome == "skipped":
            yield Line(f"{text.INDENT}! not rehearsable: {each.reason}", "warn")
        elif each.reason:
            yield Line(f"{text.INDENT}x failed: {each.reason}", "remove")
        yield Line()
    tally = ", ".join(f"{number:,} {outcome}" for outcome, number in Counter(r.outcome for r in rehearsals).items())
    yield Line(f"Rehearsal: {tally}. No live table was written." if tally else "No changes to rehearse.", "title")


def rehearsal_json(environment: str, rehearsals: Sequence[Rehearsal]) -> str:
    tables = [
        {
            "table": show_table(each.table.name),
            "steps": [step.summary for step in each.table.steps],
            "outcome": each.outcome,
            "checks": each.checks,
            "reason": each.reason or each.table.error or "\n".join(b.message for b in each.table.blocked) or None,
        }
        for each in rehearsals
    ]
    return to_json({"format_version": FORMAT_VERSION, "environment": environment, "tables": tables})
