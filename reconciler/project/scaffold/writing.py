"""Writes files into a project, and overwrites none."""

from pathlib import Path

from reconciler.core.errors import ReconcileError
from reconciler.project.project import Loader
from reconciler.project.scaffold.starter import example_files, starter_files
from reconciler.project.scaffold.workflows import workflow_files
from reconciler.project.sources import MISNAMED_PROJECT_FILE, PROJECT_FILE


def create_file(root: Path, file: str, text: str) -> bool:
    """False if something is there already, which is left as it is."""
    (root / file).parent.mkdir(parents=True, exist_ok=True)
    try:
        with (root / file).open("xb") as stream:
            stream.write(text.encode())
    except FileExistsError:
        return False
    return True


def start_project(root: Path, folder: str) -> dict[str, bool]:
    """Each starter file, and whether it was written. `folder` leads from the repository's top to `root`."""
    if (root / MISNAMED_PROJECT_FILE).exists():
        raise ReconcileError(f"{root} has a {MISNAMED_PROJECT_FILE}: rename it to {PROJECT_FILE}")
    # In a project that is in use, the next apply would create the example table.
    in_use = (root / PROJECT_FILE).exists() or Loader(root).table_files
    files = starter_files() | ({} if in_use else example_files()) | workflow_files(folder)
    if (root / ".gitignore").exists() and b".reconcile" not in (root / ".gitignore").read_bytes():
        files[".reconcile/.gitignore"] = "*\n"
    return {file: create_file(root, file, text) for file, text in files.items()}
