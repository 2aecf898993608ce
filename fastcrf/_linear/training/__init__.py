"""From labelled sequences to the objective that the solvers minimise."""
