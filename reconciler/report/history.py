"""A table's past applies, as text and JSON."""

from collections.abc import Iterator, Sequence

from reconciler.core.history import KEPT, Entry
from reconciler.core.names import TableName, show_table
from reconciler.core.units import count
from reconciler.report.json import FORMAT_VERSION, to_json
from reconciler.report.lines import Line
from reconciler.report.text import INDENT


def history_lines(name: TableName, entries: Sequence[Entry]) -> Iterator[Line]:
    if not entries:
        yield Line(f"No apply has changed {show_table(name)}.")
    for entry in entries:
        commit = f"  git {entry.git_commit[:12]}" if entry.git_commit else ""
        yield Line(f"{entry.time[:19].replace('T', ' ')} UTC{commit}", "title")
        yield from (Line(INDENT + step) for step in entry.steps)
        if entry.more_steps:
            yield Line(f"{INDENT}and {count(entry.more_steps, 'more step')}")
        starts = {"metadata": entry.metadata_location, "snapshot": entry.snapshot_id}
        yield from (Line(f"{INDENT}from {what} {start}", "quiet") for what, start in starts.items() if start)
        yield Line()
    if any(sum(entry.kind == kind for entry in entries) >= kept for kind, kept in KEPT.items()):
        kept = f"{KEPT['definition']} definition changes, {KEPT['rows']} row expiries and {KEPT['maintenance']}"
        yield Line(f"A table keeps its last {kept} other maintenance runs.", "quiet")


def history_json(name: TableName, entries: Sequence[Entry]) -> str:
    applies = [
        entry.to_stored().model_dump(exclude={"last_commit", "sequence"}) | {"kind": entry.kind} for entry in entries
    ]
    return to_json({"format_version": FORMAT_VERSION, "table": show_table(name), "applies": applies})
