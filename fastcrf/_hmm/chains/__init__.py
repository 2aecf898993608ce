"""The kinds of hidden chain: plain, with covariates, in continuous time, and with durations."""
