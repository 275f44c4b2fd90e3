"""The version 1 journal: how far one partition's switch to a staged folder and back had come."""

import json
from dataclasses import asdict, dataclass, field
from typing import Literal

from pydantic import TypeAdapter

from reconciler.core.errors import ReconcileError
from reconciler.core.record import compact_json
from reconciler.hive.rules.questions import File
from reconciler.storage.filesystem import Storage

_VERSION = 1


@dataclass(slots=True)
class Journal:
    folder: str
    """The staged folder, from the work folder on."""
    values: tuple[str, ...]
    phase: Literal["filling", "staged", "copied", "spent"]
    """filling: no reader has been sent to the staged folder. staged: it holds every row, and home is untouched.
    copied: home holds the outputs too, so the inputs are to go. spent: the staged files are to go.
    """
    inputs: list[File] = field(default_factory=list)
    """In the home folder."""
    outputs: list[str] = field(default_factory=list)
    kept: list[tuple[File, File]] = field(default_factory=list)
    """The files that were not rewritten: each at home, and its copy in the staged folder."""
    carried: dict[str, bool] = field(default_factory=dict)
    """The names that staged files get at home, and whether the copy has been made."""
    created: int | None = None
    """The partition's creation time, which tells it from a later one with the same values."""


_ADAPTER = TypeAdapter(Journal)


def save(storage: Storage, location: str, journal: Journal) -> None:
    storage.write(location, compact_json({"version": _VERSION, **asdict(journal)}).encode())


def load(storage: Storage, location: str) -> Journal | None:
    try:
        stored = json.loads(storage.read(location))
        if stored["version"] > _VERSION:
            raise ReconcileError("a newer release of reconcile began this compaction: upgrade reconcile")
        return _ADAPTER.validate_python(stored)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise ReconcileError(f"{location} is damaged: finish the compaction by hand, as docs/hive.md says") from error
