"""The learners that keep one predictor, or a normal about it."""
