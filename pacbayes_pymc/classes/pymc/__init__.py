"""Potentials, and all work on PyTensor graphs."""
