"""The rules that differ for a classic Hive or Spark table. They do no I/O and read no clock."""
