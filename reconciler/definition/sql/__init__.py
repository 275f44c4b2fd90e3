"""Definition steps as Spark SQL."""
