"""What the shared rules mean for a classic Hive or Spark table."""

from reconciler.hive.rules.alignment import align
from reconciler.hive.rules.definition import review_definition
from reconciler.hive.rules.maintenance import review_maintenance

__all__ = ["align", "review_definition", "review_maintenance"]
