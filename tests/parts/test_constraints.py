"""Single entries that are fixed, drawn or shared; factors and penalties; and what is refused."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import expm
from scipy.special import softmax

import fastcrf
from fastcrf import HMM, GaussianHMM
from fastcrf import emissions as e
from tests.parts.chains import sample, truth

NAN = np.nan


def assert_is_maximum(hmm, X, name, free, penalty=0):
    value = hmm.params_[name].copy()

    def objective(at):
        hmm.params_ = {name: at}
        return hmm.score(X) - penalty * np.square(at[..., 1:]).sum()

    top = objective(value)
    for index in np.argwhere(free):
        for step in -1e-3, 1e-3:
            moved = value.copy()
            moved[tuple(index)] += step
            assert objective(moved) < top + 1e-8, index
    objective(value)


def test_single_probabilities_and_means_stay_while_the_rest_are_drawn():
    x = np.random.default_rng(0).normal(np.tile(np.repeat([0, 3, 6], 10), 20))
    table = np.array([[NAN, NAN, 0.02], [0, NAN, NAN], [NAN, NAN, NAN]])
    init = {"transmat": table, "means": [0.1, NAN, NAN]}
    fixed = {"transmat": table == 0.02, "means": [True, False, False]}
    hmm = GaussianHMM(init=init, fixed=fixed, n_init=3).fit(x)
    hmm.save(file := io.BytesIO())
    file.seek(0)
    for own in hmm, fastcrf.load(file), hmm.set_params(warm_start=True).fit(x):
        assert (own.transmat_[0, 2], own.transmat_[1, 0], own.means_[0, 0]) == (0.02, 0, 0.1)
        assert_allclose(own.transmat_.sum(axis=1), 1)
        assert own.n_parameters_ == 2 + 4 + 2 + 3
    assert_allclose(np.sort(hmm.means_[1:, 0]), [3, 6], atol=0.2)
    with pytest.warns(UserWarning, match="errors of transmat are NaN"):  # 2 → 1 never happens
        assert hmm.standard_errors(x)["transmat"][0, 2] == 0


@pytest.mark.parametrize("name", ["gamma", "vector", "filardo", "forbidden"])
@pytest.mark.parametrize("term", [0, 1])
def test_the_coefficients_beside_a_fixed_one_are_a_maximum(name, term):
    X, hmm = sample(name, 30, 24)[0], truth(name, tol=1e-10, startprob_prior=1)
    X = X.assign(z=X["z"] + 1) if "z" in X else X
    key = "transition_coef" if name in ("filardo", "forbidden") else list(hmm.params_)[2]
    given, mask = hmm.params_[key], np.zeros(hmm.params_[key].shape, bool)
    mask[*(0, 1)[: mask.ndim - 1], term] = True
    hmm.set_params(fixed={key: mask}).fit(X)
    assert hmm.params_[key][mask] == given[mask]
    assert_is_maximum(hmm, X, key, ~mask & np.isfinite(given) & (given != 0))


@pytest.mark.parametrize("family", [e.Gaussian, e.Poisson, e.Gamma, e.StudentT])
def test_a_penalty_is_subtracted_in_the_fit_alone(family):
    rng = np.random.default_rng(0)
    z = rng.normal(2, 3, 200)
    X = {"a": 1 + rng.poisson(np.exp(1 + z / 10)), "z": z, "twice": 2 * z}
    hmm = HMM(1, emissions=family(covariates=["z", "twice"], penalty=50), tol=1e-11).fit(X)
    assert_is_maximum(hmm, X, "coef", np.ones((1, 3), bool), penalty=50)
    assert_allclose(hmm.params_["coef"][0, 2], 2 * hmm.params_["coef"][0, 1], 1e-4)


@pytest.mark.parametrize("form", [list, lambda g: pd.Categorical(g, ["c", "a", "b", "unused"])])
def test_a_factor_is_its_indicators(form):
    X = sample("start", 30, 24)[0]
    g = np.random.default_rng(0).choice(list("abc"), len(X))
    levels = "bc" if form is list else "ab"
    marks = {f"g={level}": 1.0 * (g == level) for level in levels}

    def fit(table, names):
        roles = {"transition_covariates": names, "sequence_column": "id", "tol": 1e-2}
        init = {"a.coef": [[0, 0, 0], [3, 0, 0]]}
        return HMM(emissions={"a": e.Gaussian(covariates=names)}, init=init, **roles).fit(table)

    table = X.assign(g=form(g))
    hmm, other = fit(table, ["g"]), fit(X.assign(**marks), list(marks))
    assert hmm.score(table) == other.score(X.assign(**marks))
    hmm.save(file := io.BytesIO())
    file.seek(0)
    hmm = fastcrf.load(file)
    assert_allclose(hmm.stream().update(table.iloc[0]), hmm.filter(table).iloc[0])
    assert hmm.sample(3, 0, future={"g": list("cab")})[0]["g"].tolist() == list("cab")
    expected = other.transition_matrix(covariates={key: key == "g=b" for key in marks})
    assert_allclose(hmm.transition_matrix(covariates={"g": "b"}), expected)
    assert hmm.set_params(warm_start=True).fit(table).n_parameters_ == other.n_parameters_
    with pytest.raises(ValueError, match="row 0, column 'g': 'new' is not among the levels"):
        hmm.score(X.assign(g="new"))


@pytest.mark.parametrize("gap", [0, 1e-9, 0.7, 40, 1e9])
def test_the_table_of_a_gap_is_the_exponential(gap):
    hmm = truth("rates")
    expected = expm(hmm.params_["transition_rates"] * min(gap, 1e3))
    assert_allclose(hmm.transition_matrix(gap), expected, 1e-9)


def test_a_stay_that_the_model_finds_far_too_long_is_scored_in_full():
    hmm = truth("poisson-stays")
    X = {"id": [0] * 700, "w": [0] * 700, "a": [NAN] * 700}
    y = [0] * 2 + [1] * 600 + [0] * 98
    stays = stats.poisson.logpmf([1, 599], [2, 4]).sum() + stats.poisson.logsf(96, 2)
    assert_allclose(hmm.score(X, y), stays - np.log1p(np.exp(0.3)), 1e-12)
    assert_allclose(hmm.score(X), 0, atol=1e-10)


def test_one_state_is_the_vector_autoregression_of_statsmodels():
    peer = pytest.importorskip("statsmodels.tsa.vector_ar.var_model")
    X = sample("vector", 1, 300)[0][["a", "b"]].to_numpy()
    hmm = HMM(1, emissions=e.Gaussian(lags=2, covariance_type="full")).fit(X)
    theirs = peer.VAR(X).fit(2)
    assert_allclose(hmm.params_["coef"][0], theirs.params.T, atol=1e-8)
    assert_allclose(hmm.params_["variance"][0], theirs.sigma_u_mle, 1e-8)
    assert_allclose(hmm.score(X), theirs.llf)


def test_with_one_state_the_mean_adjusted_form_is_a_plain_autoregression():
    X = sample("hamilton", 1, 300)[0][["a"]]
    plain, adjusted = (
        HMM(1, emissions=e.Gaussian(lags=2, mean_adjusted=flag)).fit(X) for flag in (False, True)
    )
    assert_allclose(adjusted.score(X), plain.score(X))
    assert_allclose(adjusted.params_["coef"][:, 1:], plain.params_["coef"][:, 1:], 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_twenty_states_that_differ_only_in_their_dynamics_are_found(seed):
    metrics, rng = pytest.importorskip("sklearn.metrics"), np.random.default_rng(seed)
    family = e.Gaussian(lags=1, covariance_type="full")
    turns = 0.8 * np.linalg.qr(rng.normal(size=(20, 10, 10)))[0]
    X, states = HMM.from_params(
        startprob=np.full(20, 0.05),
        transmat=0.95 * np.eye(20) + 0.0025,
        coef=np.dstack([np.zeros((20, 10)), turns]),
        variance=[np.eye(10)] * 20,
        emissions=family,
    ).sample(20_000, seed)
    assert metrics.adjusted_rand_score(states, HMM(20, emissions=family).fit(X).predict(X)) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "values", "tolerance"),
    [
        ("hamilton", {"a": np.arange(-8, 12, 0.4)}, 1e-6),
        ("vector", {"a": np.arange(-6, 8, 0.8), "b": np.arange(-6, 5, 0.6)}, 0.04),  # simulated
        ("symbols", {"a": [0, 1, 2]}, 0.015),
    ],
)
def test_the_second_step_of_a_forecast_averages_over_the_first(name, values, tolerance):
    hmm, X = truth(name), sample(name, 30, 24)[0][:6]
    future = pd.DataFrame({"z": [0.5, -1]}) if name == "symbols" else None
    rows = pd.MultiIndex.from_product(values.values(), names=values).to_frame(index=False)
    rows = rows.assign(id=0, z=0.5)[list(X)].to_numpy()
    longer = [np.vstack([X, row]) for row in rows]
    longer = [pd.DataFrame(table, columns=list(X)) for table in longer]
    shares = softmax(hmm.score_sequences(longer))
    following = hmm.forecast_observations(longer, 1, None if future is None else future[1:]).mean
    (means,) = hmm.forecast_observations(X, 2, future).mean
    assert_allclose(means[1], shares @ following[:, 0], atol=tolerance)


TIMED = {"time_column": "t", "sequence_column": "id"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time_column": "back"}, "row 2, column 'back': the time goes back from 1 to 0.5"),
        ({"time_column": "gap"}, "row 1, column 'gap': a time must not be missing"),
        ({"start_covariates": ["gap"], "sequence_column": "t"}, "row 1, column 'gap'"),
        ({"exact_states": [1]}, "need continuous time"),
        (TIMED | {"exact_states": [2]}, "exact_states names 2"),
        (TIMED | {"exact_states": [1], "init": {"transition_rates": np.ones((2, 2))}}, "absorbing"),
        (TIMED | {"durations": e.Poisson()}, "durations cannot be combined with time_column"),
        ({"durations": e.Gamma()}, "durations must be"),
        ({"durations": e.Poisson(), "init": {"transmat": np.eye(2)}}, "diagonal of transmat"),
        ({"init": {"a.mean": [NAN, 1]}, "fixed": ["a.mean"]}, "NaN in init"),
        ({"init": {"a.mean": [0, 1]}, "fixed": {"a.mean": [0.5, 1]}}, "must be a mask"),
        ({"init": {"transmat": [[0.7, 0.7], [NAN, NAN]]}}, "sums to 1.4"),
    ],
)
def test_what_has_no_meaning_is_refused(options, message):
    X = {"a": [1, 2, 3, 5], "t": [0, 1, 2, 3], "id": [0] * 4}
    X |= {"back": [0, 1, 0.5, 2], "gap": [0, None, 1, 2]}
    with pytest.raises(ValueError, match=message):
        HMM(2, emissions={"a": e.Gaussian()}, **options).fit(X)


def test_a_forecast_cannot_go_back_and_some_models_have_no_chain():
    X = sample("rates", 30, 24)[0][:5]
    with pytest.raises(ValueError, match="the time goes back"):
        truth("rates").forecast(X, 1, future={"t": [0]})
    for name, option in ("stationary-stays", "durations"), ("hamilton", "mean_adjusted"):
        with pytest.raises(ValueError, match=f"with {option}"):
            truth(name).chain(X)
