"""The formats in which `reconcile` stores things, as docs/stored-formats.md describes them.

Every later release must read what an earlier one wrote, so no key here may be renamed or removed, and a new key needs
a default. This package imports nothing from the rest of the code, which converts to and from these models.
"""
