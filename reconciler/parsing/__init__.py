"""Reads YAML into pydantic models, with a line and a column for every problem, and writes YAML."""
