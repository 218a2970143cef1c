"""Sequential Monte Carlo over many particles at once: an adaptive run, then frozen ones."""
