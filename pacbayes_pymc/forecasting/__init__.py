"""Rows that follow each other in time: the backtest, and all that is chosen and checked by it."""
