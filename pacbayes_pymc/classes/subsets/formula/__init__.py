"""From a formula and a table to a standardised design matrix."""
