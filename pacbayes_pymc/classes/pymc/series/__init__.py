"""PyMC models whose rows follow each other in time."""
