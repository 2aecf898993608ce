"""Hidden Markov models: their input, emission families and Baum-Welch.

The package's words, on `HMM(3, emissions={("a", "b"): Gamma(), "c": Poisson()})`:

- A *family* is a kind of distribution, with its options. Here there are two.
- A *part* is one entry of `emissions`: a family and its columns. Here there are two.
- A *factor* is a family on the columns that it models together. A Gamma takes each column alone,
  so here there are three. Given the state, factors are independent.
- A *block* is the data of one factor, and `Data` has a block for each.
- θ is one flat vector of all the parameters. A family declares each of its own as a `Param`, and a
  *slot* is that parameter's stretch of θ.
- *Roles* are the columns that are not responses: the id, and the chain's times and covariates.
- A *hidden state* is one of the model's states or, where emissions depend on earlier states, a run
  of them.
- A *partition* is the data on one machine. A fit has one, unless it runs on Dask.
"""
