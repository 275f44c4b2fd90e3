"""Our model in Spark SQL's words."""

from collections.abc import Iterable, Mapping

from reconciler.core.formats import FormatName
from reconciler.core.layout import IDENTITY, SortField, Transform
from reconciler.core.names import ColumnPath
from reconciler.core.sql import identifier, literal, qualified
from reconciler.core.statements import Inexpressible
from reconciler.core.types import Field, ListOf, MapOf, Primitive, Struct, Type

_SPARK_TYPES = {"long": "bigint", "timestamp": "timestamp_ntz", "timestamptz": "timestamp_ltz"}
_SAME_IN_SPARK = {"boolean", "int", "float", "double", "decimal", "date", "string", "binary", "variant"}
_TRANSFORMS = {"year", "month", "day", "hour", "bucket", "truncate"}
# Spark refuses these as properties, or takes them for a command.
_RESERVED = {"owner", "location", "provider", "external", "collation", "is_managed_location", "table_type"}
_RESERVED |= {"sort-order", "identifier-fields", "current-snapshot-id", "cherry-pick-snapshot-id"}


def type_sql(type_: Type, format_: FormatName) -> str:
    match type_:
        case Primitive(name):
            if format_ == "hive":
                return name.upper()
            if name not in _SPARK_TYPES and type_.family not in _SAME_IN_SPARK:
                raise Inexpressible(f"Spark has no type that becomes {name}")
            return _SPARK_TYPES.get(name, name).upper()
        case Struct(fields):
            return f"STRUCT<{', '.join(column_sql(each, format_) for each in fields)}>"
        case ListOf(inner) | MapOf(_, inner) if inner.required:
            raise Inexpressible("the elements of a list and the values of a map cannot be NOT NULL")
        case ListOf(element):
            return f"ARRAY<{type_sql(element.type, format_)}>"
        case MapOf(key, value):
            return f"MAP<{type_sql(key.type, format_)}, {type_sql(value.type, format_)}>"


def column_sql(column: Field, format_: FormatName, parent: ColumnPath = ()) -> str:
    required = " NOT NULL" if column.required else ""
    comment = f" COMMENT {literal(column.comment)}" if column.comment else ""
    return f"{qualified((*parent, column.name))} {type_sql(column.type, format_)}{required}{comment}"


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
