"""Normalised densities that are fitted to draws."""
