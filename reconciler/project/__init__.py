"""Turns reconcile.yaml and the files under tables/ into declarations, and live tables back into files."""
