"""Evolves the partition spec. Fields match on source and transform, since engines name them differently."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count

from reconciler.core.codes import Code
from reconciler.core.findings import Block, Findings
from reconciler.core.layout import IDENTITY, TIMESTAMPS, VOID, PartitionField, Spec, Transform
from reconciler.core.names import ColumnPath, show_name
from reconciler.core.table import LiveTable
from reconciler.core.types import Field
from reconciler.definition.steps.layout import (
    AddPartitionField,
    DropPartitionField,
    RenamePartitionField,
    ReplacePartitionField,
)


def _key(each: PartitionField) -> tuple[int, Transform]:
    return each.source_id, each.transform


@dataclass
class PartitionDiff:
    live: LiveTable
    columns: dict[ColumnPath, Field]
    """Every field of the evolved schema."""
    format_version: int
    line: int
    findings: Findings = field(default_factory=Findings)

    def evolve(self, declared: tuple[PartitionField, ...]) -> Spec:
        """Return the spec that new rows will use. An existing spec is reused if it has the same fields."""
        self._ids = count(self.live.last_partition_id + 1)
        self._past = [each for spec in sorted(self.live.specs, key=lambda spec: -spec.id) for each in spec.fields]
        wanted = [replace(each, source_id=self.columns[each.source].id) for each in declared]
        self._reserved = {each.name for each in wanted}

        fields, unwanted, missing = self._match(wanted)
        if self.format_version == 1:
            unwanted = [each for each in unwanted if each.transform != VOID]
        added = [self._new(want) for want in missing]
        successors = self._pair(unwanted, added)
        for old in unwanted:
            new = successors.get(old.id)
            self.findings.add(ReplacePartitionField(old=old, new=new) if new else DropPartitionField(old=old))
        appended = [new for new in added if new not in successors.values()]
        self.findings.add(*(AddPartitionField(new=new) for new in appended))
        if self.format_version == 1:
            return self._spec(_format_1_fields(fields, unwanted, added))
        gone = {old.id for old in unwanted} - successors.keys()
        return self._spec((*(successors.get(id_, f) for id_, f in fields.items() if id_ not in gone), *appended))

    def _match(
        self, wanted: list[PartitionField]
    ) -> tuple[dict[int, PartitionField], list[PartitionField], list[PartitionField]]:
        """Plan the renames. Return the live fields by id, those that are not declared, and the declared new ones."""
        paths = {column.id: path for path, column in self.columns.items()}
        current = [replace(f, source=paths.get(f.source_id, f.source)) for f in self.live.definition.partition_by]
        fields = {each.id: each for each in current}
        unwanted, missing = list(current), []
        for want in wanted:
            candidates = [each for each in unwanted if _key(each) == _key(want)]
            if not candidates:
                missing.append(want)
                continue
            have = next((each for each in candidates if each.name == want.name), candidates[0])
            unwanted.remove(have)
            if want.name not in (None, have.name):
                fields[have.id] = self._named(replace(want, id=have.id))
                self.findings.add(RenamePartitionField(old=have, new=fields[have.id]))
        return fields, unwanted, missing

    def _new(self, want: PartitionField) -> PartitionField:
        earlier = next((each for each in self._past if _key(each) == _key(want)), None)
        if earlier and self.format_version > 1:
            if want.name is None and earlier.name not in self._reserved:
                want = replace(want, name=earlier.name)
            return self._named(replace(want, id=earlier.id))
        return self._named(replace(want, id=next(self._ids)))

    def _named(self, new: PartitionField) -> PartitionField:
        """Name a new field. Reusing the name of any earlier field would break Java Iceberg's metadata tables."""
        same = {each.id for each in self._past if _key(each) == _key(new)} | {new.id}
        used = {each.name for each in self._past if each.id not in same}
        if new.name is None:
            others = {".".join(path) for path in self.columns if path != new.source or new.transform != IDENTITY}
            names = (new.default_name + (f"_{n}" if n > 1 else "") for n in count(1))
            new = replace(new, name=next(name for name in names if name not in used | others | self._reserved))
            self._reserved.add(new.name)
        elif new.name in used:
            message = (
                f"the partition name {show_name(new.name)} was used for another field, and reusing it breaks engines' "
                f"metadata tables. Give {new.expression} another name with `as`, or leave the name out."
            )
            self.findings.add(Block(Code.PARTITION_NAME_TAKEN, message, self.line))
        return new

    def _pair(self, unwanted: list[PartitionField], added: list[PartitionField]) -> dict[int, PartitionField]:
        """Match old fields with their replacements. Prefer the same column, then two time columns, then any pair."""
        types = {column.id: str(column.type) for column in self.columns.values()}

        def is_time(each: PartitionField) -> bool:
            return types.get(each.source_id) in TIMESTAMPS | {"date"}

        def distance(old: PartitionField, new: PartitionField) -> int:
            return 0 if old.source_id == new.source_id else 1 if is_time(old) and is_time(new) else 2

        pairs = [(old, new) for old in unwanted if old.transform != VOID for new in added]
        successors: dict[int, PartitionField] = {}
        for old, new in sorted(pairs, key=lambda pair: distance(*pair)):
            if old.id not in successors and new not in successors.values():
                successors[old.id] = new
        return successors

    def _spec(self, fields: tuple[PartitionField, ...]) -> Spec:
        def contents(of: tuple[PartitionField, ...]) -> set[tuple[object, ...]]:
            return {(each.id, each.name, *_key(each)) for each in of}

        by_id = {each.id: each for each in fields}
        for spec in sorted(self.live.specs, key=lambda spec: spec.id != self.live.spec_id):
            if contents(spec.fields) == contents(fields):
                return Spec(spec.id, tuple(by_id[each.id] for each in spec.fields))
        return Spec(max((spec.id for spec in self.live.specs), default=-1) + 1, fields)


def _format_1_fields(
    fields: dict[int, PartitionField], unwanted: list[PartitionField], added: list[PartitionField]
) -> tuple[PartitionField, ...]:
    """Format 1 identifies fields by position, so a dropped field becomes void and new fields go last."""
    fields = fields | {old.id: replace(old, transform=VOID) for old in unwanted}
    taken = {new.name for new in added}
    return (*(replace(f, name=f"{f.name}_{f.id}") if f.name in taken else f for f in fields.values()), *added)


def name_clash_blocks(specs: tuple[Spec, ...], columns: dict[ColumnPath, Field], line: int) -> Iterator[Block]:
    """Block a column that has the name of a partition field in any spec, since Java could not load the table.

    An identity or void field may have the name of its own column.
    """
    by_name = {".".join(path): column for path, column in columns.items()}
    clashes = {
        each.name: (each, column)
        for spec in specs
        for each in spec.fields
        if (column := by_name.get(each.name or ""))
        and (column.id != each.source_id or each.transform not in (IDENTITY, VOID))
    }
    for name, (each, column) in clashes.items():
        yield Block(
            Code.PARTITION_NAME_TAKEN,
            f"{name} is the name of the partition field {each.expression}, in the current or an earlier partitioning, "
            "and engines cannot load a table that has another column of that name. Choose another name for the column.",
            column.line or line,
        )
