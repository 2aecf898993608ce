"""Extreme values and flat directions: a fit reaches the minimum, and claims it nowhere else."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

from bench import hostile
from bench.synthetic import dense_sequences
from fastcrf import CRF, MEMM, ConvergenceWarning, MaxEnt
from tests.optimize.test_dual_ascent import with_rare_attributes
from tests.oracles import toy_corpus

RNG = np.random.default_rng(0)
X = RNG.normal(size=(4000, 1))
Y = (RNG.logistic(size=4000) < 4 * X[:, 0]).astype(int)


def fit(model, X, y=Y):
    if isinstance(model, MaxEnt):
        return model.fit(X, y)
    return model.fit(X.reshape(-1, 20, X.shape[1]), y.reshape(-1, 20).tolist())


def assert_honest(outcomes, least_share):
    converged = [outcome for outcome in outcomes if outcome.converged]
    assert [outcome for outcome in converged if abs(outcome.excess) > 2 * hostile.TOL] == []
    assert len(converged) >= least_share * len(outcomes)


def test_a_problem_of_each_kind():
    smallest = 44, 34, 2, 25, 81, 60, 127, 29, 129, 75, 142
    assert_honest(list(hostile.sweep(smallest)), 1)


@pytest.mark.slow
@pytest.mark.unchecked
def test_three_hundred_problems():
    assert_honest(list(hostile.sweep(range(308))), 0.99)


@pytest.mark.parametrize("model", [CRF(), CRF(algorithm="sdca"), MEMM(), MaxEnt()], ids=repr)
@pytest.mark.parametrize(("value", "count"), [(999_999, 1), (1e20, 1), (1e12, 300)])
def test_outliers_that_agree_with_their_labels_cost_nothing(model, value, count):
    moderate, extreme, rows = X.copy(), X.copy(), np.flatnonzero(Y)[:count]
    moderate[rows], extreme[rows] = 6, value
    assert_allclose(fit(model, extreme).objective_, fit(model, moderate).objective_, 2e-4)


@pytest.mark.parametrize("model", [CRF, MEMM])
def test_an_outlier_in_an_edge_feature(model):
    moderate, extreme, row = X.copy(), X.copy(), np.flatnonzero(Y)[9]
    moderate[row], extreme[row] = 6, 999_999
    fits = [fit(model(edge_features=[0]), x).objective_ for x in (extreme, moderate)]
    assert_allclose(*fits, 5e-3)  # the outlier also rules out the other labels before it


def test_an_outlier_among_partial_labels():
    moderate, extreme, row = X.copy(), X.copy(), np.flatnonzero(Y)[9]
    moderate[row], extreme[row] = 6, 1e9
    y = np.where(np.arange(len(Y)) % 20 | (np.arange(len(Y)) == row), Y, None)
    assert_allclose(fit(CRF(), extreme, y).objective_, fit(CRF(), moderate, y).objective_, 2e-4)


@pytest.mark.parametrize("algorithm", ["auto", "lbfgs"])
def test_an_outlier_among_many_words(algorithm):
    texts, y = toy_corpus(400, k=9)
    texts, fits = with_rare_attributes(texts), []
    for value in 300, 1e7:  # either makes its label certain
        texts[0][0] = texts[0][0] | {"size": value}
        y[0][0] = "L0"  # whose sizes are the largest
        fits.append(CRF(algorithm=algorithm, all_states=True).fit(texts, y))
    assert_allclose(fits[1].objective_, fits[0].objective_, 1e-3)
    assert fits[1].objective_ <= (1 + 1e-4) * fits[1].set_params(tol=1e-7).fit(texts, y).objective_


@pytest.mark.parametrize("model", [CRF(c2=0), MEMM(c2=0), MaxEnt()], ids=repr)
@pytest.mark.parametrize("x", [X, 2.0 * Y[:, None] - 1], ids=["noisy", "separable"])
def test_a_mean_of_a_hundred_million_is_absorbed(model, x):
    assert_allclose(fit(model, x + 1e8).objective_, fit(model, x).objective_, 1e-4, 1e-4)


def test_such_means_among_more_weights_than_the_hessian_takes():
    rng = np.random.default_rng(0)
    wide = rng.normal(size=(1000, 300))
    y = (2 * wide[:, :3] + rng.gumbel(size=(1000, 3))).argmax(axis=1)
    least = MaxEnt().fit(wide, y).objective_
    assert_allclose(MaxEnt().fit(wide + 1e8 * (np.arange(300) < 3), y).objective_, least, 2e-4)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        every = MaxEnt(max_iter=300).fit(wide + 1e8, y)
    assert not every.converged_ or every.objective_ <= least * (1 + 2e-4)


@pytest.mark.parametrize("algorithm", ["lbfgs", "sdca"])
def test_weights_that_cancel_under_weak_l1_are_cleared_away(algorithm):
    data = dense_sequences(100, 100, 3, 3, 0.98, 0.5)
    crf = CRF(algorithm=algorithm, c1=0.1, c2=0).fit(*data)
    tight = CRF(algorithm="lbfgs", c1=0.1, c2=0, tol=1e-10).fit(*data)
    assert crf.objective_ <= (1 + 1e-4) * tight.objective_


def test_momentum_that_overshoots_is_not_taken_for_arrival(monkeypatch):
    monkeypatch.setattr("fastcrf._linear.solvers.online.executors.WORTH_A_COPY", 1)
    monkeypatch.setattr("fastcrf._linear.training.objective.WORTH_A_THREAD", 1)
    texts, y = toy_corpus(500, k=9)
    texts = with_rare_attributes(texts)
    least = CRF(c1=1, c2=0, tol=1e-7).fit(texts, y).objective_
    for seed in range(3):
        crf = CRF(algorithm="sdca", c1=1, c2=0, n_jobs=5, random_state=seed).fit(texts, y)
        assert crf.objective_ <= (1 + 1e-4) * least
