"""Kernels of the hidden Markov models: densities, the E-step and small M-steps."""
