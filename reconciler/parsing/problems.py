"""Mistakes in a project's files, each with its position."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

from reconciler.core.errors import ReconcileError

MAX_PROBLEMS = 1000


@dataclass(frozen=True, slots=True, order=True)
class Problem:
    file: str
    """Relative to the project's root, with forward slashes."""
    line: int
    column: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}: {self.message}"


class InvalidProject(ReconcileError):
    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = tuple(sorted(set(problems)))
        super().__init__("\n".join(map(str, self.problems)))


class Problems(list[Problem]):
    """Collects mistakes, so that all are reported together."""

    def add(self, problem: Problem) -> None:
        self.append(problem)
        if len(self) >= MAX_PROBLEMS and len(set(self)) >= MAX_PROBLEMS:
            last = max(self)
            enough = Problem(last.file, last.line + 1, 1, f"stopped after {MAX_PROBLEMS:,} mistakes")
            raise InvalidProject([*self, enough])

    def check(self) -> None:
        if self:
            raise InvalidProject(self)


def quoted(text: str) -> str:
    """Quote users' text for a message: shortened, on one line, and with invisible characters made visible."""
    return repr(text if len(text) <= 80 else text[:77] + "...")


def nearest(word: str, known: Iterable[str]) -> str | None:
    by_folded = {each.lower(): each for each in known}
    close = get_close_matches(word[:80].lower(), by_folded, n=1)
    return by_folded[close[0]] if close else None


def suggestion(word: str, known: Iterable[str]) -> str:
    """End a message about an unknown word with the one that was likely meant, or else with the choices."""
    choices = list(known)
    if close := nearest(word, choices):
        return f"did you mean {quoted(close)}?"
    return f"expected one of {', '.join(choices[:30])}" if choices else "there are none"
