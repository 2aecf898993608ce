"""L-BFGS. It sees an `Objective`, and nothing of attributes, labels or files."""
