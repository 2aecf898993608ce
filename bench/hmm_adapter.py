"""The hmmlearn stand-in against hmmlearn, with its default `implementation="log"`.

Both sides get the same start and options, and must make as many iterations and agree.
"""

import copy
import functools
import logging
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import hmmlearn.hmm
import hmmlearn.vhmm
import numpy as np

from bench.hmm import dna, gauss, peer_of, words
from bench.measure import Figure, Grid, Result, Row, once, race, ratio, threads
from bench.series import WHOLE_FITS
from fastcrf.compat.hmmlearn import hmm, vhmm

WORKLOADS = {
    "dna": dna,
    "words": words,
    "gauss": gauss,
    "sp500": lambda: (*WHOLE_FITS["sp500"](), None),
}


def stand_in(peer: Any) -> Any:
    name = type(peer).__name__
    model = (getattr(hmm, name, None) or getattr(vhmm, name))(**peer.get_params())
    vars(model).update(copy.deepcopy(vars(peer)), monitor_=model.monitor_)
    return model


def fit_copy(model: Any, X: np.ndarray, lengths: Any = None) -> Any:
    """A fit replaces the parameters and never writes to them, so a shallow copy starts afresh."""
    return copy.copy(model).fit(X, lengths)


def quickest(*calls: Callable[[], Any]) -> list[float]:
    """The best of five turns each, in which a short call is repeated."""
    counts = [1 + int(0.01 / timeit.timeit(call, number=1)) for call in calls]
    pairs = list(zip(calls, counts, strict=True))
    turns = [[timeit.timeit(call, number=n) / n for call, n in pairs] for _ in range(5)]
    return np.min(turns, axis=0).tolist()


def against(theirs: Callable[[], Any], ours: Callable[[], Any]) -> list[float]:
    """Setting the threads takes longer than a short call, so it is left out of the timing."""
    peer_time, all_threads = quickest(theirs, ours)
    return [peer_time, *threads(1, lambda: quickest(ours))(), all_threads]


def whole_fit(name: str, target: float, **options: Any) -> Row:
    start, X, lengths = WORKLOADS[name]()
    peer = peer_of(start, "log", **options)
    model = stand_in(peer)
    theirs, ours = (functools.partial(fit_copy, m, X, lengths) for m in (peer, model))
    (seconds, expected), found = once(theirs), ours()
    if seconds < 1:
        times = against(theirs, ours)
    else:
        times = [seconds, *race(threads(1, ours), ours, rounds=3)]
    assert found.monitor_.iter == expected.monitor_.iter
    # Over millions of steps the peer's logs lose digits, and its scaling does not.
    scaled = peer_of(start, "scaling", **options).fit(X, lengths)
    gaps = [abs(found.transmat_ - other.transmat_).max() for other in (expected, scaled)]
    assert gaps[1] < 1e-8
    note = f"{found.monitor_.iter} iterations; within {gaps[0]:.0e}, and {gaps[1]:.0e} of scaling"
    return Row(f"stand-in's `fit` on `{name}`", "hmmlearn", *times, target, note)


def decoding(name: str) -> Row:
    start, X, lengths = WORKLOADS[name]()
    peer = peer_of(start, "log")
    model = stand_in(peer)
    # A genome's repeats give paths that tie but for rounding, so their scores are compared.
    scores = (start.score(X, own.predict(X, lengths), lengths) for own in (model, peer))
    np.testing.assert_allclose(*scores, rtol=1e-12)
    times = against(lambda: peer.predict(X, lengths), lambda: model.predict(X, lengths))
    return Row(f"stand-in's `predict` on `{name}`", "hmmlearn", *times, 4)


def ten_steps() -> Iterator[Result]:
    rng = np.random.default_rng(0)
    symbols, counts = rng.integers(3, size=(200, 1)), rng.multinomial(9, [0.2, 0.3, 0.5], 200)
    numbers, em, bayes = rng.normal(size=(200, 2)), hmmlearn.hmm, hmmlearn.vhmm
    cases = [
        (em.CategoricalHMM, symbols, {}),
        (em.MultinomialHMM, counts, {"n_trials": 9}),
        (em.PoissonHMM, counts, {}),
        (em.GaussianHMM, numbers, {}),
        (em.GaussianHMM, numbers, {"covariance_type": "full", "covars_prior": np.eye(2)}),
        (em.GMMHMM, numbers, {"n_mix": 2, "covars_prior": 1, "covars_weight": 1}),
        (bayes.VariationalCategoricalHMM, symbols, {}),
        (bayes.VariationalGaussianHMM, numbers, {}),
    ]
    calls = {
        "`fit`": fit_copy,
        "`predict`": lambda model, X: model.predict(X),
        "`score`": lambda model, X: model.score(X),
        "`predict_proba`": lambda model, X: model.predict_proba(X),
        "`sample`": lambda model, X: model.sample(len(X), rng_of_both),
    }
    body, leads, rng_of_both = [], [], np.random.RandomState(0)
    for kind, X, options in cases:
        peer = kind(2, random_state=0, n_iter=5, tol=-np.inf, **options).fit(X)
        pair = peer.set_params(init_params=""), stand_in(peer)
        body.append([f"`{kind.__name__}` {options.get('covariance_type', '')}".strip()])
        for method, call in calls.items():
            theirs, ours = quickest(*(functools.partial(call, m, X[:10]) for m in pair))
            body[-1].append(ratio(theirs / ours))
            leads.append((theirs / ours, f"{method} of {body[-1][0]}"))
    yield Grid("The hmmlearn stand-in on ten steps and two states", ["Model", *calls], body)
    least, median = min(leads), np.median([lead for lead, _ in leads])
    measured = f"{ratio(median)} hmmlearn in the median; {ratio(least[0])} at worst, for {least[1]}"
    yield Figure(f"the stand-in's {len(leads)} calls on ten steps", measured)


def run() -> Iterator[Result]:
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    for name in "dna", "words", "gauss":
        yield whole_fit(name, 40, n_iter=3)  # each of the peer's takes up to 20 s
    yield whole_fit("sp500", 10)
    yield from map(decoding, WORKLOADS)
    yield from ten_steps()
