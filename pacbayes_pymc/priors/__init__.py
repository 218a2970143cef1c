"""What history says about one class, and the densities that are made from it."""

from pacbayes_pymc.priors.class_prior import BASE, POPULATION, ClassPrior, Lesson

__all__ = ["BASE", "POPULATION", "ClassPrior", "Lesson"]
