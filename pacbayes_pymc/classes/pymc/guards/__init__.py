"""Refusing a model or a table that would be read otherwise than it was meant."""
