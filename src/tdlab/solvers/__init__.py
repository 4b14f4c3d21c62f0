"""Least squares: sums over a log, and the weights that they determine."""
