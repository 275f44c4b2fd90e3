"""Finishes what the first release left open, from its version 1 journals.

That release pointed a partition at a staged folder while it compacted it, and at an empty one while it expired it.
Nothing here starts such work. It only brings partitions back to their own folders.
"""
