"""Our model in Spark SQL's words."""

from collections.abc import Iterable, Mapping

from reconciler.core.layout import IDENTITY, PartitionField, SortField, Transform
from reconciler.core.names import ColumnPath
from reconciler.core.sql import identifier, literal, qualified
from reconciler.core.statements import Inexpressible, TypeName
from reconciler.core.table import Definition
from reconciler.core.types import Field, ListOf, MapOf, Primitive, Struct, Type

_TRANSFORMS = {"year", "month", "day", "hour", "bucket", "truncate"}
# Spark refuses these as properties, or takes them for a command.
_RESERVED = {"owner", "location", "provider", "external", "collation", "is_managed_location", "table_type"}
_RESERVED |= {"sort-order", "identifier-fields", "current-snapshot-id", "cherry-pick-snapshot-id"}


def type_sql(type_: Type, type_name: TypeName) -> str:
    match type_:
        case Primitive():
            return type_name(type_)
        case Struct(fields):
            return f"STRUCT<{', '.join(column_sql(each, type_name) for each in fields)}>"
        case ListOf(inner) | MapOf(_, inner) if inner.required:
            raise Inexpressible("the elements of a list and the values of a map cannot be NOT NULL")
        case ListOf(element):
            return f"ARRAY<{type_sql(element.type, type_name)}>"
        case MapOf(key, value):
            return f"MAP<{type_sql(key.type, type_name)}, {type_sql(value.type, type_name)}>"


def column_sql(column: Field, type_name: TypeName, parent: ColumnPath = ()) -> str:
    required = " NOT NULL" if column.required else ""
    comment = f" COMMENT {literal(column.comment)}" if column.comment else ""
    return f"{qualified((*parent, column.name))} {type_sql(column.type, type_name)}{required}{comment}"


def transform_sql(transform: Transform, source: ColumnPath) -> str:
    if transform != IDENTITY and transform.name not in _TRANSFORMS:
        raise Inexpressible(f"Spark has no {transform.name} transform")
    return transform.call(qualified(source))


def order_sql(fields: Iterable[SortField]) -> str:
    """LOCALLY, since a plain ORDERED BY also sets write.distribution-mode."""
    terms = (
        f"{transform_sql(each.transform, each.source)} {'DESC' if each.descending else 'ASC'} "
        f"NULLS {'FIRST' if each.nulls_first else 'LAST'}"
        for each in fields
    )
    return f"WRITE LOCALLY ORDERED BY {', '.join(terms)}"


def position_sql(after: str | None) -> str:
    return "FIRST" if after is None else f"AFTER {identifier(after)}"


def key_sql(key: str) -> str:
    if key.lower() in _RESERVED:
        raise Inexpressible(f"Spark reserves the property {key}")
    return literal(key)


def properties_sql(properties: Mapping[str, str]) -> str:
    return f"TBLPROPERTIES ({', '.join(f'{key_sql(key)} = {literal(value)}' for key, value in properties.items())})"


def bracketed(items: Iterable[str]) -> str:
    return "(\n  " + ",\n  ".join(items) + "\n)"


def partition_field_sql(field: PartitionField) -> str:
    name = f" AS {identifier(field.name)}" if field.name else ""
    return transform_sql(field.transform, field.source) + name


def closing_clauses(table: Definition, properties: dict[str, str]) -> list[str]:
    return [
        *([f"LOCATION {literal(table.location)}"] if table.location else []),
        *([f"COMMENT {literal(table.comment)}"] if table.comment else []),
        *([properties_sql(properties)] if properties else []),
    ]
