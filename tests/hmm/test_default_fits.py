"""Default fits of awkward simulated series end as high as fits that start at the truth.

``python -m tests.hmm.test_default_fits FIRST_SEED COUNT`` prints the figures for other seeds.
"""

import itertools
import sys
import warnings

import numpy as np
import pytest

from fastcrf import GMMHMM, HMM, GaussianHMM, PoissonHMM
from fastcrf import emissions as e


def chain(rng, k, rare=False):
    """States that persist. A rare one is the last, and holds about 2% of the time."""
    entries = rng.uniform(0.5, 1, (k, k)) * (1 - np.eye(k))
    leaving = rng.uniform(0.02, 0.1, (k, 1))
    table = leaving * entries / entries.sum(axis=1, keepdims=True)
    if rare:
        table[:-1, -1], table[-1, :-1] = 0.004, 0.2 / (k - 1)
    return {"startprob": np.full(k, 1 / k), "transmat": table + np.diag(1 - table.sum(axis=1))}


def normal(rng, k, rare=False):
    means, deviations = np.cumsum(rng.uniform(2, 5, k)), rng.uniform(0.6, 1.3, k)
    return chain(rng, k, rare) | {"means": means, "covars": deviations**2}


def drawn(truth, rng, future=None):
    """A series that visits every state, and its states."""
    n = int(rng.choice([300, 1000, 3000])) if future is None else len(future["z"])
    while True:
        X, states = truth.sample(n, rng, future=future)
        if np.bincount(states, minlength=truth.n_components).min() >= 5:
            return X, states


def either_spelling(rng, params):
    if rng.random() < 0.5:
        return GaussianHMM.from_params(**params)
    names = {"means": "mean", "covars": "variance"}
    return HMM.from_params(emissions=e.Gaussian(), **{names.get(n, n): params[n] for n in params})


def exact_zeros(rng, k):
    params = normal(rng, k)
    params["means"][0], params["covars"][0] = 0, 1e-30
    truth = either_spelling(rng, params)
    X, states = drawn(truth, rng)
    return truth, X * (states > 0)[:, None]


def levels(rng, k):
    params = chain(rng, k, rare=rng.random() < 0.3)
    params |= {"means": np.cumsum(10 ** rng.uniform(-1, 2, k)), "covars": np.full(k, 1e-30)}
    truth = either_spelling(rng, params)
    return truth, params["means"][drawn(truth, rng)[1]]


def ties(rng, k):
    """A sensor that cannot read above some value, or that sometimes repeats its last reading."""
    truth = either_spelling(rng, normal(rng, k))
    x = drawn(truth, rng)[0][:, 0]
    if rng.random() < 0.5:
        return truth, np.minimum(x, np.quantile(x, 0.96))
    return truth, x[np.maximum.accumulate(np.arange(len(x)) * (rng.random(len(x)) < 0.8))]


def rounding(rng, k):
    params, step = normal(rng, k), rng.choice([0.5, 1])
    truth = either_spelling(rng, params)
    if rng.random() < 0.3:
        mixes = {"means": params["means"][:, None] + [-0.7, 0.7], "covars": np.full((k, 2), 0.6)}
        truth = GMMHMM.from_params(**params | mixes, weights=np.full((k, 2), 0.5))
    return truth, step * np.round(drawn(truth, rng)[0] / step)


def outliers(rng, k):
    params = normal(rng, k)
    if is_robust := rng.random() < 0.6:
        own = {"location": params.pop("means"), "scale": np.sqrt(params.pop("covars"))}
        truth = HMM.from_params(emissions=e.StudentT(), df=np.full(k, 5), **params, **own)
    else:
        truth = either_spelling(rng, params)
    X, count = drawn(truth, rng)[0], rng.integers(1, 3)
    X[rng.integers(len(X), size=count), 0] = 10 ** rng.uniform(1.5, 8 if is_robust else 4, count)
    return truth, X


def rare_states(rng, k):
    if rng.random() < 0.5:
        truth = either_spelling(rng, normal(rng, k, rare=True))
    else:
        rates = np.cumsum(rng.uniform(1.2, 2.5, k)) ** 2
        truth = PoissonHMM.from_params(lambdas=rates, **chain(rng, k, rare=True))
    return truth, drawn(truth, rng)[0]


def logistic(rng, k):
    """The states differ in their slopes, and some in their intercepts too."""
    slopes = np.linspace(-3, 3, k) * rng.uniform(0.7, 1.3) + rng.normal()
    coef = np.column_stack([rng.normal(size=k) * rng.choice([0, 1.5]), slopes])
    family = {"y": e.Bernoulli(covariates=["z"])}
    truth = HMM.from_params(emissions=family, **chain(rng, k), **{"y.coef": coef})
    return truth, drawn(truth, rng, {"z": rng.normal(size=rng.choice([1000, 3000]))})[0]


KINDS = exact_zeros, levels, ties, rounding, outliers, rare_states, logistic


def has_duplicates(hmm, X):
    """Whether two states give every position much the same density."""
    k = hmm.n_components
    scores = []
    for state in range(k):
        alone = HMM.__new__(type(hmm))
        alone.__setstate__(hmm.__getstate__())
        alone.params_ = {"startprob": np.eye(k)[state], "transmat": np.eye(k)}
        scores.append(np.array([alone.score(X[j : j + 1]) for j in range(0, len(X), len(X) // 30)]))
        scores[-1][-1] = alone.score(X) / len(X)
    return any(np.allclose(a, b, 0, 0.02) for a, b in itertools.combinations(scores, 2))


def outcome(kind, seed):
    """How far the default fit is behind for each position, and if it has duplicates in silence."""
    rng = np.random.default_rng([KINDS.index(kind), seed])
    truth, X = kind(rng, int(rng.integers(2, 4 if kind is logistic else 5)))
    default = type(truth)(**truth.get_params() | {"init": None})
    with warnings.catch_warnings(record=True, action="always") as caught:
        default.fit(X)
    with warnings.catch_warnings(action="ignore"):
        truth.fit(X)
    is_silent = not any("alike" in str(warning.message) for warning in caught)
    return (truth.score(X) - default.score(X)) / len(X), is_silent and has_duplicates(default, X)


def sweep(seeds):
    return {kind.__name__: np.array([outcome(kind, seed) for seed in seeds]) for kind in KINDS}


@pytest.mark.unchecked
@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 43), marks=pytest.mark.slow)])
def test_default_fits_reach_the_truth_and_have_no_silent_duplicates(seeds):
    behind, duplicates = np.vstack(list(sweep(seeds).values())).T
    assert np.mean(behind < 1e-4) >= 0.95
    assert not duplicates.any()


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for name, found in sweep(range(first, first + count)).items():
        short = {first + int(i): found[i, 0].item() for i in np.flatnonzero(found[:, 0] >= 1e-4)}
        shown = ", ".join(f"seed {seed} by {gap:.2g}" for seed, gap in short.items())
        print(f"{name}: {count - len(short)} of {count}; {found[:, 1].sum():.0f} silent; {shown}")
