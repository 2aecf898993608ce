"""Turn items, matrices and tokens into one integer-coded `Corpus`."""
