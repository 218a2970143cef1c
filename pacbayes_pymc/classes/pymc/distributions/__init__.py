"""What PyMC does not say of its distributions: means, quantiles and their measure."""
