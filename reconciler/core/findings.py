"""What planning finds: steps, hazards and blocks."""

import shlex
from dataclasses import dataclass, field
from typing import NewType

from reconciler.core.codes import Code
from reconciler.core.names import TableName, show_table
from reconciler.core.step import Step

SavedCode = NewType("SavedCode", str)
"""A code as a saved plan holds it. The release that saved the plan may have had codes that this one lacks."""


@dataclass(frozen=True, slots=True)
class Notice:
    code: Code | SavedCode
    message: str
    line: int = field(default=0, compare=False)
    """The line in the table's file, or 0 for the declaration as a whole."""


class Hazard(Notice):
    """Something that a reviewer should know. It stops nothing."""


class Block(Notice):
    """The reason why a step cannot run, and what the user can do about it."""


@dataclass(slots=True)
class Findings:
    steps: list[Step] = field(default_factory=list)
    hazards: list[Hazard] = field(default_factory=list)
    blocked: list[Block] = field(default_factory=list)

    def add(self, *found: Step | Hazard | Block) -> "Findings":
        for each in found:
            if isinstance(each, Step):
                self.steps.append(each)
            elif isinstance(each, Hazard):
                self.hazards.append(each)
            else:
                self.blocked.append(each)
        return self

    def extend(self, other: "Findings") -> "Findings":
        return self.add(*other.steps, *other.hazards, *other.blocked)


def waiver(code: Code, allow: tuple[str, ...]) -> str:
    """Return the YAML line that waives a block. It repeats the codes in `allow`, since it replaces that list."""
    return f"\n  allow: [{', '.join(sorted({*allow, code}))}]"


def compact_command(table: TableName, *options: str) -> str:
    """Return a `reconcile compact` command, quoted so that it can be pasted from a message into a shell."""
    return shlex.join(["reconcile", "compact", show_table(table), *options])
