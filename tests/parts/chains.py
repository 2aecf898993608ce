"""A true model of each kind of chain and regression, with the score of a path in plain SciPy."""

import functools
import itertools

import numpy as np
import pandas as pd
from scipy import stats
from scipy.linalg import expm, null_space
from scipy.special import softmax

from fastcrf import HMM
from fastcrf import emissions as e

NEVER = [-np.inf, 0]
TABLE, SWAP = np.array([[0.85, 0.15], [0.25, 0.75]]), [[0, 1], [1, 0]]
THREE = np.array([[0, 0.7, 0.3], [0.4, 0, 0.6], [0.5, 0.5, 0]])
PLAIN = {"startprob": [0.4, 0.6], "transmat": TABLE}
TWO_MEANS = {"emissions": {"a": e.Gaussian()}, "a.mean": [0, 3], "a.variance": [1, 0.5]}
THREE_MEANS = TWO_MEANS | {"a.mean": [0, 3, 6], "a.variance": [1, 0.5, 1]}
START = {"start_covariates": ["w"], "start_coef": [[0, 0], [0.3, 1]]}
HAMILTON = {
    "emissions": {"a": e.Gaussian(lags=2, mean_adjusted=True, shared=["lags"])},
    "a.coef": [[0, 0.4, -0.2], [4, 0.4, -0.2]],
    "a.variance": [1, 0.5],
}
LOGIT = {
    "transition_covariates": ["z"],
    "transition_coef": [[[0, 0], [-2, 1]], [[-1, -1], [0, 0]]],
}


def part(key, family, **params):
    prefix = key if isinstance(key, str) else "+".join(key)
    return PLAIN | {"emissions": {key: family}} | {f"{prefix}.{n}": v for n, v in params.items()}


# The arguments of `from_params`, and the number of free parameters.
MODELS = {
    "start": (TWO_MEANS | START | {"transmat": TABLE}, 8),
    "forbidden": (
        THREE_MEANS
        | {
            "start_covariates": ["w"],
            "start_coef": [NEVER, [0, 0], [0.3, 1]],
            "transition_covariates": ["z"],
            "transition_coef": [
                [[0, 0], [-1, 1], NEVER],
                [[0, 0], NEVER, [0.5, -1]],
                [[-1, 0.5], [-2, 0], [0, 0]],
            ],
        },
        16,
    ),
    "rates": (
        THREE_MEANS | {"time_column": "t", "transition_rates": THREE / 3, "stationary": True},
        12,
    ),
    "deaths": (
        THREE_MEANS
        | {
            "time_column": "t",
            "exact_states": [2],
            "startprob": [0.5, 0.5, 0],
            "transition_covariates": ["z"],
            "transition_coef": [
                [[0, 0], [-1, 0.5], [-3, 0]],
                [[-1.5, 0], [0, 0], [-2, -0.5]],
                [NEVER, NEVER, [0, 0]],
            ],
        },
        15,
    ),
    "poisson-stays": (
        TWO_MEANS | START | {"durations": e.Poisson(), "duration.rate": [2, 4], "transmat": SWAP},
        8,
    ),
    "stationary-stays": (
        THREE_MEANS
        | {"durations": e.NegativeBinomial(), "transmat": THREE, "stationary": True}
        | {"duration.mean": [2, 4, 1.5], "duration.size": [0.7, 2, 1]},
        15,
    ),
    "hamilton": (HAMILTON | {"transmat": TABLE, "stationary": True}, 8),
    "filardo": (HAMILTON | LOGIT | {"startprob": [0.4, 0.6]}, 11),
    "shared-slopes": (
        part(
            "a",
            e.Gaussian(lags=1, covariates=["z"], shared=["covariates"]),
            coef=[[0, 0.3, 1], [5, -0.2, 1]],
            variance=[1, 0.5],
        ),
        10,
    ),
    "gamma": (part("a", e.Gamma(covariates=["z"]), coef=[[0, 0.2], [2, -0.2]], sd=[0.4, 2]), 9),
    "offset": (
        part(
            "a",
            e.NegativeBinomial(covariates=["z"], offset="w", shared=["covariates"]),
            coef=[[0.5, 0.4], [3.5, 0.4]],
            size=[3, 5],
        ),
        8,
    ),
    "exposure": (part("a", e.Poisson(offset="w"), coef=[[0], [2.5]]), 5),
    "symbols": (
        part(
            "a",
            e.Categorical(symbols=[0, 1, 2], lags=1, covariates=["z"], shared=["lags"]),
            coef=[
                [[0, 0, 0, 0], [-2, 1, 0, 1], [-3, 0, 1, 0]],
                [[0, 0, 0, 0], [1, 1, 0, -1], [2, 0, 1, 1]],
            ],
        ),
        15,
    ),
    "vector": (
        part(
            ("a", "b"),
            e.Gaussian(lags=1, covariance_type="full"),
            coef=[[[0, 0.5, 0.3], [0, -0.3, 0.5]], [[3, -0.4, 0], [-2, 0.2, 0.1]]],
            variance=[[[1, 0.5], [0.5, 1]], [[0.5, -0.1], [-0.1, 0.3]]],
        ),
        21,
    ),
}


def truth(name, **more):
    return HMM.from_params(**MODELS[name][0], sequence_column="id", **more)


def future_of(name, lengths, seed=0, after=0):
    n, rng = sum(lengths), np.random.default_rng(1000 + seed)
    table = pd.DataFrame({"z": rng.normal(size=n), "w": rng.normal(size=n)})
    table["t"] = after + np.concatenate([rng.exponential(size=m).cumsum() for m in lengths])
    return None if name in ("stationary-stays", "hamilton", "vector") else table


@functools.cache
def sample(name, count, length, seed=0):
    """The table and its states. Do not change them."""
    lengths = [length] * count
    return truth(name).sample(None, seed, lengths=lengths, future=future_of(name, lengths, seed))


def emitted(name, X, paths):
    """The log density of each row on each path; 0 where a value or a lag is missing."""
    given = MODELS[name][0].items()
    p = {key.partition(".")[2]: np.array(v) for key, v in given if key.startswith("a")}
    a, z, w = (X.get(key, X["a"]).to_numpy(float) for key in "azw")
    lag, own = X["a"].shift().to_numpy(float), p["coef"][paths] if "coef" in p else None
    if name == "vector":
        both = X[["a", "b"]]
        means = own[..., 0] + np.einsum("pjab,jb->pja", own[..., 1:], both.shift().to_numpy())
        each = [
            stats.multivariate_normal(cov=v).logpdf(both.to_numpy() - means) for v in p["variance"]
        ]
        found = np.choose(paths, each)
    elif name == "symbols":
        design = np.column_stack([0 * lag + 1, lag == 1, lag == 2, z])
        shares = softmax(np.einsum("pjxt,jt->pjx", own, design), axis=2)
        found = np.log((shares * (a[:, None] == np.arange(3))).sum(axis=2) + 0 * a)
    elif name == "gamma":
        mean, sd = np.exp(own[..., 0] + own[..., 1] * z), p["sd"][paths]
        found = stats.gamma.logpdf(a, (mean / sd) ** 2, scale=sd**2 / mean)
    elif name == "offset":
        mean, size = np.exp(own[..., 0] + own[..., 1] * z + w), p["size"][paths]
        found = stats.nbinom.logpmf(a, size, size / (size + mean))
    elif name == "exposure":
        found = stats.poisson.logpmf(a, np.exp(own[..., 0] + w))
    else:
        if name == "shared-slopes":
            mean = own[..., 0] + own[..., 1] * lag + own[..., 2] * z
        elif own is not None:
            away = np.pad(a - own[..., 0], ((0, 0), (2, 0)), constant_values=np.nan)
            mean = own[..., 0] + own[..., 1] * away[:, 1:-1] + own[..., 2] * away[:, :-2]
        else:
            mean = p["mean"][paths]
        found = stats.norm.logpdf(a, mean, np.sqrt(p["variance"][paths]))
    return np.nan_to_num(found)


def step_table(p, X, j):
    if "time_column" not in p:
        if "transmat" in p:
            return p["transmat"]
        return softmax(np.dot(p["transition_coef"], [1, X["z"][j]]), axis=1)
    rates = p.get("transition_rates")
    if rates is None:
        rates = np.exp(np.dot(p["transition_coef"], [1, X["z"][j - 1]])) * (1 - np.eye(3))
    table = expm((rates - np.diag(rates.sum(axis=1))) * (X["t"][j] - X["t"][j - 1]))
    if "exact_states" in p:
        table[:2, 2] = table[:2, :2] @ rates[:2, 2] * (not np.isnan(X["a"][j]))
    return np.maximum(table, 0)


def stays_of(p, start, paths):
    if "duration.rate" in p:
        laws = [stats.poisson(rate, loc=1) for rate in p["duration.rate"]]
    else:
        pairs = zip(p["duration.mean"], p["duration.size"], strict=True)
        laws = [stats.nbinom(size, size / (size + mean), loc=1) for mean, size in pairs]
    exactly = np.array([law.pmf(np.arange(400)) for law in laws])
    at_least = np.array([law.sf(np.arange(400) - 1) for law in laws])
    first, only = exactly, at_least
    if p.get("stationary"):
        means = np.array([law.mean() for law in laws])
        start, first = start * means / (start @ means), at_least / means[:, None]
        only = first[:, ::-1].cumsum(axis=1)[:, ::-1]
    for path in paths:
        states, lengths = zip(
            *[(s, len([*run])) for s, run in itertools.groupby(path)], strict=True
        )
        tables = [first, *[exactly] * (len(states) - 2), at_least] if states[1:] else [only]
        shares = [table[s, d] for table, s, d in zip(tables, states, lengths, strict=True)]
        moves = np.array(p["transmat"])[states[:-1], states[1:]]
        yield start[path[0]] * np.prod(shares) * moves.prod()


def enumerated(name, X):
    """Every path of one short sequence, and the log of its joint density with X."""
    p, k = MODELS[name][0], len(truth(name).classes_)
    paths = np.array(list(itertools.product(range(k), repeat=len(X))))
    if "start_coef" in p:
        start = softmax(np.dot(p["start_coef"], [1, X["w"][0]]))
    elif p.get("stationary"):
        moves = np.array(p.get("transmat", p.get("transition_rates")))
        start = null_space((moves - np.diag(moves.sum(axis=1))).T)[:, 0]
        start = start / start.sum()
    else:
        start = np.array(p["startprob"])
    if "durations" in p:
        shares = np.array(list(stays_of(p, start, paths)))
    else:
        shares = start[paths[:, 0]]
        for j in range(1, len(X)):
            shares = shares * step_table(p, X, j)[paths[:, j - 1], paths[:, j]]
    with np.errstate(divide="ignore"):
        return paths, np.log(shares) + emitted(name, X, paths).sum(axis=1)
