"""Evaluating a PyTensor graph for many particles at once, without compiling it."""
