"""What the online solvers step: batches of examples, copies of the weights, and duals."""
