"""The steps that change a table's definition."""
