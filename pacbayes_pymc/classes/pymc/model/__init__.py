"""From a PyMC model and a table to functions of particles and rows."""
