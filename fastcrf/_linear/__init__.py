"""The log-linear models: CRF, MEMM and MaxEnt."""
