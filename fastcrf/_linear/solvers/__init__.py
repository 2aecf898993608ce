"""The solvers that `algorithm=` names. L-BFGS, which needs no examples, is in `_optimize`."""
