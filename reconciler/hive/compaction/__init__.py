"""Compaction that swaps a partition's files in place and never changes a location. docs/hive.md lists the steps."""
