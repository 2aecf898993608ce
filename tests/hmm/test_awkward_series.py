"""Exact levels, rounding, outliers and far covariates, under default settings."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

from fastcrf import GMMHMM, HMM, ConvergenceWarning, GaussianHMM
from fastcrf import emissions as e
from tests.hmm_oracles import quiet_fit

NORMAL_MODELS = [
    GaussianHMM,
    lambda k: GaussianHMM(k, covariance_type="full"),
    lambda k: GMMHMM(k, n_mix=2),
    lambda k: HMM(k, emissions=e.Gaussian()),
    lambda k: HMM(k, emissions=e.StudentT()),
]


def assert_same_partition(path, states):
    assert len(set(zip(path, states, strict=True))) == len(set(states)) == len(set(path))


def pulses(n, *places):
    return np.isin(np.arange(n), places) * 1


@pytest.mark.parametrize("kind", NORMAL_MODELS)
@pytest.mark.parametrize(
    ("states", "levels", "noise"),
    [
        (np.repeat([0, 1, 0, 1], 100), [0, 1], [0, 0]),
        (np.repeat([0, 1, 0, 1], 100), [0, 5], [0, 1]),
        (np.repeat([0, 1, 2, 0, 2, 1], 60), [0, 1, 2], [0, 0, 0]),
        (np.repeat([0, 1, 2, 0, 2, 1], 60), [0, 5, 20], [0, 0.5, 1]),
        (np.repeat([0, 1, 0], [950, 50, 500]), [0, 1000], [0, 1]),
    ],
)
def test_exact_levels_are_found(kind, states, levels, noise):
    x = np.random.default_rng(0).normal(np.take(levels, states), np.take(noise, states))
    hmm = kind(len(levels))
    is_plain = isinstance(hmm, GaussianHMM) or isinstance(hmm.emissions, e.Gaussian)
    assert_same_partition((hmm.fit(x) if is_plain else quiet_fit(hmm, x)).predict(x), states)


@pytest.mark.parametrize("kind", [GaussianHMM, NORMAL_MODELS[3]])
@pytest.mark.parametrize(
    "states", [pulses(400, 99), pulses(400, 50, 170, 300), pulses(200_000, 777, 50_001, 123_457)]
)
def test_the_rarest_pulses_are_found(kind, states):
    assert_same_partition(quiet_fit(kind(2), states).predict(states), states)


@pytest.mark.parametrize("count", [3, 10, 50])
def test_a_mixture_gives_pulses_a_state_of_their_own(count):
    states = pulses(500, *np.random.default_rng(count).choice(500, count, replace=False))
    assert_same_partition(quiet_fit(GMMHMM(2, n_mix=2), states).predict(states), states)


def test_levels_and_spreads_of_very_different_sizes_stay_apart():
    states = np.repeat([0, 1, 2, 3, 1, 0], 50)
    x = np.take([0, 1, 100, 200], states)
    assert_same_partition(GaussianHMM(4).fit(x).predict(x), states)
    x = np.append(np.zeros(2000), np.random.default_rng(0).normal(1000, 1, 100))
    assert_allclose(GaussianHMM(2).fit(x).covars_.max(), x[2000:].var())


@pytest.mark.parametrize("kind", [GaussianHMM, *NORMAL_MODELS[2:4]])
@pytest.mark.parametrize("grid", [lambda x: x, lambda x: 0.1 * x + 7, lambda x: np.log(x + 100)])
def test_bic_finds_one_state_in_rounded_noise(kind, grid):
    x = grid(np.random.default_rng(0).normal(size=1000).round())
    assert np.argmin([quiet_fit(kind(k), x).bic(x) for k in (1, 2, 3, 4)]) == 0


def interpolated(x):
    known = np.flatnonzero(np.random.default_rng(1).random(len(x)) > 0.03)
    return np.interp(np.arange(len(x)), known, x[known])


@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: np.append(x, 0.5),
        lambda x: np.append(x, [x.mean()] * 3),
        interpolated,
        lambda x: np.diff((20 + np.cumsum(x / 10)).round(1)),
        lambda x: np.diff((20 + np.cumsum(x / 10)).astype(np.float32)),
    ],
)
def test_bic_sees_the_rounding_through_filled_gaps_and_differences(spoil):
    x = spoil(np.random.default_rng(0).normal(size=1000).round())
    assert np.argmin([quiet_fit(GaussianHMM(k), x).bic(x) for k in (1, 2, 3, 4)]) == 0


def test_bic_still_counts_exact_levels_and_rounded_regimes():
    states = np.repeat([0, 1, 2, 0, 2, 1], 100)
    for x in states, np.random.default_rng(0).normal(3 * states).round():
        assert np.argmin([quiet_fit(GaussianHMM(k), x).bic(x) for k in (1, 2, 3, 4)]) == 2


def test_a_few_scattered_zeros_take_no_state():
    rng, states = np.random.default_rng(0), np.repeat([0, 1] * 4, 250)
    x = rng.normal(0, 1 + 0.6 * states) * (rng.random(2000) > 0.04)
    hmm = GaussianHMM(2, n_init=16).fit(x).sort_states("covars")
    assert np.mean(hmm.predict(x) == states) > 0.9


@pytest.mark.parametrize("n_init", [1, 10])
@pytest.mark.parametrize("outliers", [[9999], [9999, 9999], [-1e12, 1e6]])
def test_an_outlier_takes_no_state_of_a_robust_model(outliers, n_init):
    states = np.repeat([0, 1, 0, 1], 100)
    x = np.random.default_rng(0).normal(3 * states)
    x[[33, 150][: len(outliers)]] = outliers
    hmm = HMM(2, emissions=e.StudentT(), n_init=n_init).fit(x).sort_states("location")
    assert np.mean(hmm.predict(x) == states) > 0.97


def test_mixtures_that_emit_alike_are_pointed_out():
    swapped = {
        "weights": np.full((2, 2), 0.5),
        "means": [[0, 9], [9, 0]],
        "covars": np.ones((2, 2)),
    }
    with pytest.warns(ConvergenceWarning, match="emit alike"):
        GMMHMM(n_mix=2, init=swapped, fixed=["means", "weights"]).fit(np.tile([-1, 1, 8, 10], 10))


def regression(family, n=600):
    rng, states = np.random.default_rng(0), np.arange(n) // 50 % 2
    u = rng.normal(size=n)
    eta = np.where(states, 2, -1) + np.where(states, 0.5, 1) * u
    y = rng.poisson(np.exp(eta)) if family is e.Poisson else rng.random(n) < expit(eta)
    return {"y": y.astype(float), "u": u}


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("far", [-999, -1e8, -1e12])
@pytest.mark.parametrize("family", [e.Poisson, e.Bernoulli])
def test_a_far_covariate_leaves_the_slopes_of_the_other_rows(family, far, k):
    X, hmm = regression(family), HMM(k, emissions={"y": family(covariates=["u"])})
    X["y"][7] = np.nan
    expected = hmm.fit(X).sort_states("y.coef").params_["y.coef"]
    X["y"][7], X["u"][7] = 0, far
    assert_allclose(hmm.fit(X).sort_states("y.coef").params_["y.coef"], expected, atol=0.02)


def test_a_far_covariate_is_scored_exactly():
    chain = {"startprob": [1], "transmat": [[1]], "y.coef": [[0, 1]]}
    for family in e.Poisson, e.Bernoulli:
        hmm = HMM.from_params(emissions={"y": family(covariates=["u"])}, **chain)
        assert hmm.score({"y": [1], "u": [-1e6]}) == -1e6


@pytest.mark.parametrize("of_moves", [False, True])
def test_standard_errors_ignore_the_offset_of_a_timestamp(of_moves):
    X = regression(e.Poisson) | {"u": 60.0 * np.arange(600)}
    family = e.Poisson(covariates=["u"] * (not of_moves))
    hmm = HMM(2, emissions={"y": family}, transition_covariates=["u"] * of_moves, tol=1e-9)
    name, found = "transition_coef" if of_moves else "y.coef", []
    for offset in 0, 1.7e9:
        shifted = X | {"u": X["u"] + offset}
        errors = hmm.fit(shifted).standard_errors(shifted)
        assert all(np.isfinite(error).all() for error in errors.values())
        found.append(np.sort(errors[name][..., 1].ravel()))
    assert_allclose(*found, rtol=1e-2)
