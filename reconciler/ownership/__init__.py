"""Finds out whether another table or catalog uses a table's files. Every deletion and creation asks `guard` first."""
