"""CREATE TABLE and DROP TABLE."""

from reconciler.core.drop_trace import dropped_key
from reconciler.core.layout import PartitionField
from reconciler.core.sql import identifier, literal, qualified
from reconciler.core.statements import Inexpressible, Statements, Target
from reconciler.core.table import Definition
from reconciler.definition.sql.syntax import bracketed, column_sql, order_sql, properties_sql, transform_sql
from reconciler.definition.steps.table import DropTable
from reconciler.hive.rules.definition import is_spark_only


def partition_field_sql(field: PartitionField) -> str:
    name = f" AS {identifier(field.name)}" if field.name else ""
    return transform_sql(field.transform, field.source) + name


def create_sql(target: Target, table: Definition) -> Statements:
    statements = _create_hive(target, table) if target.format == "hive" else _create_iceberg(target, table)
    return [*target.ensure_namespace(), *statements]


def _closing_clauses(table: Definition, properties: dict[str, str]) -> list[str]:
    return [
        *([f"LOCATION {literal(table.location)}"] if table.location else []),
        *([f"COMMENT {literal(table.comment)}"] if table.comment else []),
        *([properties_sql(properties)] if properties else []),
    ]


def _create_iceberg(target: Target, table: Definition) -> Statements:
    fields = table.partition_by
    clauses = [
        f"CREATE TABLE {target.name} {bracketed(column_sql(each, 'iceberg') for each in table.columns)}",
        "USING iceberg",
    ]
    # PARTITIONED BY takes no names, and Spark's own may clash with each other or with a column's.
    names = {column.name for column in table.columns}
    inline = (
        not any(each.name for each in target.declared.partition_by)
        and len({each.source for each in fields}) == len(fields)
        and not any(
            name.startswith(f"{'.'.join(each.source)}_") for each in fields if each.name not in names for name in names
        )
    )
    if fields and inline:
        clauses.append(f"PARTITIONED BY ({', '.join(transform_sql(each.transform, each.source) for each in fields)})")
    clauses += _closing_clauses(table, {"format-version": str(table.format_version), **table.properties})
    later = [] if inline else [f"ADD PARTITION FIELD {partition_field_sql(each)}" for each in fields]
    if table.identifier:
        later.append(f"SET IDENTIFIER FIELDS {', '.join(map(qualified, table.identifier))}")
    if table.sort_by:
        later.append(order_sql(table.sort_by))
    return ["\n".join(clauses), *map(target.alter, later)]


def _create_hive(target: Target, table: Definition) -> Statements:
    if table.external and not table.location:
        raise Inexpressible("Spark creates an external table only at a given location")
    if table.location and not table.external:
        raise Inexpressible("Spark makes any table with a location external")
    keys = [each.source[0] for each in table.partition_by]
    columns = {each.name: column_sql(each, "hive") for each in table.columns}
    stored_as = (table.stored_as or "parquet").upper()
    if is_spark_only(table):
        storage, partitions = f"USING {stored_as}", [identifier(key) for key in keys]
    else:
        storage, partitions = f"STORED AS {stored_as}", [columns.pop(key) for key in keys]
    clauses = [f"CREATE TABLE {target.name} {bracketed(columns.values())}", storage]
    clauses += [f"PARTITIONED BY ({', '.join(partitions)})"] if keys else []
    return ["\n".join([*clauses, *_closing_clauses(table, table.properties)])]


def drop_sql(target: Target, step: DropTable) -> Statements:
    if step.resumed:
        raise Inexpressible("the table has left the catalog already")
    drop = f"DROP TABLE {target.name}"
    if target.format == "hive":
        if not step.with_data:
            raise Inexpressible("DROP TABLE deletes the files of a managed Hive table")
        statements = [drop, *(f"-- an external table's files stay: delete {folder}" for folder in step.folders)]
    elif step.with_data and step.borrowed:
        raise Inexpressible("PURGE would also delete the files that the table borrows from outside its folders")
    else:
        statements = [f"{drop} PURGE" if step.with_data else drop]
    if not step.by_server:  # so that the drop entry cannot act on a later table of this name
        trace = f"{literal(dropped_key(target.plan.name[-1]))} = {literal(step.identity)}"
        statements.append(f"ALTER NAMESPACE {target.qualify(target.plan.name[:-1])} SET PROPERTIES ({trace})")
    return statements
