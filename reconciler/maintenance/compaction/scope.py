"""The partitions that `--partition` names, and the same as a Spark SQL predicate."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from reconciler.core import sql
from reconciler.core.codes import Code
from reconciler.core.files import DataFile
from reconciler.core.findings import Block
from reconciler.core.layout import VOID, PartitionField
from reconciler.core.table import LiveTable
from reconciler.core.types import Primitive
from reconciler.core.units import some
from reconciler.maintenance.compaction.values import (
    Value,
    parse_value,
    period_start,
    show_value,
    source_type,
    value_type,
)

_MOST_TERMS = 200
"""Spark's parser recurses on each OR."""


@dataclass(frozen=True, slots=True)
class Scope:
    files: Sequence[DataFile]
    predicate: str | None = None
    exact: bool = True
    """Whether the predicate leaves out every partition that was not named."""


def find_scope(wanted: Sequence[tuple[str, str]], live: LiveTable, files: Sequence[DataFile]) -> Scope | Block:
    terms: list[str | None] = []
    for name in dict(wanted):
        places = {
            spec.id: (position, field)
            for spec in live.specs
            for position, field in enumerate(spec.fields)
            if field.transform != VOID and name in (field.name, field.expression)
        }
        if not places:
            names = sorted({f.name or "" for spec in live.specs for f in spec.fields if f.transform != VOID})
            return unknown_field(f"the table has no partition field {name}", names)
        field = places.get(live.spec_id, places[max(places)])[1]
        source = source_type(live, field)
        type_ = value_type(field.transform.name, source)
        positions = {spec: at for spec, (at, other) in places.items() if other.transform == field.transform}
        held = [(file, file.partition[positions[file.spec_id]]) for file in files if file.spec_id in positions]
        present = dict.fromkeys(value for _, value in held)
        values: dict[Value, None] = {}
        for text in (text for key, text in wanted if key == name):
            # As typed, else without the spaces and quotes of SQL's `PARTITION (k = 'v')`.
            readings = ([v for v in _meanings(each, type_) if v in present] for each in (text, _unquoted(text)))
            if not (meant := next(filter(None, readings), None)):
                examples = [show_value(value, type_) for value in present]
                return unknown_value(f"no file is in the partition {name}={text}", examples)
            values |= dict.fromkeys(meant)
        files = [file for file, value in held if value in values]
        terms.append(_any_of([_condition(field, source, value) for value in values]))
    return Scope(files, _all_of(terms), None not in terms)


def unknown_field(problem: str, names: list[str]) -> Block:
    way_out = f"Use one of: {some(names, 20)}" if names else "It is unpartitioned: leave out --partition"
    return Block(Code.UNKNOWN_PARTITION, f"{problem}. {way_out}")


def unknown_value(problem: str, values: list[str]) -> Block:
    way_out = f"The values are: {some(sorted(values))}" if values else "Leave out --partition"
    return Block(Code.UNKNOWN_PARTITION, f"{problem}. {way_out}")


def covering(live: LiveTable, files: Iterable[DataFile]) -> str | None:
    """A predicate that takes in these files' partitions, and perhaps more."""
    specs = {spec.id: [(field, source_type(live, field)) for field in spec.fields] for spec in live.specs}
    return _any_of(
        [
            _all_of([_condition(*field, value) for field, value in zip(specs[spec_id], partition, strict=True)])
            for spec_id, partition in dict.fromkeys((file.spec_id, file.partition) for file in files)
        ]
    )


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _meanings(text: str, type_: Primitive) -> list[Value]:
    null: list[Value] = [None] if text.lower() == "null" else []
    try:
        return [parse_value(text, type_), *null]
    except (ValueError, ArithmeticError):
        return null


def _any_of(terms: list[str | None]) -> str | None:
    distinct = list(dict.fromkeys(terms))
    if None in distinct or len(distinct) > _MOST_TERMS:
        return None
    return distinct[0] if len(distinct) == 1 else "(" + " OR ".join(f"({term})" for term in distinct) + ")"


def _all_of(terms: list[str | None]) -> str | None:
    return " AND ".join(filter(None, terms)) or None


def _condition(field: PartitionField, source: Primitive, value: Value) -> str | None:
    """None where no condition on the source column picks just this partition."""
    column, transform = sql.qualified(field.source), field.transform
    if not column or transform == VOID:
        return None
    if value is None:
        return f"{column} IS NULL"
    unit = value_type(transform.name, source).name
    if transform.name == "identity":
        literal = _literal(show_value(value, source), source)
        return literal and f"{column} = {literal}"
    if transform.name == "bucket" or not isinstance(value, int):
        return None
    if transform.width:
        bounds = [show_value(each, source) for each in (value, value + transform.width)]
    else:
        try:
            starts = [period_start(unit, each) for each in (value, value + 1)]
        except (OverflowError, ValueError):
            return None
        zone = "+00:00" if source.name == "timestamptz" else ""
        bounds = [str(start.date()) if source.name == "date" else f"{start}{zone}" for start in starts]
    low, high = (_literal(bound, source) for bound in bounds)
    return low and f"{column} >= {low} AND {column} < {high}"


def _literal(text: str, type_: Primitive) -> str | None:
    if type_.family in ("int", "long", "decimal", "boolean"):
        return text
    prefixes = {
        "string": "",
        "date": "DATE ",
        "timestamp": "TIMESTAMP_NTZ ",
        "timestamptz": "TIMESTAMP ",
        "binary": "X",
    }
    return prefixes[type_.name] + sql.literal(text) if type_.name in prefixes else None
