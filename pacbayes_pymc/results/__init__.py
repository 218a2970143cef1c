"""A finished fit as users see it: tables, predictions, ArviZ data and files."""
