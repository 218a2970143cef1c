"""Fitting an average of classes, and the result."""
