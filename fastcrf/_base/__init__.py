"""What every estimator shares: options, the course of a fit, saved files and checkpoints."""
