"""Identifies one apply for the tables' histories."""

import os
import uuid
from datetime import UTC, datetime
from pathlib import Path

from reconciler.core.history import RunStamp
from reconciler.core.step import label_of
from reconciler.maintenance.tasks import TASKS
from reconciler.run import git


def new_stamp(root: Path) -> RunStamp:
    commit = git.head(root) or os.environ.get("GITHUB_SHA")
    labels = tuple(label_of(task.step) for task in TASKS)
    return RunStamp(uuid.uuid4().hex[:12], datetime.now(UTC).isoformat(timespec="milliseconds"), commit, labels)
