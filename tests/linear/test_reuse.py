"""Constraints on a fitted model, other spellings of tags, and what counts for `min_count`."""

import io
import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastcrf
from fastcrf import CRF, MEMM, MaxEnt

X = [[["a"], ["b"], ["c"]], [["b"], ["c"]], [["c"], ["a"]]]
Y = [["B-X", "I-X", "O"], ["I-X", "O"], ["O", "B-X"]]


@pytest.mark.parametrize("kind", [CRF, MEMM])
def test_a_loaded_model_takes_constraints_and_keeps_them(kind):
    free = kind(c2=0.01).fit(X, Y)
    free.with_constraints("BIO").save(file := io.BytesIO())
    held = fastcrf.load(io.BytesIO(file.getvalue()))
    assert (free.predict(X), free.constraints) == (Y, None)
    assert (held.constraints, held.objective_) == ("BIO", None)
    found = held.predict_nbest(X[1:2], 9)[0]
    every = itertools.product(free.classes_, repeat=2)
    assert {tuple(path) for path, _ in found} == {
        path for path in every if path[0] != "I-X" and path != ("O", "I-X")
    }
    assert sum(np.exp(score) for _, score in found) == pytest.approx(1)
    assert_allclose(held.with_constraints(None).predict_proba(X)[1], free.predict_proba(X)[1])


def test_a_constrained_crf_is_the_free_one_conditioned():
    free = CRF(edge_features=["b"]).fit(X, Y)
    before = {tuple(path): score for path, score in free.predict_nbest(X[:1], 27)[0]}
    after = free.with_constraints("IOB1").predict_nbest(X[:1], 27)[0]
    assert 1 < len(after) < 27
    assert np.ptp([score - before[tuple(path)] for path, score in after]) < 1e-12


def test_tags_with_a_suffix_and_their_own_outside():
    y = [["X-B", "X-I", "none"], ["X-B", "none"], ["none", "X-B"]]
    crf = CRF(constraints="BIO", c2=0.01).fit(X, y)
    assert crf.transitions_[2, 1] == crf.start_[1] == -np.inf
    [[span]] = crf.predict_spans(X[:1], suffix=True, outside="none")
    assert span[:3] == (0, 2, "X")


def test_min_count_counts_occurrences_whatever_their_weight():
    x, y = [[["rare", "usual"]], [["usual"]]], [["a"], ["b"]]
    assert CRF(min_count=2).fit(x, y, sample_weight=[2, 0.1]).attributes_ == ["usual"]
    assert CRF(min_count=2).fit([x[0], *x], [y[0], *y]).attributes_ == ["rare", "usual"]


@pytest.mark.filterwarnings("ignore::fastcrf.ConvergenceWarning")
@pytest.mark.parametrize("has_numbers", [False, True])
@pytest.mark.slow
def test_the_memory_of_maxent_follows_its_weights(has_numbers):
    k, rng = 8000, np.random.default_rng(0)
    samples = [{"id": str(i), "bias": 1} for i in range(k)]
    for sample, number in zip(samples, rng.normal(size=k) if has_numbers else (), strict=False):
        sample["vector"] = np.array([number, number + rng.normal() / 100])
    tracemalloc.start()
    try:
        model = MaxEnt(max_iter=2, n_jobs=1).fit(samples, range(k))
        model.predict(samples[:3])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * k * k  # a quarter of one k × k table; scratch is a few hundred rows of k
