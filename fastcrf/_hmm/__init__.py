"""Hidden Markov models: their input, emission families and Baum-Welch."""
