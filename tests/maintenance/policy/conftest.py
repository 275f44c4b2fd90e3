from tests.hive.conftest import hive
from tests.maintenance.retention.conftest import before_commit, local, stage

__all__ = ["before_commit", "hive", "local", "stage"]
