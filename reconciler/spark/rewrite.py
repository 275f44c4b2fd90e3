"""Runs Iceberg's `rewrite_data_files`, which writes and commits new files and deletes none of a table's."""

from reconciler.core.errors import Conflict, ReconcileError
from reconciler.core.names import TableName
from reconciler.core.project import Environment
from reconciler.core.sql import qualified
from reconciler.runtime.job import Job
from reconciler.spark.session import OutOfTime, spark_session


def require_same_table(environment: Environment, name: TableName, snapshot_id: int | None, job: Job) -> None:
    """Raise unless Spark sees our snapshot. It may sign in as someone else, or have another catalog of this name."""
    snapshots = qualified((environment.catalog_name, *name, "snapshots"))
    with spark_session(environment, job.cancelled, fresh=False) as spark:
        found = spark.sql(f"SELECT 1 FROM {snapshots} WHERE snapshot_id = {snapshot_id or 0}").collect()
    if not found:
        raise ReconcileError(
            "Spark finds another table under this name, so nothing was rewritten: give it the same catalog and "
            "credentials in `spark.conf`, or use --engine local"
        )


def rewrite_data_files(environment: Environment, statement: str, job: Job) -> bool:
    """Run the call, and return whether it rewrote every file it chose. Commits before a failure or timeout stay."""
    try:
        with spark_session(environment, job.cancelled, job.budget.seconds_left, fresh=False) as spark:
            (result,) = spark.sql(statement).collect()
    except OutOfTime:
        return False
    except ReconcileError as error:
        if "Cannot commit rewrite because of a ValidationException" in str(error):
            raise Conflict("another writer changed the files that Spark was rewriting") from error
        raise
    return not result.asDict().get("failed_data_files_count")
