"""Solvers: they see an objective and its counts, never a string or a file."""
