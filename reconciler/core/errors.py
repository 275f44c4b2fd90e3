"""Failures that users can act on. They print as a message, with no traceback."""


class ReconcileError(Exception):
    """An expected failure, whose text says what went wrong and what to do."""


class Conflict(ReconcileError):
    """The table changed in a way that invalidates the work. Nothing was committed, so the caller can plan it again."""


class UnknownOutcome(ReconcileError):
    """It is unknown whether a commit succeeded, so neither its old files nor its new files may be deleted."""


class MissingExtra(ReconcileError):
    def __init__(self, purpose: str, extra: str) -> None:
        super().__init__(
            f"{purpose} needs the `{extra}` extra. In your checkout of reconcile, run: pip install '.[{extra}]'"
        )


def describe_error(error: BaseException) -> str:
    if isinstance(error, ReconcileError | OSError):
        return str(error)
    return f"unexpected {type(error).__name__}: {error} (--debug shows where)"
