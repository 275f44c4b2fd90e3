"""Identifies one apply for the tables' histories."""

import os
import uuid
from datetime import UTC, datetime
from pathlib import Path

from reconciler.core.history import Stamp
from reconciler.run import git


def new_stamp(root: Path) -> Stamp:
    commit = git.head(root) or os.environ.get("GITHUB_SHA")
    return Stamp(uuid.uuid4().hex[:12], datetime.now(UTC).isoformat(timespec="milliseconds"), commit)
