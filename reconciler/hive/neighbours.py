"""Every table of a metastore."""

from typing import Any

from reconciler.catalogs.metastore import Metastore
from reconciler.core.errors import ReconcileError
from reconciler.hive.folders import for_each


def tables_by_database(metastore: Metastore) -> dict[str, list[Any] | ReconcileError]:
    def load(database: str) -> list[Any] | ReconcileError:
        try:
            return list(metastore.tables(database))
        except ReconcileError as error:
            return error

    return for_each(load, metastore.repeatable("get_all_databases"))
