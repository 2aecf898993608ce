"""Fast paths against slow ones, forecasts, summaries and users' families."""

import copy
import itertools
import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastcrf
from fastcrf import GMMHMM, HMM, GaussianHMM, PoissonHMM
from fastcrf import emissions as e
from fastcrf._hmm.passes import e_step
from fastcrf._hmm.passes.forward_backward import ForwardBackward
from tests.hmm_oracles import only_in_segments
from tests.parts.models import TABLE, ExponentialWaits, fitted, sample, truth

pytestmark = pytest.mark.filterwarnings("ignore:the fit had not converged")


def assert_same(a, b, rtol=1e-8):
    for key, value in a.params_.items():
        assert_allclose(value, b.params_[key], rtol, 1e-12, err_msg=key)
    assert_allclose(*(hmm.history_[-1]["log_likelihood"] for hmm in (a, b)), rtol=rtol)


@pytest.mark.usefixtures("every_build")
@pytest.mark.parametrize("k", [1, 2, 5, 9])
@pytest.mark.parametrize("stationary", [False, True])
def test_a_step_of_a_regression_is_weighted_least_squares(k, stationary, monkeypatch):
    X = sample("regression", 600)[0].copy()
    X.loc[::50, "a"] = np.nan
    family = e.Gaussian(lags=1, covariates=["z"], shared=["variance"] * stationary)
    hmm = HMM(k, emissions=family, stationary=stationary, tol=0, max_iter=1, warm_start=True)
    rows = np.column_stack([np.ones(600), X["a"].shift(), X["z"], X["a"]])
    is_whole = ~np.isnan(rows).any(axis=1)
    weights = hmm.fit(X).predict_proba(X).to_numpy()[is_whole].T
    roots = np.sqrt(weights)[..., None] * rows[is_whole]
    coef, squares = zip(*(np.linalg.lstsq(own[:, :3], own[:, 3])[:2] for own in roots), strict=True)
    variance = np.sum(squares) / weights.sum() if stationary else np.ravel(squares) / weights.sum(1)
    for is_compiled in True, False:
        monkeypatch.setattr(e_step.EStep, "is_compiled", is_compiled)
        stepped = copy.deepcopy(hmm).fit(X).params_
        assert_allclose(stepped["coef"], coef, 1e-6, 1e-8)
        assert_allclose(stepped["variance"], variance, 1e-8)


def marks(k):
    rng = np.random.default_rng(k)
    X = np.repeat(rng.random((300, 2)) < 0.3, rng.geometric(0.01, 300), axis=0).astype(float)
    X[1000:1200, 0] = np.nan
    return X, [len(X) - 5001, 0, 1, 5000]


@pytest.mark.usefixtures("every_build")
@pytest.mark.parametrize("k", [2, 5, 10])
def test_crossing_runs_agrees_with_the_usual_pass(k, monkeypatch):
    X, lengths = marks(k)

    def fit():
        hmm = HMM(k, emissions=e.Bernoulli(), tol=0, max_iter=2, n_jobs=2)
        return hmm.fit(X, lengths=lengths, sample_weight=[1, 1, 2, 0.5])

    with monkeypatch.context() as patch:
        patch.delattr(ForwardBackward, "_lanes")
        fast = fit()
    only_in_segments(monkeypatch)
    assert_same(fast, fit())


@pytest.mark.filterwarnings("ignore:the data all but never visits")
def test_runs_hand_over_where_a_faint_state_wins_later():
    X = np.repeat([0, 1], [3000, 4000])
    init = {"startprob": [0.5, 0.5], "transmat": np.eye(2), "probability": [0.1, 0.9]}
    hmm = HMM(emissions=e.Bernoulli(), init=init, fixed=["probability"], tol=0, max_iter=1)
    assert hmm.set_params(startprob_prior=1).fit(X).startprob_.tolist() == [0, 1]
    assert_allclose(hmm.history_[0]["log_likelihood"], 3000 * np.log(0.1) + 4000 * np.log(0.9))


@pytest.mark.parametrize("kind", ["spherical", "diag", "full", "tied"])
@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("n_mix", [None, 2])
def test_gaussians_agree_with_their_presets(kind, d, n_mix):
    X = sample("full", 600)[0].to_numpy()[:150, :d].copy()
    X[::9, 0] = np.nan
    options = {"covariance_type": kind} | ({"n_mix": 2} if n_mix else {})
    preset = (GMMHMM if n_mix else GaussianHMM)(2, **options, tol=0, max_iter=1).fit(X)
    names = {"means": "mean", "covars": "variance"}
    init = {names.get(name, name): value for name, value in preset.params_.items()}
    init["variance"] = init["variance"].item() if init["variance"].size == 1 else init["variance"]
    family = (e.GaussianMixture if n_mix else e.Gaussian)(**options)
    hmm = HMM(2, emissions=family, init=init, tol=0, max_iter=1).fit(X)
    preset.set_params(warm_start=True).fit(X)
    assert_allclose(hmm.score(X), preset.score(X))
    assert_allclose(hmm.residuals(X), preset.residuals(X), atol=1e-7)
    assert hmm.n_parameters_ == preset.n_parameters_
    assert_allclose(hmm.sort_states("mean").score(X), preset.sort_states("means").score(X))
    assert np.isfinite(HMM(2, emissions=family, max_iter=5).fit(X).score(X))


@pytest.mark.parametrize(
    ("name", "family", "shared"),
    [
        ("full", e.Gaussian(covariance_type="full", shared=["variance"]), "variance"),
        ("gaussian", e.Gaussian(shared=["mean"]), "mean"),
        ("mixture", e.GaussianMixture(shared=["weights", "variance"]), "variance"),
        ("gamma", e.Gamma(shared=["sd"]), "sd"),
        ("von-mises", e.VonMises(shared=["concentration"]), "concentration"),
        ("von-mises", e.VonMises(shared=["mean"]), "mean"),
        ("negative-binomial", e.NegativeBinomial(shared=["size"]), "size"),
    ],
)
def test_a_shared_parameter_is_at_its_maximum(name, family, shared):
    X = sample(name, 600)[0].drop(columns="z", errors="ignore")
    if name == "gaussian":  # states that share a mean must differ in their spreads
        X = 1 + (X - X.mean()) * np.repeat([[1], [3]], 300, axis=0)
    hmm = HMM(2, emissions=family, tol=1e-9).fit(X)
    value = hmm.params_[shared]
    assert (value[0] == value[1]).all()
    for factor in 0.99, 1.01:
        moved = HMM.from_params(**hmm.params_ | {shared: factor * value}, emissions=family)
        assert moved.score(X) < hmm.score(X)


def test_a_forecast_with_lags_agrees_with_enumeration():
    hmm, past, z = truth("regression"), sample("regression", 600)[0][:6], [0.3, -1, 2]
    coef, first = hmm.params_["a.coef"], hmm.forecast(past, 1)[0]
    weights, means, variances = [], [], []
    for path in itertools.product(range(2), repeat=3):
        series, noise = list(past["a"]), [np.zeros(3)] * 2
        for j, state in enumerate(path):
            series.append(coef[state] @ [1, series[-1], series[-2], z[j]])
            noise.append(coef[state, 1] * noise[-1] + coef[state, 2] * noise[-2] + np.eye(3)[j])
        weights.append(first[path[0]] * TABLE[path[0]][path[1]] * TABLE[path[1]][path[2]])
        means.append(series[-3:])
        variances.append(0.5 * np.square(noise[-3:]).sum(axis=1))
    forecast = hmm.forecast_observations(past, 3, {"z": z})
    assert_allclose(forecast.mean[:, 0], np.dot(weights, means))
    reached = weights @ stats.norm.cdf(forecast.quantile(0.8)[:, 0], means, np.sqrt(variances))
    assert_allclose(reached[0], 0.8)
    assert_allclose(reached, 0.8, atol=0.01)


def test_quantiles_of_counts_are_whole():
    hmm = PoissonHMM.from_params(startprob=[1], transmat=[[1]], lambdas=[[3, 40]])
    forecast = hmm.forecast_observations([np.array([[1, 30]])] * 3, 2)
    assert forecast.mean.shape == (3, 2, 2)
    levels = np.array([0.01, 0.5, 0.99])
    assert (forecast.quantile(levels)[:, 0, 1] == stats.poisson.ppf(levels[:, None], [3, 40])).all()


def test_errors_have_their_closed_forms_far_from_the_origin():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"year": 2000 + rng.random(200), "y": 1e-4 * rng.normal(size=200)})
    hmm = HMM(1, emissions=e.Gaussian(covariates=["year"])).fit(X)
    design, (variance,) = np.column_stack([np.ones(200), X["year"]]), hmm.params_["variance"]
    errors = hmm.standard_errors(X)
    expected = np.sqrt(variance) * np.linalg.norm(np.linalg.pinv(design), axis=1)
    assert_allclose(errors["coef"][0], expected, 1e-3)
    assert_allclose(errors["variance"], variance * np.sqrt(2 / 200), 1e-3)


def test_a_summary():
    hmm, X = fitted("regression", 600), sample("regression", 600)[0]
    summary = hmm.summary(X)
    assert (summary.aic, summary.bic) == (hmm.aic(X), hmm.bic(X))
    assert_allclose(list(summary.mean_stays.values()), 1 / (1 - hmm.transmat_.diagonal()))
    name, estimate, error, low, high = summary.rows[-2]
    assert (name, error) == ("a.coef[1, z]", hmm.standard_errors(X)["a.coef"][1, 3])
    assert_allclose([low, high], stats.norm.interval(0.95, estimate, error))
    assert str(summary).splitlines()[-1].startswith("a.variance ")


def test_a_family_sees_its_values_and_states_its_size():
    calls = []

    class Watched(ExponentialWaits):
        def estimate(self, X, posteriors, params, fixed):
            calls.append((params and params["level"].tolist(), set(fixed)))
            return super().estimate(X, posteriors, params, fixed) | {"level": np.zeros(2)}

        def n_parameters(self, params):
            return 3

    options = {"init": {"a.level": [5, 6]}, "fixed": ["a.level"]}
    hmm = HMM(2, emissions={"a": Watched()}, **options).fit(sample("own", 600)[0])
    assert (calls[0], calls[-1]) == ((None, set()), ([5, 6], {"level"}))
    assert hmm.params_["a.level"].tolist() == [5, 6]
    assert hmm.n_parameters_ == 3 + 3 - 2


def test_validation_stops_a_fit_of_parts():
    X = sample("zero-mass", 600)[0]
    hmm = truth("zero-mass", startprob_prior=2).fit(X[:100], validation=(X[100:], None))
    assert_allclose(-hmm.score(X[100:]) / 500, min(h["validation_loss"] for h in hmm.history_))


def test_a_saved_model_from_parts_opens():
    hmm = fastcrf.load(Path(__file__).parents[1] / "released/v1-later/hmm-parts.fastcrf")
    X = {"id": [1, 1], "step": [0, 2.5], "kind": ["up", None], "rate": [1, 2], "z": [0.5, -1]}
    assert_allclose(hmm.score(X), -8.904271221539169, 1e-12)


@pytest.mark.slow
def test_the_pictures():
    plot, figure = pytest.importorskip("fastcrf.plot"), pytest.importorskip("matplotlib.figure")

    def axes():
        return figure.Figure().subplots()

    for name in "zero-mass", "regression", "von-mises", "poisson":
        hmm, X = truth(name), sample(name, 600)[0]
        *states, total = plot.densities(hmm, X, "a", ax=axes()).lines
        x, y = total.get_data()
        assert_allclose(y, states[0].get_ydata() + states[1].get_ydata())
        assert 0.8 < y.sum() * (x[1] - x[0]) < 1 + 1e-9
        dots = plot.residuals(hmm, X, ax=axes()).lines[-1].get_ydata()
        assert_allclose(dots, np.sort(hmm.residuals(X)["a"].dropna()))
        assert len(plot.states(hmm, X, ax=axes()).lines) == 1
    ax = plot.transition_curves(truth("logit"), sample("logit", 600)[0], ax=axes())
    z, leaving = ax.lines[0].get_data()
    assert_allclose(leaving, 1 / (1 + np.exp(2 - z)))
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["0 → 1", "1 → 0"]
    with pytest.raises(ValueError, match="with transition_covariates"):
        plot.transition_curves(hmm, X)


def test_residuals_leave_out_a_column_of_symbols():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"kind": rng.choice(["x", "y"], 200), "size": rng.normal(size=200)})
    hmm = HMM(1, emissions={"kind": e.Categorical(), "size": e.Gaussian()}).fit(X)
    standardised = (X[["size"]] - X["size"].mean()) / X["size"].std(ddof=0)
    pd.testing.assert_frame_equal(hmm.residuals(X), standardised, atol=1e-2)


def test_classes_that_cloudpickle_sends_by_value_stay_whole(tmp_path):
    cloudpickle = pytest.importorskip("cloudpickle")

    class SentWaits(e.Family):
        def log_density(self, X, params):
            return np.log(params["rate"]) - X * params["rate"]

        def estimate(self, X, posteriors, params, fixed):
            return {"rate": posteriors.sum(axis=0) / (X[:, 0] @ posteriors)}

    class ChargedWaits(SentWaits):
        def log_density(self, X, params):
            return super().log_density(X, params) - 1

    class SentHMM(HMM):
        def log_density(self, X, rate):
            return np.log(rate) - X * rate

        def estimate(self, X, posteriors):
            return {"rate": posteriors.sum(axis=0) / (X[:, 0] @ posteriors)}

    class ChargedHMM(SentHMM):
        def log_density(self, X, rate):
            return super().log_density(X, rate) - 1

    x = [1.0, 2.0, 4.0]
    for hmm in HMM(1, emissions=SentWaits()), HMM(1, emissions=ChargedWaits()), ChargedHMM(1):
        hmm.fit(x).save(tmp_path / "model")
        assert cloudpickle.loads(cloudpickle.dumps(hmm)).score(x) == hmm.score(x)
        assert fastcrf.load(tmp_path / "model").score(x) == hmm.score(x)


def test_a_saved_model_without_parts_is_refused(tmp_path):
    HMM(1, emissions=e.Poisson()).fit([1, 2, 3]).save(tmp_path / "good")
    with zipfile.ZipFile(tmp_path / "good") as good, zipfile.ZipFile(tmp_path / "bad", "w") as bad:
        document = json.loads(good.read("model.json"))
        document["emissions"]["parts"] = []
        for name in good.namelist():
            bad.writestr(name, json.dumps(document) if name == "model.json" else good.read(name))
    with pytest.raises(ValueError, match="no parts"):
        fastcrf.load(tmp_path / "bad")
