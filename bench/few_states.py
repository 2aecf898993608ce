"""Models of 2 to 8 states on long series, on a genome, and on thousands of short series.

The targets hold for one thread, but for that of `fit_each`.
"""

import itertools
import logging
import math
import warnings
from collections.abc import Callable, Iterator

import hmmlearn.hmm
import numpy as np

from bench import chains, numba_loops
from bench.corpora import CONLL, read_sentences
from bench.hmm import ITERATIONS, Workload, decoding, dna, iteration, symbol_model
from bench.measure import Figure, Result, Row, added_megabytes, duration, in_new_process, once, race
from fastcrf import CategoricalHMM, Chain, ConvergenceWarning, GaussianHMM

STATES = 2, 4, 5, 8
N_SERIES, STEPS = 1000, 250


def regimes(k: int) -> GaussianHMM:
    """Its states last about ten steps, and their means lie two deviations apart."""
    table = 0.9 * np.eye(k) + 0.1 / k
    return GaussianHMM.from_params(
        startprob=np.full(k, 1 / k),
        transmat=table,
        means=2.0 * np.arange(k),
        covars=np.ones(k),
        startprob_prior=1,
    )


def series(k: int, n: int = 1_000_000) -> Workload:
    truth = regimes(k)
    start = truth.init | {"means": truth.means_ + 0.3, "covars": 2 * truth.covars_}
    return GaussianHMM.from_params(**start, startprob_prior=1), truth.sample(n, 0)[0], None


def long_chain() -> Iterator[Row]:
    w = chains.Workload(1, 1_000_000, 4)
    peers = {"hmmlearn": chains.hmmlearn_calls(w), "a numba loop": numba_loops.calls(w)}
    for method, target in ("marginals", 8), ("viterbi", 4):
        ours = w.ours(method)
        expected = ours[0]().path if method == "viterbi" else ours[0]()
        for calls in peers.values():
            np.testing.assert_allclose(np.concatenate(calls[method]()), expected, atol=1e-9)
        *times, one, every = race(*(calls[method] for calls in peers.values()), *ours)
        for peer, seconds in zip(peers, times, strict=True):
            own_target = target if peer == "hmmlearn" else None
            yield Row(f"`{method}` on `long`", peer, seconds, one, every, own_target)


def sentence_lengths() -> np.ndarray:
    return np.array([len(rows) for rows in read_sentences(CONLL[0])])


def sentences(k: int) -> Row:
    lengths = sentence_lengths()
    w = chains.Workload(1, int(lengths.sum()), k)
    w.lengths = lengths
    peer = numba_loops.calls(w)["marginals"]
    np.testing.assert_allclose(peer()[0], w.chain(1).marginals(), atol=1e-9)
    work = f"`marginals` on CoNLL-2000's sentence lengths, {k} labels"
    return Row(work, "a numba loop", *race(peer, *w.ours("marginals")))


def _em(workload: Workload) -> Callable[[], object]:
    hmm, X, _ = workload
    hmm.set_params(max_iter=ITERATIONS, tol=-math.inf, n_jobs=1)
    return lambda: hmm.fit(X)


def _chain(method: str, lengths: np.ndarray, k: int) -> Callable[[], object]:
    rng = np.random.default_rng(0)
    scores, table = rng.normal(size=(lengths.sum(), k)), rng.normal(size=(k, k))
    return lambda: getattr(Chain(scores, table, lengths=lengths, n_jobs=1), method)()


def cliffs() -> Iterator[Figure]:
    """The most by which one more state multiplies the time, from 2 states to 32."""
    genome, one, many = dna()[1][:200_000], np.array([50_000]), sentence_lengths()[:2000]
    jobs = {
        "EM on a genome": lambda k: _em((symbol_model(k, 4), genome, None)),
        "EM on a Gaussian series": lambda k: _em(series(k, 20_000)),
        "`marginals` on one sequence": lambda k: _chain("marginals", one, k),
        "`marginals` on sentences": lambda k: _chain("marginals", many, k),
        "`viterbi` on one sequence": lambda k: _chain("viterbi", one, k),
    }
    for name, job in jobs.items():
        times = race(*map(job, range(2, 33)), rounds=5)
        step, k = max((b / a, k) for k, (a, b) in enumerate(itertools.pairwise(times), 2))
        measured = f"{step:.1f}×, from {k} states to {k + 1}"
        yield Figure(f"the steepest step in the time of {name}", measured, "2× at most")


def many_fits(k: int) -> Row:
    """Both sides draw their own starts, and stop at the same tolerance."""
    X = list(regimes(k).sample(N_SERIES * STEPS, 0)[0].reshape(N_SERIES, STEPS, 1))
    options = {"n_iter": 1000, "tol": 1e-7 * STEPS, "implementation": "scaling", "random_state": 0}
    ours = [lambda n=n: GaussianHMM(k, startprob_prior=1, n_jobs=n).fit_each(X) for n in (1, None)]
    # The peer's fits are shared among the rounds, so that a slow spell hits both sides alike.
    peers, rounds = [], 5
    shares = iter(np.array_split(np.arange(N_SERIES), rounds))

    def theirs() -> None:
        peers.extend(hmmlearn.hmm.GaussianHMM(k, **options).fit(X[i]) for i in next(shares))

    share, one, every = race(theirs, *ours, rounds=rounds)
    leads = [a.score(x) - b.score(x) for a, b, x in zip(ours[1](), peers, X, strict=True)]
    assert np.mean(leads) > 0, "fit_each ends below the peer"
    as_high = np.mean(np.greater(leads, -1e-4 * STEPS))
    note = f"{as_high:.1%} end as high; log-likelihood {np.mean(leads):+.1f} on average"
    work = f"`fit_each` on {N_SERIES:,} series of {STEPS} steps, {k} states"
    return Row(work, "hmmlearn", rounds * share, one, every, 100, note)


def _huge_genome(k: int) -> list[tuple[float, float]]:
    letters = np.frombuffer(b"ACGT", np.uint8)
    text = letters[np.random.default_rng(0).integers(4, size=10**8, dtype=np.uint8)].tobytes()
    text, hmm = text.decode(), CategoricalHMM(k, max_iter=ITERATIONS, tol=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        found = [
            added_megabytes(lambda f=f: once(lambda: f(text))[0]) for f in (hmm.fit, hmm.predict)
        ]
    return found


def huge_genome(k: int) -> Figure:
    (fit, fit_time), (predict, predict_time) = in_new_process(_huge_genome, k)
    measured = (
        f"{ITERATIONS} updates {duration(fit_time)}, {fit:,.0f} MB; "
        f"`predict` {duration(predict_time)}, {predict:,.0f} MB"
    )
    work = f"100 million bases, {k} states: time, and memory beyond the string"
    return Figure(work, measured, "`fit` 1,000 MB at most")


def run() -> Iterator[Result]:
    logging.getLogger("hmmlearn").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield from (iteration(f"`dna`, {k} states", dna(k), 60) for k in STATES)
        yield decoding("`dna`, 4 states", dna(), 20)
        yield from (iteration(f"`series`, {k} states", series(k), 15) for k in STATES)
        yield from long_chain()
        yield from map(sentences, [2, 5, 9])
        yield from map(many_fits, [2, 3])
        yield from cliffs()
    yield from map(huge_genome, [2, 8])
