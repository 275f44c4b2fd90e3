"""Spells a declaration as a metastore would hold it, so that only real differences are left."""

from dataclasses import replace

from reconciler.core.table import DeclaredTable, LiveTable
from reconciler.core.types import Field, children, walk, with_children


def align(declared: DeclaredTable, live: LiveTable | None) -> DeclaredTable:
    """Rewrite a declaration as the metastore would store it, so that only real differences are left to plan.

    Names take the live table's letter case, partition columns come last, and omitted settings take their live values.
    """
    new, old = declared.definition, live.definition if live else None
    columns = _respelled(new.columns, old.columns if old else ())
    names = {column.name.lower(): column.name for column in columns}
    partition_by = tuple(replace(each, source=(names[each.source[0].lower()],), name=None) for each in new.partition_by)
    last = [each.source[0] for each in (old.partition_by if old else partition_by)]
    columns = tuple(sorted(columns, key=lambda column: last.index(column.name) if column.name in last else -1))

    stored_as = new.stored_as or (old.stored_as if old else None) or "parquet"
    external = old.external if old else new.location is not None  # as in Spark, a location makes a table external
    definition = replace(
        new,
        columns=columns,
        partition_by=partition_by,
        stored_as=stored_as,
        external=external if new.external is None else new.external,
    )
    spellings = {path[-1].lower(): path[-1] for path, _ in walk(old.columns if old else ())}
    dropped = tuple(
        replace(entry, names=tuple(spellings.get(name.lower(), name) for name in entry.names))
        for entry in declared.dropped_columns
    )
    return replace(declared, definition=definition, dropped_columns=dropped)


def _respelled(declared: tuple[Field, ...], live: tuple[Field, ...]) -> tuple[Field, ...]:
    by_name = {each.name.lower(): each for each in live}

    def respell(column: Field) -> Field:
        existing = by_name.get(column.name.lower())
        inner = _respelled(children(column.type), children(existing.type) if existing else ())
        former = [by_name[name.lower()].name if name.lower() in by_name else name for name in column.renamed_from]
        name = existing.name if existing else column.name
        return replace(
            column,
            name=name,
            type=with_children(column.type, inner),
            renamed_from=tuple(each for each in former if each != name),
        )

    return tuple(map(respell, declared))
