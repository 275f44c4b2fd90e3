"""Which files are worth rewriting, in what groups, and by which engine."""
