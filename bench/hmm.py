"""Hidden Markov models against hmmlearn's faster setting, and against plain Python.

Both sides start from the same parameters and make the same updates, and their results are checked
against each other. An iteration's time is a whole fit's, divided by the iterations.
"""

import functools
import gzip
import logging
import math
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import hmmlearn.hmm
import numpy as np

from bench.corpora import CONLL, read_sentences
from bench.measure import Result, Row, once, race
from fastcrf import (
    GMMHMM,
    HMM,
    CategoricalHMM,
    ConvergenceWarning,
    GaussianHMM,
)
from fastcrf._chain import reference
from fastcrf._chain.chain import potentials_of

ITERATIONS = 10
Workload = tuple[HMM, np.ndarray, Any]  # a start, the stacked observations, their lengths


def random_chain(k: int, rng: np.random.Generator) -> dict[str, Any]:
    """With no prior on the start, as the peer has none."""
    start, table = rng.dirichlet(np.ones(k)), rng.dirichlet(np.ones(k), k)
    return {"startprob": start, "transmat": table, "startprob_prior": 1}


def symbol_model(k: int, size: int) -> HMM:
    rng = np.random.default_rng(0)
    emissions = rng.dirichlet(np.ones(size), k)
    return CategoricalHMM.from_params(emissionprob=emissions, **random_chain(k, rng))


def dna(k: int = 4) -> Workload:
    with gzip.open(Path(os.environ["FASTCRF_DATA"], "dna/c_diphtheriae.fna.gz")) as lines:
        bases = b"".join(line.strip() for line in lines if not line.startswith(b">"))
    alphabet, codes = np.unique(np.frombuffer(bases, np.uint8), return_inverse=True)
    return symbol_model(k, len(alphabet)), codes[:, None], None


def words() -> Workload:
    sentences = [[row[0].lower() for row in rows] for rows in read_sentences(CONLL[0])]
    alphabet, codes = np.unique(np.concatenate(sentences), return_inverse=True)
    return symbol_model(44, len(alphabet)), codes[:, None], np.array(list(map(len, sentences)))


def gauss(covariance: str = "diag", n_mix: int = 0, count: int = 1000) -> Workload:
    """`count` sequences of 200 steps in 8 dimensions, from 16 states, and a start near them."""
    rng, each = np.random.default_rng(0), (16, n_mix) if n_mix else (16,)
    params = random_chain(16, rng) | {"means": 2 * rng.normal(size=(*each, 8))}
    unit = np.eye(8) if covariance == "full" else np.ones(8)
    params["covars"] = np.broadcast_to(unit, each + unit.shape)
    if n_mix:
        params["weights"] = rng.dirichlet(np.full(n_mix, 5), 16)
    make = functools.partial(
        (GMMHMM if n_mix else GaussianHMM).from_params, covariance_type=covariance
    )
    X = make(**params).sample(200 * count, rng)[0]
    params["means"] = params["means"] + rng.normal(size=(*each, 8)) / 2
    return make(**params | random_chain(16, rng)), X, np.full(count, 200)


def peer_of(start: Any, implementation: str = "scaling", **options: Any) -> Any:
    options |= {
        name: getattr(start, name) for name in ("covariance_type", "n_mix") if hasattr(start, name)
    }
    if isinstance(start, GaussianHMM):
        options["covars_prior"] = 0
    peer = getattr(hmmlearn.hmm, type(start).__name__)
    peer = peer(start.n_components, init_params="", implementation=implementation, **options)
    for name, value in start.init.items():
        setattr(peer, f"{name}_", np.ascontiguousarray(value))
    return peer


def iteration(name: str, workload: Workload, target: float) -> Row:
    hmm, X, lengths = workload
    hmm.set_params(max_iter=ITERATIONS, tol=-math.inf)
    fitted = []
    times = race(
        lambda: fitted.append(peer_of(hmm, n_iter=ITERATIONS, tol=-math.inf).fit(X, lengths)),
        *(lambda n=n: hmm.set_params(n_jobs=n).fit(X, lengths=lengths) for n in (1, None)),
        rounds=3,
    )
    if not isinstance(hmm, GMMHMM):  # hmmlearn's mixtures do not take the exact step
        np.testing.assert_allclose(hmm.transmat_, fitted[-1].transmat_, atol=1e-8)
    return Row(f"EM iteration on {name}", "hmmlearn", *(t / ITERATIONS for t in times), target)


def decoding(name: str, workload: Workload, target: float) -> Row:
    (hmm, X, lengths), peer = workload, peer_of(workload[0])
    path = peer.predict(X, lengths)
    np.testing.assert_allclose(
        hmm.score(X, hmm.predict(X, lengths), lengths), hmm.score(X, path, lengths)
    )
    ours = [lambda n=n: hmm.set_params(n_jobs=n).predict(X, lengths) for n in (1, None)]
    return Row(
        f"`predict` on {name}", "hmmlearn", *race(lambda: peer.predict(X, lengths), *ours), target
    )


def against_python() -> Row:
    """Only the marginals and pairs of the reference are timed, on one sentence in a hundred."""
    hmm, X, lengths = words()
    chain, ends = hmm.chain(X, lengths), np.cumsum(lengths)
    some = [scores.tolist() for scores in np.split(potentials_of(chain).scores, ends[:-1])[::100]]
    start, table = np.log(hmm.startprob_).tolist(), np.log(hmm.transmat_).tolist()
    seconds, _ = once(
        lambda: [
            reference.pairwise_marginals(s, [table] * (len(s) - 1), start, [0.0] * 44) for s in some
        ]
    )
    hmm.set_params(max_iter=ITERATIONS, tol=-math.inf)
    ours = race(
        *(lambda n=n: hmm.set_params(n_jobs=n).fit(X, lengths=lengths) for n in (1, None)), rounds=3
    )
    estimate = seconds * len(X) / sum(map(len, some))
    return Row(
        "EM iteration on `words`", "Python, estimated,", estimate, *(t / ITERATIONS for t in ours)
    )


def run() -> Iterator[Result]:
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        for make, targets in [(words, (25, 8)), (gauss, (10, 8))]:
            yield iteration(f"`{make.__name__}`", make(), targets[0])
            yield decoding(f"`{make.__name__}`", make(), targets[1])
        yield iteration("`gauss-full`", gauss("full"), 5)
        yield iteration("`gauss-mixed`", gauss("diag", 3, count=250), 5)
        yield against_python()
