"""A formula as a past task, and under a learned prior."""
