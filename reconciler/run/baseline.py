"""The declarations at an earlier commit."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from posixpath import basename, dirname

from reconciler.core.codes import Code
from reconciler.core.errors import ReconcileError
from reconciler.core.findings import Hazard
from reconciler.core.names import TableName
from reconciler.core.plan import Plan, TablePlan
from reconciler.core.project import Project
from reconciler.core.table import Declaration, DeclaredTable
from reconciler.parsing.problems import InvalidProject
from reconciler.project.project import Loader, load_project
from reconciler.project.sources import DEFAULTS_FILES, PROJECT_FILE, is_table_file
from reconciler.run.git import files_at


@dataclass(frozen=True, slots=True)
class Baseline:
    declarations: dict[TableName, Declaration]
    invalid: frozenset[str] = frozenset()
    """The files that did not validate then. Today's stand in for them."""
    other_catalog: bool = False
    """Whether a run may have reached another catalog then, so that no table can count as unchanged."""

    def invalid_file(self, declaration: Declaration) -> str | None:
        """What keeps us from knowing how this table was declared."""
        return next((file for file in sorted(self.invalid) if shapes(file, declaration.source.file)), None)

    def differs(self, declaration: Declaration) -> bool:
        same = self.declarations.get(declaration.name) == declaration
        return not same or self.other_catalog or bool(self.invalid_file(declaration))


def shapes(file: str, table_file: str) -> bool:
    """Whether `file` has a say in what `table_file` declares."""
    if basename(file).lower() in DEFAULTS_FILES:
        return table_file.startswith(dirname(file) + "/")
    return file in (PROJECT_FILE, table_file)


def _by_name(declarations: Iterable[Declaration]) -> dict[TableName, Declaration]:
    return {each.name: each for each in declarations}


def _is_other_catalog(project: Project, files: dict[str, bytes]) -> bool:
    """Becoming the first environment counts too: a run that names none used to go elsewhere."""
    name, loaders = project.environment.name, (Loader(project.root, files), Loader(project.root))
    then, now = (loader.environment(name, connect=False)[0] for loader in loaders)
    was_first, is_first = (next(iter(loader.environments)) == name for loader in loaders)
    moved = (then.catalog_name, then.catalog, then.metastore) != (now.catalog_name, now.catalog, now.metastore)
    return moved or (is_first and not was_first)


def with_undeclared(plan: Plan, project: Project, baseline: Baseline) -> Plan:
    """Whoever deletes a file, or edits its `table`, may think that this drops or renames the table."""
    known = {each.name for each in project.declarations}
    known.update(name for each in project.declarations if isinstance(each, DeclaredTable) for name in each.renamed_from)
    known.update(table.name for table in plan.tables)
    message = (
        "no file declares this table any more. It keeps its data, and is no longer checked or maintained. "
        "To drop it, declare `drop`; to rename it, give the new name `renamed_from`."
    )
    left = (
        TablePlan(each, name, hazards=(Hazard(Code.NO_LONGER_DECLARED, message),))
        for name, each in baseline.declarations.items()
        if isinstance(each, DeclaredTable) and name not in known
    )
    return replace(plan, tables=tuple(sorted((*plan.tables, *left), key=lambda table: table.name)))


def load_baseline(project: Project, commit: str) -> Baseline:
    """Mistakes of the past are no error: the change under review may be what mends them."""
    files = files_at(project.root, commit, lambda file: file == PROJECT_FILE or is_table_file(file))
    invalid: frozenset[str] = frozenset()
    while True:
        try:
            then = load_project(project.root, project.environment.name, connect=False, files=files)
            return Baseline(_by_name(then.declarations), invalid, _is_other_catalog(project, files))
        except InvalidProject as error:
            found = {problem.file for problem in error.problems} - invalid
        except ReconcileError:  # the environment is new
            return Baseline({})
        if not found and PROJECT_FILE in invalid:
            return Baseline(_by_name(project.declarations), invalid)
        # A file that fails in today's form too lacks a variable or an environment of today's reconcile.yaml.
        for file in found or {PROJECT_FILE}:
            invalid |= {file}
            files.pop(file, None)
            if (project.root / file).is_file():
                files[file] = (project.root / file).read_bytes()
