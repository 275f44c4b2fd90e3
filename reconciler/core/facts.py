"""Costly facts, fetched on demand.

A rule looks a question up in `Facts`. If it has no answer yet, `Need` unwinds the rule, and the loop asks the backend
and runs the rule again. So rules stay pure, and nothing is read that no rule asks for.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar, cast

Answer = TypeVar("Answer", covariant=True)
Result = TypeVar("Result")
Context = TypeVar("Context")


@dataclass(frozen=True)
class Question(Generic[Answer]):
    """About the table being planned. Subclasses are frozen dataclasses, so equal questions are asked once."""


Asked = TypeVar("Asked", bound=Question[object], covariant=True)


class Need(Exception):
    def __init__(self, question: Question[object]) -> None:
        self.question = question


class Facts:
    def __init__(self) -> None:
        self._answers: dict[Question[object], object] = {}

    def __getitem__(self, question: Question[Result]) -> Result:
        if question not in self._answers:
            raise Need(question)
        return cast(Result, self._answers[question])

    def settle(self, rule: Callable[[], Result], ask: Callable[[Question[object]], object]) -> Result:
        """Run `rule` until it has all that it needs."""
        while True:
            try:
                return rule()
            except Need as need:
                question = need.question
            self._answers[question] = ask(question)


class Answers(Generic[Context]):
    """The function that answers each kind of question, given a context such as a table and its catalog.

    Register one with `answers.to(HoldsFiles).by(function)`, or with `@answers.to(HoldsFiles).by`. The type checker
    refuses a function that returns another type than the question declares.
    """

    def __init__(self, included: "Answers[Context] | None" = None) -> None:
        self._handlers: dict[type, Callable[..., object]] = dict(included._handlers) if included else {}

    def to(self, kind: type[Asked]) -> "_Registration[Context, Asked]":
        return _Registration(self._handlers, kind)

    def __contains__(self, question: Question[object]) -> bool:
        return type(question) in self._handlers

    def ask(self, context: Context, question: Question[Result]) -> Result:
        return cast(Result, self._handlers[type(question)](context, question))


class _Registration(Generic[Context, Asked]):
    """A second call is what lets the type checker know both the question's class and the type of its answer."""

    def __init__(self, handlers: dict[type, Callable[..., object]], kind: type) -> None:
        self._handlers, self._kind = handlers, kind

    def by(self: "_Registration[Context, Question[Result]]", handler: Callable[[Context, Asked], Result]) -> None:
        self._handlers[self._kind] = handler
