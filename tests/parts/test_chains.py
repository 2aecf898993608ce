"""What holds for every kind of chain and of regression."""

import functools
import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.special import logsumexp, softmax

import fastcrf
from fastcrf import HMM
from tests.parts.chains import MODELS, enumerated, future_of, sample, truth

pytestmark = pytest.mark.parametrize("name", MODELS)
SIZE = 30, 24  # sequences, and their length
SAVED = Path(__file__).parents[1] / "released" / "v1-chains"


@functools.cache
def fitted(name):
    return truth(name, tol=1e-8, startprob_prior=1).fit(sample(name, *SIZE)[0])


def responses(X):
    return [key for key in "ab" if key in X]


def short(name, n=7):
    X = sample(name, *SIZE)[0][:n].copy()
    X.loc[3, responses(X)] = np.nan
    return X


def test_inference_agrees_with_enumeration(name):
    hmm, X = truth(name), short(name)
    paths, totals = enumerated(name, X)
    assert_allclose(hmm.score(X), logsumexp(totals), 1e-11)
    assert hmm.predict(X).tolist() == paths[totals.argmax()].tolist()
    for state, column in hmm.predict_proba(X).items():
        assert_allclose(column, softmax(totals) @ (paths == state), atol=1e-11)
    second = np.argsort(totals)[-2]
    y = [None if j == 3 else state for j, state in enumerate(paths[second].tolist())]
    agrees = np.delete(paths == paths[second], 3, axis=1).all(axis=1)
    assert_allclose(hmm.score(X, y), logsumexp(totals[agrees]), 1e-11)
    so_far = [logsumexp(enumerated(name, X[:n])[1]) for n in (1, 2, 3, 4)]
    assert_allclose(hmm.score_positions(X).cumsum()[:4], so_far, atol=1e-11)
    if hmm.durations is None:
        assert_allclose(hmm.predict_nbest(X, 2)[0][1].score, totals[second] - logsumexp(totals))


def test_a_fit_rises_to_a_maximum_near_the_truth(name):
    hmm, X = fitted(name), sample(name, *SIZE)[0]
    assert min(entry["gain"] for entry in hmm.history_) > -1e-8
    assert_allclose(hmm.score(X), hmm.history_[-1]["log_likelihood"], 1e-12)
    assert hmm.n_parameters_ == MODELS[name][1]
    # Twice the gain over the truth is chi-squared, if this is the maximum.
    gain = 2 * (hmm.score(X) - truth(name).score(X))
    assert 0.001 < stats.chi2.cdf(gain, hmm.n_parameters_) < 0.999
    rng, moved = np.random.default_rng(0), pickle.loads(pickle.dumps(hmm))
    for key, value in hmm.params_.items():
        if key == "startprob":
            continue
        direction = rng.normal(size=value.shape) if key == "transmat" else 1
        for step in -1e-3, 1e-3:
            changed = value * np.exp(step * direction)
            if key == "transmat":
                changed /= changed.sum(axis=1, keepdims=True)
            moved.params_ = {key: changed}
            assert moved.score(X) < hmm.score(X) + 1e-7, key
        moved.params_ = {key: value}


@pytest.mark.slow
def test_the_default_start_finds_that_maximum(name):
    X, structure = sample(name, *SIZE)[0], {}
    if name == "forbidden":
        structure = {"transmat": np.where(truth(name).transmat_ > 0, np.nan, 0)}
    hmm = truth(name).set_params(init=structure, n_init=5).fit(X)
    assert hmm.score(X) > fitted(name).score(X) - 1


@pytest.mark.slow
def test_the_errors_measure_the_distance_from_the_truth(name):
    hmm, X = fitted(name), sample(name, *SIZE)[0]
    summary, (names, covariance) = hmm.summary(X), hmm.parameter_covariance(X)
    assert len(names) == hmm.n_parameters_
    errors = {row.name: row.error for row in summary.rows}
    assert_allclose(np.sqrt(covariance.diagonal()), [errors[key] for key in names])
    for key, error in hmm.standard_errors(X).items():
        assert np.isclose(hmm.params_[key], truth(name).params_[key], 0, 4.5 * error).all(), key
    for state, stay in summary.mean_stays.items():
        low, high = summary.mean_stay_intervals[state]
        assert low < stay < high or low == stay == high in (1, np.inf)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the fit had not converged")
def test_a_weight_counts_as_repeats(name):
    tables = [table for _, table in sample(name, *SIZE)[0].groupby("id")]
    weights = np.arange(len(tables)) % 3
    repeats = [table for table, weight in zip(tables, weights, strict=True) for _ in range(weight)]
    a, b = (truth(name, max_iter=4, tol=0) for _ in range(2))
    a.fit(tables, sample_weight=weights)
    for key, value in b.fit(repeats).params_.items():
        assert_allclose(a.params_[key], value, rtol=2e-2, atol=2e-3, err_msg=key)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the fit had not converged")
def test_sequences_may_be_taken_a_few_at_a_time(name, monkeypatch):
    X = sample(name, *SIZE)[0].drop(index=range(1, SIZE[1]))  # the first is one row long
    whole = truth(name, max_iter=2, tol=0).fit(X)
    path = whole.predict(X)
    monkeypatch.setattr("fastcrf._hmm.passes.lattice._BATCH", 500)
    pieces = truth(name, max_iter=2, tol=0).fit(X)
    assert_allclose(pieces.score(X), whole.history_[-1]["log_likelihood"], 1e-10)
    assert pieces.predict(X).equals(path)


def test_a_stream_filters_and_forecasts(name):
    hmm, X = truth(name), short(name)
    live, rows = hmm.stream(), []
    for i, row in enumerate(X.to_dict("records")):
        rows.append(live.update(row))
        live = pickle.loads(pickle.dumps(live)) if i == 3 else live
    assert_allclose(rows, hmm.filter(X), atol=1e-12)
    assert_allclose(live.log_likelihood, hmm.score(X))
    future = future_of(name, [3], after=X["t"].max() if "t" in X else 0)
    (forecast,) = hmm.forecast(X, 3, future=future)
    assert_allclose(live.forecast(3, future=future), forecast)
    blank = pd.DataFrame({key: [np.nan] * 3 for key in responses(X)} | {"id": 0})
    longer = pd.concat([X, blank if future is None else blank.join(future)])
    if name != "deaths":  # where a blank row says that the subject is alive
        assert_allclose(forecast, hmm.filter(longer)[7:])
    assert np.isfinite(hmm.forecast_observations(X, 3, future).mean).all()


def test_saving_and_sorting_change_no_likelihood(name):
    hmm, X, file = fitted(name), sample(name, *SIZE)[0], io.BytesIO()
    hmm.save(file)
    file.seek(0)
    copy = fastcrf.load(file)
    assert (copy.score(X), copy.n_parameters_) == (hmm.score(X), hmm.n_parameters_)
    copy.sort_states(list(copy.params_)[-1])
    assert_allclose(copy.score(X), hmm.score(X), 1e-12)
    assert copy.n_parameters_ == hmm.n_parameters_
    if name == "deaths":  # the option still names the old number of the exact state
        with pytest.raises(ValueError, match="warm_start goes on from exact_states"):
            copy.set_params(warm_start=True, exact_states=[]).fit(X)
        copy.set_params(exact_states=[int(copy.params_["a.mean"].argmax())])
    assert_allclose(copy.set_params(warm_start=True).fit(X).score(X), hmm.score(X), 1e-9)


def test_a_model_that_was_saved_earlier_scores_the_same(name):
    table, score = json.loads((SAVED / "answers.json").read_text())[name]
    assert_allclose(fastcrf.load(SAVED / f"{name}.fastcrf").score(table), score, 1e-10)


def test_residuals_of_the_true_model_are_standard_normal(name):
    X = sample(name, *SIZE)[0]
    if name in ("symbols", "deaths"):
        with pytest.raises(ValueError, match="no residuals"):
            truth(name).residuals(X)
        return
    for _, values in truth(name).residuals(X).dropna().items():
        assert stats.kstest(values, "norm").pvalue > 0.002


@pytest.mark.slow
def test_labels_name_the_states(name):
    X, states = sample(name, *SIZE)
    y = np.array(["p", "q", "r"], object)[states]
    y[::5] = None
    options = truth(name).get_params(deep=False) | {"init": None, "n_components": None}
    hmm = HMM(**options | {"exact_states": ["r"] * (name == "deaths"), "tol": 0.1}).fit(X, y)
    assert (hmm.predict(X) == np.array(["p", "q", "r"])[states]).mean() > 0.8
