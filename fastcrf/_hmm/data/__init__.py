"""Read the many forms of observations and states into arrays."""
