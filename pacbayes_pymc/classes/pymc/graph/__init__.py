"""From a PyMC model's graph to functions of particles and rows."""
