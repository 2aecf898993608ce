"""The built-in families, called directly as a user's own would be."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from fastcrf import HMM, CategoricalHMM, GaussianHMM
from fastcrf import emissions as e
from tests.hmm_oracles import quiet_fit

NORMAL = {"variance": [1, 4], "mean": [0, 3]}
SYMBOLS, SHARES = e.Categorical(symbols=[10, 20]), {"probabilities": [[0.2, 0.8], [0.6, 0.4]]}


def test_log_densities_agree_with_scipy():
    X = np.arange(5)[:, None]
    assert_allclose(e.Gaussian().log_density(X, NORMAL), stats.norm([0, 3], [1, 2]).logpdf(X))
    assert_allclose(e.Poisson().log_density(X, {"rate": [1, 3]}), stats.poisson([1, 3]).logpmf(X))
    assert_allclose(np.exp(SYMBOLS.log_density([[1]], SHARES)), [[0.8, 0.4]])
    tied = {"variance": np.eye(3), "mean": np.zeros((2, 3))}
    found = e.Gaussian(covariance_type="tied").log_density(np.zeros((1, 3)), tied)
    assert_allclose(found, np.full((1, 2), 3 * stats.norm.logpdf(0)))


@pytest.mark.parametrize(("family", "name"), [(e.Gaussian(), "mean"), (e.Poisson(), "rate")])
def test_an_estimate_takes_integers(family, name):
    posteriors = np.eye(2, dtype=int)[[0, 0, 1, 1]]
    assert_allclose(family.estimate([[1], [3], [7], [9]], posteriors, None, ())[name], [2, 8])


@pytest.mark.parametrize(
    ("family", "X", "params", "message"),
    [
        (SYMBOLS, [[10]], SHARES, "a place among the 2"),
        (SYMBOLS, [[np.nan]], SHARES, r"X\[0, 0\] is nan"),
        (e.Poisson(), [[0.5]], {"rate": [1, 3]}, r"X\[0, 0\] is 0.5"),
        (e.Gaussian(), [1, 2], NORMAL, "must have rows"),
        (e.Gaussian(), [[1]], {"mean": [0, 3]}, "params must hold"),
        (e.Gaussian(lags=3), [[1]], NORMAL, "must have rows"),
        (e.Gaussian(lags=1), [[1, 2, 3]], NORMAL, "one column of responses"),
    ],
)
def test_what_a_family_cannot_take_is_refused(family, X, params, message):
    with pytest.raises(ValueError, match=message):
        family.log_density(X, params)
    with pytest.raises(ValueError, match=message):
        family.estimate(X, np.ones((len(X), 2)), params, ())


@pytest.mark.parametrize("shape", [(4, 2), (200_000, 2), (5, 0), ()])
def test_posteriors_need_a_row_for_each_of_x(shape):
    with pytest.raises(ValueError, match="posteriors must have shape"):
        e.Gaussian().estimate(np.ones((5, 1)), np.ones(shape), None, ())


@pytest.mark.parametrize(
    "family",
    [
        e.Gaussian(shared=["mean"], means_weight=1, means_prior=[[0], [50]]),
        e.Gaussian(shared=["variance"], covars_prior=[[1], [2]]),
        e.Poisson(shared=["rate"], lambdas_prior=[[1], [2]]),
        e.Categorical(shared=["probabilities"], emissionprob_prior=[[1, 1], [2, 2]]),
    ],
)
def test_a_shared_parameter_takes_one_prior(family):
    with pytest.raises(ValueError, match="is shared, so"):
        HMM(2, emissions=family).fit([0, 1, 1, 0])


def test_a_family_keeps_its_own_copy_of_an_option():
    floor = np.array([0.5])
    family = e.Gaussian(min_covar=floor)
    floor[0] = 9
    assert family.min_covar == 0.5


def test_a_fit_lets_go_of_its_data_without_a_collection():
    X = np.random.default_rng(0).normal(np.repeat([0.0, 5], 100_000)[:, None])
    reference = weakref.ref(X)
    gc.disable()
    try:
        GaussianHMM(2).fit(X)
        del X
        assert reference() is None
    finally:
        gc.enable()


def test_a_checkpoint_of_another_alphabet_is_refused(tmp_path):
    path, X = tmp_path / "fit", list("abcabccbaabbcc")
    quiet_fit(CategoricalHMM(2, warm_start=True, max_iter=2), X, checkpoint=path)
    hmm = quiet_fit(CategoricalHMM(2, warm_start=True, max_iter=2), list("abcdefg" * 3))
    with pytest.raises(ValueError, match="other symbols"):
        hmm.set_params(max_iter=30).fit(X, checkpoint=path)
