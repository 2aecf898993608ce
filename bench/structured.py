"""Structured transition tables against our own dense kernel, and against librosa's Viterbi."""

from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import numpy as np

from bench.measure import Row, race
from fastcrf import Chain

STEPS = 5000
METHODS: dict[str, Callable[[Chain], Any]] = {
    "viterbi": lambda chain: chain.viterbi().path,
    "marginals": Chain.marginals,
    "log_partition": Chain.log_partition,
    "sample": lambda chain: chain.sample(1, 0),
}


def _logs(table: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(table / table.sum(axis=1, keepdims=True))


def banded(rng: np.random.Generator, k: int = 900) -> np.ndarray:
    is_near = abs(np.arange(k)[:, None] - np.arange(k)) <= 3
    return _logs(rng.exponential(size=(k, k)) * is_near)


def stay_or_jump(rng: np.random.Generator, k: int = 2000) -> np.ndarray:
    return np.log(0.97 * np.eye(k) + 0.03 * rng.dirichlet(np.ones(k)))


def disguised(table: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A table with all but the same results, in which the engine finds no structure."""
    return np.where(table > -np.inf, table + 1e-13 * rng.random(table.shape), -1e5)


def against_dense() -> Iterator[Row]:
    for name, make, target in [("banded", banded, 25), ("stay-or-jump", stay_or_jump, 100)]:
        rng = np.random.default_rng(0)
        table = make(rng)
        scores, tables = rng.normal(size=(STEPS, len(table))), (disguised(table, rng), table)
        for method, ask in METHODS.items():
            results: dict[int, Any] = {}
            calls = [
                lambda i=i, t=t, ask=ask, s=scores, r=results: r.update({i: ask(Chain(s, t))})
                for i, t in enumerate(tables)
            ]
            (dense,), (ours,) = race(calls[0], rounds=1), race(calls[1], rounds=5)
            np.testing.assert_allclose(results[1], results[0], 1e-9, 1e-9)
            yield Row(f"`{method}` on `{name}`", "dense", dense, ours, ours, target)


def pitch_table() -> np.ndarray:
    """As `librosa.pyin` hands it to its decoder."""
    import librosa

    with mock.patch("librosa.sequence.viterbi", wraps=librosa.sequence.viterbi) as decoder:
        low, high = librosa.note_to_hz(["C2", "C7"])
        librosa.pyin(np.zeros(4096), fmin=low, fmax=high)
    return decoder.call_args.args[1]


def against_librosa() -> Row:
    """Both take probabilities, so our time includes the logs."""
    import librosa

    table = pitch_table()
    scores = np.random.default_rng(0).normal(size=(STEPS, len(table)))
    frames = np.exp(scores - scores.max())

    def theirs() -> np.ndarray:
        return librosa.sequence.viterbi(frames.T, table)

    def ours() -> np.ndarray:
        with np.errstate(divide="ignore"):
            return Chain(np.log(frames), np.log(table)).viterbi().path

    paths = []
    (peer,), (own,) = race(lambda: paths.append(theirs()), rounds=1), race(ours, rounds=5)
    np.testing.assert_array_equal(ours(), paths[0])
    return Row("`viterbi` on `pitch`", "librosa", peer, own, own, 50)


def run() -> Iterator[Row]:
    yield from against_dense()
    yield against_librosa()
