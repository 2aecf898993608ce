"""A true model of every family and kind of part, with its log density from SciPy."""

import functools
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit

from fastcrf import HMM
from fastcrf import emissions as e

TABLE = [[0.9, 0.1], [0.2, 0.8]]
COEF = [[[0, 0], [-2, 1]], [[-1.5, -0.8], [0, 0]]]


class ExponentialWaits(e.Family):
    def __init__(self, least=1e-9):
        self.least = least

    def log_density(self, X, params):
        return np.log(params["rate"]) - X * params["rate"]

    def estimate(self, X, posteriors, params, fixed):
        return {"rate": posteriors.sum(axis=0) / (X[:, 0] @ posteriors + self.least)}

    def draw(self, states, rng, params):
        return rng.exponential(1 / params["rate"][states])

    def cdf(self, X, params):
        return -np.expm1(-np.maximum(X, 0) * params["rate"])


class Case(NamedTuple):
    family: e.Family
    params: dict[str, Any]
    density: Any  # of the responses, the design and one state's parameters
    key: Any = "a"
    chain: str = "plain"
    n_free: int | None = None  # of the emissions, if not every number
    is_ordered: bool = True


def normal(x, z, mean, variance):
    return stats.norm.logpdf(x, mean, np.sqrt(variance))


def gamma(x, z, mean, sd, zero_mass=0):
    rest = (1 - zero_mass) * stats.gamma.pdf(x, (mean / sd) ** 2, scale=sd**2 / mean)
    return np.log(np.where(x == 0, zero_mass, rest))


def mixture(x, z, weights, mean, variance):
    return np.log(stats.norm.pdf(x[:, None], mean, np.sqrt(variance)) @ weights)


PAIR = "a", "b"
NORMAL = {"mean": [0, 3], "variance": [1, 0.5]}
CASES = {
    "gaussian": Case(e.Gaussian(), NORMAL, normal),
    "stationary": Case(e.Gaussian(), NORMAL, normal, chain="stationary"),
    "logit": Case(e.Gaussian(), NORMAL, normal, chain="logit"),
    "diagonal": Case(
        e.Gaussian(shared=["variance"]),
        {"mean": [[0, 1], [2, -1]], "variance": [[1, 2], [1, 2]]},
        lambda x, z, mean, variance: normal(x, z, mean, variance).sum(axis=1),
        PAIR,
        n_free=6,
    ),
    "full": Case(
        e.Gaussian(covariance_type="full"),
        {"mean": [[0, 1], [3, -1]], "variance": [[[1, 0.5], [0.5, 2]], [[1, -0.3], [-0.3, 0.5]]]},
        lambda x, z, mean, variance: stats.multivariate_normal.logpdf(x, mean, variance),
        PAIR,
        n_free=10,
    ),
    "regression": Case(
        e.Gaussian(covariates=["z"], lags=2, shared=["variance"]),
        {"coef": [[0, 0.5, 0.1, 1], [3, -0.2, 0.2, -1]], "variance": [0.5, 0.5]},
        lambda x, z, coef, variance: normal(x, z, z @ coef, variance),
        chain="stationary",
        n_free=9,
    ),
    "mixture": Case(
        e.GaussianMixture(2),
        {"weights": [[0.3, 0.7], [0.5, 0.5]], "mean": [[0, 5], [12, 18]], "variance": [[1, 1]] * 2},
        mixture,
        n_free=10,
    ),
    "student": Case(
        e.StudentT(shared=["df"]),
        {"location": [0, 5], "scale": [1, 0.7], "df": [4, 4]},
        lambda x, z, location, scale, df: stats.t.logpdf(x, df, location, scale),
        n_free=5,
    ),
    "student-regression": Case(
        e.StudentT(lags=1),
        {"coef": [[0, 0.3], [6, -0.2]], "scale": [1, 0.7], "df": [3, 4]},
        lambda x, z, coef, scale, df: stats.t.logpdf(x, df, z @ coef, scale),
    ),
    "gamma": Case(e.Gamma(), {"mean": [1, 8], "sd": [0.8, 3]}, gamma),
    "zero-mass": Case(
        e.Gamma(zero_mass=True),
        {"mean": [1, 8], "sd": [0.8, 3], "zero_mass": [0.2, 0.1]},
        gamma,
        chain="logit",
    ),
    "von-mises": Case(
        e.VonMises(),
        {"mean": [0.2, 3.1], "concentration": [4, 2]},
        lambda x, z, mean, concentration: stats.vonmises.logpdf(x, concentration, mean),
    ),
    "poisson": Case(
        e.Poisson(), {"rate": [1, 7]}, lambda x, z, rate: stats.poisson.logpmf(x, rate)
    ),
    "poisson-regression": Case(
        e.Poisson(covariates=["z"]),
        {"coef": [[0, 0.5], [2.3, -0.3]]},
        lambda x, z, coef: stats.poisson.logpmf(x, np.exp(z @ coef)),
    ),
    "negative-binomial": Case(
        e.NegativeBinomial(),
        {"mean": [2, 30], "size": [1.5, 6]},
        lambda x, z, mean, size: stats.nbinom.logpmf(x, size, size / (size + mean)),
        chain="logit",
    ),
    "bernoulli": Case(
        e.Bernoulli(),
        {"probability": [[0.1, 0.2, 0.8], [0.9, 0.7, 0.1]]},
        lambda x, z, probability: stats.bernoulli.logpmf(x, probability).sum(axis=1),
        ("a", "b", "c"),
    ),
    "logistic": Case(
        e.Bernoulli(covariates=["z"]),
        {"coef": [[[-2, 1], [-2, 0], [1.5, 0]], [[2, -1], [1.5, 1], [-2, 0]]]},
        lambda x, z, coef: stats.bernoulli.logpmf(x, expit(z @ coef.T)).sum(axis=1),
        ("a", "b", "c"),
    ),
    "categorical": Case(
        e.Categorical(symbols=["x", "y", "z"]),
        {"probabilities": [[0.8, 0.1, 0.1], [0.1, 0.2, 0.7]]},
        lambda x, z, probabilities: np.log(probabilities[["xyz".index(s) for s in x]]),
        n_free=4,
        is_ordered=False,
    ),
    "multinomial": Case(
        e.Multinomial(n_trials=6),
        {"probabilities": [[0.6, 0.3, 0.1], [0.1, 0.3, 0.6]]},
        lambda x, z, probabilities: stats.multinomial.logpmf(x, 6, probabilities),
        ("a", "b", "c"),
        n_free=4,
        is_ordered=False,
    ),
    "own": Case(ExponentialWaits(), {"rate": [0.1, 3]}, lambda x, z, rate: np.log(rate) - rate * x),
}


def columns_of(name):
    key = CASES[name].key
    return list(key) if isinstance(key, tuple) else [key]


def prefix_of(name):
    return "+".join(columns_of(name)) + "."


def options_of(name):
    case = CASES[name]
    options = {"emissions": {case.key: case.family}, "stationary": case.chain == "stationary"}
    return options | {"transition_covariates": ["z"] * (case.chain == "logit")}


def truth(name, **more):
    case = CASES[name]
    chain = {"startprob": [0.4, 0.6], "transmat": TABLE}
    if case.chain == "logit":
        chain |= {"transmat": None, "transition_coef": COEF}
    own = {prefix_of(name) + key: value for key, value in case.params.items()}
    return HMM.from_params(**chain, **own, **options_of(name), **more)


def future_of(name, n, seed=0):
    case = CASES[name]
    if case.chain == "logit" or getattr(case.family, "covariates", ()):
        return pd.DataFrame({"z": np.random.default_rng(1000 + seed).normal(size=n)})
    return None


@functools.cache
def sample(name, n, seed=0):
    """The table and its states. Do not change them."""
    return truth(name).sample(n, seed, future=future_of(name, n, seed))


@functools.cache
def fitted(name, n):
    return truth(name, tol=1e-8).fit(sample(name, n)[0])
