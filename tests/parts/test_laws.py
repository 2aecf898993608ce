"""What holds for every family, and every kind of transitions."""

import io
import itertools
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

import fastcrf
from fastcrf import HMM
from tests.parts.models import (
    CASES,
    COEF,
    TABLE,
    columns_of,
    fitted,
    future_of,
    options_of,
    prefix_of,
    sample,
    truth,
)

pytestmark = [
    pytest.mark.parametrize("name", CASES),
    pytest.mark.filterwarnings("ignore:some standard errors of startprob are"),
    pytest.mark.filterwarnings("ignore:sequence . seems to begin"),
]
N = 600  # enough for repeated rows to be merged


def assert_same(a, b, **tolerance):
    assert a.params_.keys() == b.params_.keys()
    for key, value in a.params_.items():
        assert_allclose(value, b.params_[key], err_msg=key, **tolerance)


def briefly(name, **more):
    return truth(name, max_iter=3, tol=0, **more)


def scores_of(name, X):
    """(positions, states) by SciPy, with 0 where a value or a lag is missing."""
    case, columns = CASES[name], columns_of(name)
    lags = [X[columns[0]].shift(lag + 1) for lag in range(getattr(case.family, "lags", 0))]
    covariates = [X[key] for key in getattr(case.family, "covariates", ())]
    design = np.column_stack([np.ones(len(X)), *lags, *covariates])
    rows = X[columns].notna().all(axis=1).to_numpy() & ~np.isnan(design).any(axis=1)
    x, scores = (
        X[columns if len(columns) > 1 else columns[0]].to_numpy()[rows],
        np.zeros((len(X), 2)),
    )
    for state in range(2):
        own = {key: np.array(value)[state] for key, value in case.params.items()}
        scores[rows, state] = case.density(x, design[rows], **own)
    return scores


def chain_of(name, X):
    start = [2 / 3, 1 / 3] if CASES[name].chain == "stationary" else [0.4, 0.6]
    if CASES[name].chain != "logit":
        return np.log(start), np.log([TABLE] * len(X))
    return np.log(start), np.log([softmax(np.dot(COEF, [1, z]), axis=1) for z in X["z"]])


def test_inference_agrees_with_enumeration(name):
    hmm, X = truth(name), sample(name, N)[0][:8].copy()
    X.loc[4, columns_of(name)] = None
    scores, (start, tables), at = scores_of(name, X), chain_of(name, X), np.arange(8)
    paths = np.array(list(itertools.product(range(2), repeat=8)))
    totals = start[paths[:, 0]] + scores[at, paths].sum(axis=1)
    totals += tables[at[1:], paths[:, :-1], paths[:, 1:]].sum(axis=1)
    assert_allclose(hmm.score(X), logsumexp(totals), 1e-11)
    assert_allclose(hmm.score(X, paths[77]), totals[77], 1e-11)
    assert hmm.predict(X).tolist() == paths[totals.argmax()].tolist()
    assert_allclose(hmm.predict_proba(X)[1], softmax(totals) @ paths, atol=1e-11)
    assert_allclose(hmm.predict_nbest(X, 2)[1].score, np.sort(totals)[-2] - logsumexp(totals))


def test_a_long_table_scores_as_its_densities_do(name):
    X = sample(name, N)[0].copy()
    X.loc[::7, columns_of(name)] = None
    start, tables = chain_of(name, X)
    chain = fastcrf.Chain(scores_of(name, X), tables[1:], start)
    assert_allclose(truth(name).score(X), chain.log_partition(), 1e-11)
    assert_allclose(truth(name).predict_proba(X), chain.marginals(), atol=1e-9)


def test_a_fit_rises_to_a_maximum_near_the_truth(name):
    hmm, X, case = fitted(name, N), sample(name, N)[0], CASES[name]
    assert min(entry["gain"] for entry in hmm.history_) > -1e-8
    assert_allclose(hmm.score(X), hmm.history_[-1]["log_likelihood"], 1e-12)
    chain = {"plain": 3, "stationary": 2, "logit": 5}[case.chain]
    assert hmm.n_parameters_ == chain + (case.n_free or sum(map(np.size, case.params.values())))
    # Twice the gain over the truth is chi-squared, if this is the maximum.
    gain = 2 * (hmm.score(X) - truth(name).score(X))
    assert 0.001 < stats.chi2.cdf(gain, hmm.n_parameters_) < 0.999
    for key, value in hmm.params_.items():
        if not key.endswith(("startprob", "transmat", "weights", "probabilities")):
            for factor in 0.999, 1.001:
                moved = hmm.params_ | {key: value * factor}
                other = HMM.from_params(**{"transmat": None} | moved, **options_of(name))
                assert other.score(X) < hmm.score(X) + 1e-6, key


def test_the_default_start_finds_that_maximum(name):
    X = sample(name, N)[0]
    assert HMM(2, **options_of(name)).fit(X).score(X) > fitted(name, N).score(X) - 3


@pytest.mark.filterwarnings("ignore:the fit had not converged")
def test_a_weight_counts_as_repeats(name):
    X = sample(name, N)[0]
    a, b, c = X[:150], X[150:300], X[300:]
    weighted = briefly(name).fit([a, b, c], sample_weight=[2, 0, 1])
    assert_same(weighted, briefly(name).fit([a, a, c]), rtol=2e-2, atol=1e-3)
    ids = pd.concat([a.assign(id="p"), a.assign(id="q"), c.assign(id="a")])
    assert_same(briefly(name, sequence_column="id").fit(ids), briefly(name).fit([a, a, c]))


def test_labels_name_the_states(name):
    X, states = sample(name, N)
    y = np.array(["rest", "move"], object)[states]
    y[::2] = None
    hmm = HMM(**options_of(name)).fit(X, y)
    assert hmm.classes_ == ["move", "rest"]
    assert (hmm.predict(X) == np.array(["rest", "move"])[states]).mean() > 0.8


@pytest.mark.filterwarnings("ignore:the fit had not converged")
def test_what_is_fixed_stays(name):
    X, true = sample(name, N)[0], truth(name).params_
    for key in (prefix_of(name) + own for own in CASES[name].params):
        hmm = briefly(name, fixed=[key]).fit(X)
        assert_allclose(hmm.params_[key], true[key], 1e-15)
        assert hmm.score(X) > truth(name).score(X)
        assert min(entry["gain"] for entry in hmm.history_) > -1e-8


def test_a_stream_filters_and_forecasts(name):
    hmm, X = truth(name), sample(name, N)[0][:7]
    live, rows = hmm.stream(), []
    for i, row in enumerate(X.to_dict("records")):
        rows.append(live.update(row if i % 2 else X.iloc[i]))
        live = pickle.loads(pickle.dumps(live)) if i == 3 else live
    assert_allclose(rows, hmm.filter(X), atol=1e-12)
    assert_allclose(live.log_likelihood, hmm.score(X))
    future = future_of(name, 3)
    blank = pd.DataFrame({key: [None] * 3 for key in columns_of(name)})
    longer = pd.concat([X.astype(object), blank.join(future) if future is not None else blank])
    assert_allclose(hmm.forecast(X, 3, future=future), hmm.filter(longer)[7:])
    assert_allclose(live.forecast(3, future=future), hmm.filter(longer)[7:])


def test_saving_and_pickling_keep_everything(name):
    hmm, X, file = fitted(name, N), sample(name, N)[0], io.BytesIO()
    hmm.save(file)
    file.seek(0)
    for copy in fastcrf.load(file), pickle.loads(pickle.dumps(hmm)):
        assert_same(copy, hmm, rtol=0)
        assert (copy.score(X), copy.n_parameters_) == (hmm.score(X), hmm.n_parameters_)
        assert repr(copy.emissions) == repr(hmm.emissions)


@pytest.mark.filterwarnings("ignore:the fit had not converged")
def test_a_checkpoint_and_a_warm_start_go_on(name, tmp_path):
    X, path = sample(name, N)[0], tmp_path / "progress"
    whole = briefly(name).set_params(max_iter=6).fit(X)
    first = briefly(name).fit(X, checkpoint=path)
    assert_same(briefly(name).fit(X, checkpoint=path), whole, rtol=1e-9, atol=1e-12)
    assert_same(first.set_params(warm_start=True).fit(X), whole, rtol=1e-6, atol=1e-7)


def test_sorting_the_states_changes_no_likelihood(name):
    X, key = sample(name, N)[0], prefix_of(name) + next(iter(CASES[name].params))
    hmm = truth(name).sort_states("startprob" if CASES[name].chain == "stationary" else key)
    assert_allclose(hmm.score(X), truth(name).score(X), 1e-12)
    assert (np.diff(hmm.sort_states(key).params_[key].reshape(2, -1)[:, 0]) >= 0).all()


def test_residuals_of_the_true_model_are_standard_normal(name):
    X = sample(name, 3000)[0]
    if not CASES[name].is_ordered:
        with pytest.raises(ValueError, match="'a' has an unordered family"):
            truth(name).residuals(X)
        return
    residuals = truth(name).residuals(X)
    assert list(residuals) == columns_of(name)
    assert residuals["a"].isna().sum() == getattr(CASES[name].family, "lags", 0)
    for _, values in residuals.dropna().items():
        assert stats.kstest(values, "norm").pvalue > 0.002
        assert abs(values.autocorr()) < 0.06


def test_a_forecast_agrees_with_its_quantiles_and_the_residuals(name):
    hmm, count, case = truth(name), 300, CASES[name]
    future, lags = future_of(name, 1), getattr(case.family, "lags", 0)
    past = sample(name, N)[0][:5]
    forecast = hmm.forecast_observations(past, 1, future)
    if name == "categorical":
        assert_allclose(forecast.mean, hmm.forecast(past, 1) @ case.params["probabilities"])
        return
    if not case.is_ordered:
        assert_allclose(forecast.mean, 6 * hmm.forecast(past, 1) @ case.params["probabilities"])
        return
    levels = (np.arange(count) + 0.5) / count
    quantiles = forecast.quantile(levels[::10] + 4.5 / count)[:, 0]
    if name != "von-mises":
        spread = quantiles.std(axis=0)
        assert (abs(quantiles.mean(axis=0) - forecast.mean[0]) < 0.08 * spread + 0.02).all()
    assert lags or (np.diff(quantiles, axis=0) >= 0).all()
    # The residual of a quantile is that quantile of the normal, or for a count at least it.
    row = pd.DataFrame(forecast.quantile(0.7), columns=columns_of(name))
    residual = hmm.residuals(pd.concat([past, row if future is None else row.join(future)]))
    if (row != row.round()).all(axis=None):
        assert_allclose(residual.iloc[-1], stats.norm.ppf(0.7), atol=1e-6)


@pytest.mark.slow
@pytest.mark.unchecked
def test_intervals_cover_the_truth(name):
    covered, true = [], truth(name).params_
    for seed in range(12):
        X = sample(name, 1500, seed + 1)[0]
        fixed = ["startprob"] * (CASES[name].chain != "stationary")
        hmm = truth(name, fixed=fixed).fit(X)
        for key, error in hmm.standard_errors(X).items():
            miss = hmm.params_[key] - true[key]
            miss = np.angle(np.exp(1j * miss)) if name == "von-mises" else miss
            covered += list((abs(miss) < 1.96 * error)[error > 0])
    assert 0.85 < np.mean(covered) <= 1


def test_repeated_values_give_a_valid_model(name, recwarn):
    X = sample(name, N)[0][:40].copy()
    for key in columns_of(name):
        X[key] = X[key].iloc[0]
    hmm = HMM(2, **options_of(name), max_iter=50).fit(X)
    assert all(np.isfinite(value).all() for value in hmm.params_.values())
    assert np.isfinite(hmm.score(X))
    assert {warning.category.__name__ for warning in recwarn} == {"ConvergenceWarning"}
