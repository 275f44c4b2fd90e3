"""Whose files are these? Every step that deletes files or creates a table asks `guard` first."""
