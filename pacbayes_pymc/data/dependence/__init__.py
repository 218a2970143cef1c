"""Signs that a table's rows are no independent sample: in their order, or in their columns."""
