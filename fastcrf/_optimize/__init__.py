"""The solvers. They see an `Objective`, and nothing of attributes, labels or files."""
