"""Classic Hive and Spark tables, which are reached through a Hive Metastore's Thrift service."""
