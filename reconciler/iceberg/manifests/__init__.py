"""Reads manifests and manifest lists by field id, and rewrites them without decoding unchanged entries."""

from reconciler.iceberg.manifests.inventory import files_without, read_inventory, specs_in_use

__all__ = ["files_without", "read_inventory", "specs_in_use"]
