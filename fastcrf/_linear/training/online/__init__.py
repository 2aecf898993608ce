"""The state of the online solvers: batches of examples, copies of the weights, and duals."""
