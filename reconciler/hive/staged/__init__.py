"""Finishes the work that the first release of reconcile left open, using its version 1 journals.

That release pointed a partition at a staged folder while it compacted it, and at an empty folder while it expired it.
Nothing here starts such work. It only points partitions back at their original folders.
"""
