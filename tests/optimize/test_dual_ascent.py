"""Dual ascent reaches L-BFGS's minimum at any penalty and on any shape of data."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bench.corpora import TASKS
from fastcrf import CRF
from fastcrf._linear.solvers.online.duals import Duals
from tests.linear.test_constraints import tagged
from tests.oracles import objective_of, toy_corpus

X, Y = toy_corpus(300)


def with_rare_attributes(X):
    """Pairs of neighbouring words, so that weights outnumber positions, as they do in text."""
    return [
        [
            {**item, "pair": f"{before['word']}/{item['word']}"}
            for before, item in zip([x[-1], *x], x, strict=False)
        ]
        for x in X
    ]


TEXT = with_rare_attributes(X)


def joined(sequences, n):
    return [list(itertools.chain(*sequences[i : i + n])) for i in range(0, len(sequences), n)]


def assert_reaches_the_minimum(X, y, **options):
    least = CRF(algorithm="lbfgs", tol=1e-10, max_iter=10_000, **options).fit(X, y)
    crf = CRF(algorithm="sdca", tol=1e-9, **options).fit(X, y)
    assert_allclose(crf.objective_, least.objective_, rtol=1e-7)
    return crf


@pytest.mark.parametrize(("c1", "c2"), [(0, 0.01), (0.01, 0.01), (0.1, 0), (1, 0), (0.5, 5e-5)])
def test_auto_takes_dual_passes_at_weak_penalties_and_stops_near_the_minimum(c1, c2):
    X, y = toy_corpus(500, k=9)
    X, options = with_rare_attributes(X), {"c1": c1, "c2": c2, "all_states": True}
    crf, lbfgs = CRF(**options).fit(X, y), CRF(algorithm="lbfgs", **options).fit(X, y)
    assert {step["algorithm"] for step in crf.history_} == {"sdca"}
    assert crf.history_[-1]["objective"] == crf.objective_ <= lbfgs.objective_ * (1 + 2e-4)
    assert crf.objective_ - crf.gap_ <= lbfgs.objective_


@pytest.mark.usefixtures("every_build")
@pytest.mark.parametrize("options", [{}, {"edge_features": ["shape"], "c1": 0.1}])
def test_cutting_long_sequences_does_not_move_the_minimum(options):
    assert_reaches_the_minimum(joined(X, 100), joined(Y, 100), **options)


def test_constraints_hold_across_cuts():
    tags = [tagged(labels, "BIIB") for labels in Y]
    assert_reaches_the_minimum(joined(X, 100), joined(tags, 100), constraints="BIO")


@pytest.mark.parametrize("length", [1, 100])
def test_partial_labels(length):
    rng = np.random.default_rng(0)
    y = [[[None, {a, "L0"}, a][min(rng.integers(12), 2)] for a in labels] for labels in Y]
    assert assert_reaches_the_minimum(joined(X, length), joined(y, length)).gap_ is None


@pytest.mark.parametrize("is_screened", [True, False])
def test_the_working_set_misses_no_attribute(is_screened, monkeypatch):
    if not is_screened:  # only the check before stopping can then find them
        monkeypatch.setattr(Duals, "_screen", lambda self: None)
    sizes, lay_out = [], Duals._lay_out

    def note_size(self, *arguments):
        sizes.append(self._kept.mean())
        lay_out(self, *arguments)

    monkeypatch.setattr(Duals, "_lay_out", note_size)
    crf = assert_reaches_the_minimum(TEXT, Y, c1=0.5, c2=1e-3, all_states=True)
    assert_allclose(crf.objective_, objective_of(crf, TEXT, Y), rtol=1e-12)
    assert len(sizes) > 1
    assert max(sizes) < 0.7


@pytest.mark.filterwarnings("ignore:the fit had not converged")
def test_short_warm_fits_get_past_phasing_in():
    least = CRF(c2=0.01).fit(TEXT, Y).objective_
    crf = CRF(c2=0.01, algorithm="sdca", max_iter=2, warm_start=True)
    for _ in range(10):
        crf.fit(TEXT, Y)
    assert crf.objective_ < 1.5 * least


def test_a_warm_start_from_a_neighbouring_penalty_saves_passes():
    cold = CRF(c1=0.01, c2=0.3).fit(TEXT, Y)
    warm = CRF(c1=0.02, c2=0.3, warm_start=True).fit(TEXT, Y).set_params(c1=0.01).fit(TEXT, Y)
    assert warm.n_iter_ < 0.7 * cold.n_iter_
    assert_allclose(warm.objective_, cold.objective_, rtol=1e-4)


def test_a_warm_start_under_weak_l1_is_not_taken_for_arrival():
    data, options = (TEXT[:100], Y[:100]), {"c2": 0, "algorithm": "sdca", "n_jobs": 1}
    least = CRF(c1=0.003, tol=3e-6, **options).fit(*data).objective_
    warm = CRF(c1=0.0024, warm_start=True, **options).fit(*data).set_params(c1=0.003).fit(*data)
    assert warm.objective_ <= (1 + 1e-4) * least


@pytest.mark.slow
@pytest.mark.usefixtures("corpora")
@pytest.mark.parametrize("c2", [0.01, 0.001])
def test_threads_see_sentences_that_contradict_each_other(c2, monkeypatch):
    monkeypatch.setattr("fastcrf._linear.solvers.online.executors.WORTH_A_COPY", 1)
    sides = TASKS["chunk"].items("train"), TASKS["chunk"].labels("train")
    data = [list(itertools.islice(side, 400)) for side in sides]
    least = CRF(c2=c2, tol=1e-7, n_jobs=1).fit(*data).objective_
    for seed in range(4):
        assert CRF(c2=c2, n_jobs=5, random_state=seed).fit(*data).objective_ <= (1 + 1e-4) * least


def with_columns(column_of):
    """Text with many weights, and the real-valued attributes that each label is given."""
    X, y = toy_corpus(500, k=9)
    X = with_rare_attributes(X)
    return [
        [item | column_of(int(label[1:])) for item, label in zip(x, labels, strict=True)]
        for x, labels in zip(X, y, strict=True)
    ], y


def assert_route_to_the_minimum(X, y, route, **options):
    crf = CRF(all_states=True, **options).fit(X, y)
    least = CRF(algorithm="lbfgs", all_states=True, tol=1e-6, **options).fit(X, y).objective_
    assert list(dict.fromkeys(step["algorithm"] for step in crf.history_)) == route
    assert crf.objective_ <= (1 + 1e-4) * least


def test_dual_ascent_ends_a_fit_of_word_vectors():
    rng = np.random.default_rng(0)
    means = 0.5 + 0.05 * rng.normal(size=(9, 12))  # a shared direction makes them collinear

    def vector(label):
        return dict(zip("abcdefghijkl", means[label] + 0.1 * rng.normal(size=12), strict=True))

    assert_route_to_the_minimum(*with_columns(vector), ["sdca"], c2=0.1)


@pytest.mark.parametrize(
    ("mean", "step", "c2"), [(1000, 0.1, 1), pytest.param(1, 1e-4, 1e-3, marks=pytest.mark.slow)]
)
def test_lbfgs_ends_a_fit_whose_signal_hides_behind_a_mean(mean, step, c2):
    X, y = with_columns(lambda label: {"level": mean + step * label})
    assert_route_to_the_minimum(X, y, ["sdca", "lbfgs"], c2=c2)
