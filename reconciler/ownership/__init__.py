"""Answers the ownership guard's questions about other tables, from every catalog that the project knows."""
