"""What a table is, and the values that every other package shares: steps, facts, findings and errors. No I/O."""
