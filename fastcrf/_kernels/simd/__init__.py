"""Vector operations for each instruction set, and the probe that says which the CPU has."""
