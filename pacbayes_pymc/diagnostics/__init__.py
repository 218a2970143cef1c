"""Whether the rows bear out a fit: leave-out scores, checks and warnings."""
