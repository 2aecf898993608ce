"""The solvers' steps over a whole weight vector."""
