"""Kernels of the log-linear models: from weights to scores, and from marginals to counts."""
