"""Files and rows, in the form that tests compare."""

from pathlib import Path

from reconciler.core import locations


def path_of(location):
    return Path(locations.split(location)[2])


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])
