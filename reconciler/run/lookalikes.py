"""Finds the live tables that a file may mean, when no table has exactly its name and format."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator

from reconciler.errors import ReconcileError
from reconciler.model.names import TableName
from reconciler.model.table import DeclaredTable, Format, LiveTable
from reconciler.plan.facts import Facts
from reconciler.plan.questions import EarlierDrop
from reconciler.run.session import Session

log = logging.getLogger(__name__)


def _folded(name: TableName) -> str:
    return ".".join(name).casefold()


class Lookalikes:
    """Lists the catalog at most once, and only if a table is to be created."""

    def __init__(self, session: Session) -> None:
        self._session = session
        declarations = session.project.declarations
        self._spoken_for = {
            (name, each.format)
            for each in declarations
            for name in (each.name, *(each.renamed_from if isinstance(each, DeclaredTable) else ()))
        }
        self._listed: dict[str, list[tuple[TableName, Format]]] | None = None
        self._can_list = True
        self._listing = threading.Lock()

    def of(self, declared: DeclaredTable, facts: Facts) -> Iterator[LiveTable]:
        """A table that has a file of its own is not among them: whoever wrote both files means two tables."""
        candidates = [*self._spellings(declared), *((name, declared.format) for name in self._renamed(declared, facts))]
        for name, format_ in dict.fromkeys(candidates):
            if (name, format_) in self._spoken_for:
                continue
            if isinstance(found := self._session.backend(format_).observe(name), LiveTable):
                yield found

    def _spellings(self, declared: DeclaredTable) -> Iterator[tuple[TableName, Format]]:
        """The name in the other format, in other letter case, and without a catalog's name in front."""
        names = [declared.name, *declared.renamed_from]
        names += [name[1:] for name in names if len(name) > 2 and not self._is_namespace(name[0])]
        for name in names:
            if (listed := self._tables()) is not None:
                yield from listed.get(_folded(name), ())
            else:
                lower = tuple(part.lower() for part in name)
                yield from ((each, format_) for each in (name, lower) for format_ in self._session.formats)

    def _is_namespace(self, part: str) -> bool:
        """Whether the first part of a name is a namespace that has tables, and so is not meant as a catalog."""
        prefix = part.casefold() + "."
        is_catalog = part.casefold() == self._session.project.environment.catalog_name.casefold()
        return not is_catalog and any(key.startswith(prefix) and key.count(".") > 1 for key in self._tables() or ())

    def _renamed(self, declared: DeclaredTable, facts: Facts) -> Iterator[TableName]:
        """The names that an apply has given, one after another, to the table that had this one."""
        session, format_, seen = self._session, declared.format, {declared.name}
        name = session.settle(format_, declared.name, None, facts, lambda: facts[EarlierDrop()]).renamed_to
        while name and name not in seen:
            yield name
            seen.add(name)
            name = session.backend(format_).answer(name, None, EarlierDrop()).renamed_to

    def _tables(self) -> dict[str, list[tuple[TableName, Format]]] | None:
        """By their names in lower case. None if the catalog cannot be listed."""
        with self._listing:
            if self._listed is None and self._can_list:
                try:
                    listed = self._session.list_tables()
                except (ReconcileError, OSError) as error:  # a role may be allowed to load tables but not to list them
                    log.debug("cannot list the catalog's tables", exc_info=error)
                    self._can_list = False
                    return None
                self._listed = defaultdict(list)
                for name, format_ in listed:
                    self._listed[_folded(name)].append((name, format_))
            return self._listed
