"""Finds the downstream queries that a plan would break or slow."""
