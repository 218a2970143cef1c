"""From the columns of a table to a model's containers."""
