"""The maintenance tasks, each with its settings, step, rule and SQL. They do no I/O and read no clock."""
