"""Passes of a model over data, for inference and for the E-step."""
