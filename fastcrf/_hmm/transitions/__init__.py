"""How the states follow each other: freely, from a stationary start, or by covariates."""
