"""Snapshot expiry: removes old snapshots, and deletes the files that only they reach."""
