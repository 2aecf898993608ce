"""Whole HMM fits as a user waits for them, the optima that they find, and streams."""

import functools
import logging
import warnings
from collections.abc import Iterator

import numpy as np

from bench.hmm import peer_of, symbol_model
from bench.measure import (
    Figure,
    Result,
    Row,
    duration,
    per_call,
    race,
)
from bench.series import HARD_STARTS, WHOLE_FITS
from fastcrf import HMM, ConvergenceWarning, GaussianHMM, PoissonHMM
from fastcrf import emissions as e

SEEDS = 10


def whole_fit(name: str) -> Row:
    hmm, X = WHOLE_FITS[name]()
    peers = []

    def theirs() -> None:
        peers.append(peer_of(hmm, n_iter=10_000, tol=1e-7 * len(X)).fit(X))

    ours = [lambda n=n: hmm.set_params(n_jobs=n).fit(X) for n in (1, None)]
    times = per_call(theirs, *ours, rounds=9 if len(X) < 10_000 else 3)
    lead = (hmm.score(X) - peers[-1].score(X)) / len(X)
    assert lead > -1e-5, f"{name} ends {-lead:.1e} a position below the peer"
    note = f"{hmm.n_iter_} updates against {peers[-1].monitor_.iter}, {lead:+.1e} a position"
    return Row(f"whole fit on `{name}`", "hmmlearn", *times, 100 if len(X) > 10_000 else 30, note)


def restarts(name: str) -> Figure:
    hmm, X = WHOLE_FITS[name]()
    one, many = per_call(
        *(functools.partial(type(hmm)(3, n_init=n, startprob_prior=1).fit, X) for n in (1, 20))
    )
    measured = f"{duration(many)}, {many / one:.1f}× the {duration(one)} of one"
    return Figure(f"20 restarts on `{name}`", measured, "6× at most")


def stream(k: int) -> Figure:
    chain = {"startprob": np.full(k, 1 / k), "transmat": 0.7 * np.eye(k) + 0.3 / k}
    models = {
        "symbols": symbol_model(k, 4),
        "counts": PoissonHMM.from_params(lambdas=1 + np.arange(k), **chain),
        "Gaussian": GaussianHMM.from_params(means=np.arange(k), covars=np.ones(k), **chain),
    }
    found = []
    for name, hmm in models.items():
        values, update = hmm.sample(10_000, 0)[0].ravel().tolist(), hmm.stream().update
        (seconds,) = race(lambda update=update, values=values: list(map(update, values)), rounds=5)
        found.append(f"{name} {duration(seconds / len(values))}")
    return Figure(f"`stream().update`, {k} states", ", ".join(found), "5 µs")


def twins(name: str) -> Figure:
    """A preset against the same model from `emissions=`."""
    preset, X = WHOLE_FITS[name]()
    family = {GaussianHMM: e.Gaussian, PoissonHMM: e.Poisson}.get(type(preset), e.Categorical)
    pair = type(preset)(3), HMM(3, emissions=family())
    fits = per_call(*(functools.partial(hmm.fit, X) for hmm in pair), rounds=9)
    rows = [row if len(row) > 1 else row[0] for row in X[:2000].tolist()]
    streams = per_call(
        *(lambda h=hmm: list(map(h.stream().update, rows)) for hmm in pair), rounds=9
    )
    measured = f"`fit` {fits[1] / fits[0]:.2f}×, `stream().update` {streams[1] / streams[0]:.2f}×"
    return Figure(
        f"the time of `emissions=` over its preset's, on `{name}`", measured, "1.3× at most"
    )


def hard_start(name: str) -> Figure:
    """Each seed draws both the data, unless it is real, and the start."""
    reached = 0
    for seed in range(SEEDS):
        truth, X = HARD_STARTS[name](np.random.default_rng(seed))
        found = type(truth)(truth.n_components, random_state=seed).fit(X)
        reached += found.score(X) > truth.fit(X).score(X) - 1e-4 * len(X)
    return Figure(f"default fits of `{name}` that reach the optimum", f"{reached} of {SEEDS}", "9")


def run() -> Iterator[Result]:
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield from map(whole_fit, WHOLE_FITS)
        yield from map(restarts, ["quakes", "geyser"])
        yield from map(stream, [2, 10])
        yield from map(twins, ["lambda", "geyser", "quakes"])
        yield from map(hard_start, HARD_STARTS)
