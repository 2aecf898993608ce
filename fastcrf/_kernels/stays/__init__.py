"""Chains whose stays are not geometric: in continuous time, or with explicit durations."""
