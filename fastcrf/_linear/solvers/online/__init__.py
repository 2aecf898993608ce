"""Dual ascent and SGD, with their batches of examples, copies of the weights, and duals."""
