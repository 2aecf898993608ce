"""Slow, obvious definitions, and the small problems to compare them on."""

import itertools
import pickle
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st
from scipy.special import logsumexp

from fastcrf import Chain


@dataclass
class Case:
    """One sequence, with a table for each edge."""

    scores: np.ndarray
    transitions: np.ndarray
    start: np.ndarray
    end: np.ndarray

    @property
    def tables(self):
        m, k = self.scores.shape
        return np.broadcast_to(self.transitions, (m - 1, k, k))

    def chain(self, dtype=np.float64):
        return Chain(self.scores.astype(dtype), self.transitions, self.start, self.end)

    def lists(self):
        return [part.tolist() for part in (self.scores, self.tables, self.start, self.end)]


class Enumeration:
    """Every path of a case, and its score."""

    def __init__(self, case):
        self.m, self.k = case.scores.shape
        self.paths = paths = np.array(list(itertools.product(range(self.k), repeat=self.m)))
        j = np.arange(self.m)
        self.scores = case.start[paths[:, 0]] + case.end[paths[:, -1]]
        self.scores += case.scores[j, paths].sum(axis=1)
        self.scores += case.tables[j[:-1], paths[:, :-1], paths[:, 1:]].sum(axis=1)
        self.feasible = self.scores.max() > -np.inf
        self.log_z = logsumexp(self.scores) if self.feasible else -np.inf

    @property
    def p(self):
        return np.exp(self.scores - self.log_z)

    def best(self):
        tied = self.paths[self.scores == self.scores.max()].tolist()
        return min(tied, key=lambda path: path[::-1])

    def marginals(self):
        return np.einsum("p,pja->ja", self.p, np.eye(self.k)[self.paths])

    def pairs(self):
        hot = np.eye(self.k)[self.paths]
        return np.einsum("p,pja,pjb->jab", self.p, hot[:, :-1], hot[:, 1:])


def random_case(rng, m, k, spread=1.0, forbidden=0.0, shared=True, whole=False):
    def draw(*shape):
        values = rng.integers(-1, 2, shape) * spread if whole else rng.normal(0, spread, shape)
        values = values.astype(np.float32).astype(float)  # the same numbers in both precisions
        return np.where(rng.random(shape) < forbidden, -np.inf, values)

    return Case(draw(m, k), draw(k, k) if shared else draw(m - 1, k, k), draw(k), draw(k))


tiny_cases = st.builds(
    random_case,
    st.integers(0, 10**6).map(np.random.default_rng),
    st.integers(1, 5),
    st.integers(1, 4),
    spread=st.sampled_from([1.0, 32.0, 512.0]),
    forbidden=st.sampled_from([0.0, 0.15, 0.3]),
    shared=st.booleans(),
    whole=st.booleans(),
)


def toy_corpus(count=60, k=4, longest=9, seed=0):
    """Dicts of noisy words, a class and a real number, over labels that tend to follow in turn."""
    rng = np.random.default_rng(seed)
    X, y = [], []
    for _ in range(count):
        labels = (rng.integers(k) + np.cumsum(rng.random(rng.integers(1, longest + 1)) < 0.7)) % k
        heard = np.where(rng.random(len(labels)) < 0.75, labels, rng.integers(k, size=len(labels)))
        X.append(
            [
                {
                    "word": f"w{sound}.{rng.zipf(1.5) % 40}",
                    "shape": "ab"[rng.integers(2)],
                    "size": float(np.cos(label) + rng.normal()),
                }
                for label, sound in zip(labels, heard, strict=True)
            ]
        )
        y.append([f"L{label}" for label in labels])
    return X, y


def flatten(item):
    return dict(
        (f"{key}:{value}", 1.0) if isinstance(value, str) else (key, value)
        for key, value in item.items()
    )


def case_of(crf, items):
    """The scores that a model's public weights give to a sequence of flat dicts."""
    k, rows = len(crf.classes_), {name: i for i, name in enumerate(crf.attributes_)}
    states, edges = crf.state_weights_.toarray(), crf.edge_weights_
    scores, tables = np.zeros((len(items), k)), np.zeros((len(items), k + 1, k))
    for j, item in enumerate(items):
        for name, value in flatten(item).items():
            scores[j] += value * states[rows[name]] if name in rows else 0
            tables[j] += value * edges.get(name, 0)
    return Case(scores, crf.transitions_ + tables[1:, :k], crf.start_ + tables[0, k], crf.end_)


def objective_of(crf, X, y, sample_weight=None):
    """The objective of a model's public weights, through `Chain` alone."""
    loss = 0.0
    for i, (items, labels) in enumerate(zip(X, y, strict=True)):
        log_p = case_of(crf, items).chain().log_probability(list(map(crf.classes_.index, labels)))
        loss -= log_p * (1 if sample_weight is None else sample_weight[i])
    return loss + penalty_of(crf)


def penalty_of(crf):
    w = np.nan_to_num(all_weights(crf), neginf=0)
    return crf.c1 * abs(w).sum() + crf.c2 * w @ w


def all_weights(crf):
    """Every weight, with the attributes sorted, since a saved model lists them in another order."""
    rows = sorted(range(len(crf.attributes_)), key=crf.attributes_.__getitem__)
    parts = crf.state_weights_.toarray()[rows], crf.transitions_, crf.start_, crf.end_
    edges = [table for _, table in sorted(crf.edge_weights_.items())]
    return np.concatenate([part.ravel() for part in (*parts, *edges)])


def sent(value):
    """A copy by a pickle whose arrays travel out of band and arrive unaligned, as on Dask."""
    buffers = []
    data = pickle.dumps(value, 5, buffer_callback=buffers.append)
    return pickle.loads(data, buffers=[memoryview(b"." + bytes(b.raw()))[1:] for b in buffers])
