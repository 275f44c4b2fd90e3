"""Costly facts, fetched on demand.

A rule looks a question up in `Facts`. If it has no answer yet, `Need` unwinds the rule, and the loop asks the backend
and runs the rule again. So rules stay pure, and nothing is read that no rule asks for.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

Answer = TypeVar("Answer")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Question(Generic[Answer]):
    """About the table being planned. Subclasses are frozen dataclasses, so equal questions are asked once."""


class Need(Exception):
    def __init__(self, question: Question[Any]) -> None:
        self.question = question


class Facts:
    def __init__(self) -> None:
        self._answers: dict[Question[Any], Any] = {}

    def __getitem__(self, question: Question[Answer]) -> Answer:
        if question not in self._answers:
            raise Need(question)
        answer: Answer = self._answers[question]
        return answer

    def settle(self, rule: Callable[[], Result], ask: Callable[[Question[Any]], Any]) -> Result:
        """Run `rule` until it has all that it needs."""
        while True:
            try:
                return rule()
            except Need as need:
                question = need.question
            self._answers[question] = ask(question)
