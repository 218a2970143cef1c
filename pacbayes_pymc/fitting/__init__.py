"""The way from a user's arguments to a fit."""
