"""Scratch git repositories, and table files to put in them."""

import subprocess


def git(folder, *arguments):
    settings = ["user.name=test", "user.email=test@example.invalid", "commit.gpgsign=false", "init.defaultBranch=main"]
    command = ["git", *(part for each in settings for part in ("-c", each)), *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder):
    git(folder, "add", "--", ":/*.y*ml")
    git(folder, "commit", "--allow-empty", "-m", "change")
    return git(folder, "rev-parse", "HEAD")


def table(name="ods.orders", *more_columns, **keys):
    """A declaration with the columns `id` and `total`, and any more, given as `name type` or in full."""
    columns = ["id long", "total int", *more_columns]
    written = [dict(zip(("name", "type"), c.split(" ", 1), strict=True)) if isinstance(c, str) else c for c in columns]
    return {"table": name, "columns": written, **keys}


def column_names(lake, name="ods.orders"):
    return [field.name for field in lake.table(name).schema().fields]
