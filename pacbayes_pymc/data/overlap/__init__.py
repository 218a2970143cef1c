"""Recognising rows that were seen before: copies in a table, and rows that two tables share."""
