"""PyMC's distributions: their kinds, and the means and quantiles that it lacks."""
