"""Exact inference on chains of scores, which is all that any model asks of the engine."""
