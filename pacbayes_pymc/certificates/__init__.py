"""From an average's draws to a proven bound on its risk."""
