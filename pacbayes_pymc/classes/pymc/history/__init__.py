"""A PyMC class as a past task, and under a learned prior."""
