"""Tables in every form, and the messages about those that are wrong."""

import pickle
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from fastcrf import HMM, CategoricalHMM, GaussianHMM, InfeasibleError, PoissonHMM
from fastcrf import emissions as e

RNG = np.random.default_rng(0)
STATES = np.repeat([0, 1, 0, 1, 1, 0], 20)
X = pd.DataFrame(
    {
        "id": np.repeat([7, 3], 60),
        "step": RNG.gamma(3, 1 + 5 * STATES),
        "count": RNG.poisson(1 + 6 * STATES),
        "z": RNG.normal(size=120),
    }
)
KINDS = np.where(RNG.random(120) < 0.2 + 0.6 * STATES, "up", "down")


def model(**more):
    parts = {"step": e.Gamma(), "count": e.Poisson(covariates=["z"])}
    return HMM(2, **{"emissions": parts, "sequence_column": "id"} | more)


@pytest.fixture(scope="module")
def hmm():
    return model(transition_covariates=["z"]).fit(X)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda X: X.to_dict("list"),
        lambda X: X.to_numpy(),
        lambda X: X.to_records(index=False),
        lambda X: X.convert_dtypes(),
        lambda X: X[X.columns[::-1]].assign(note="text"),
        lambda X: [part for _, part in X.groupby("id", sort=False)],
    ],
)
def test_every_form_of_table_scores_alike(hmm, convert):
    gappy = X.astype({"count": float})
    gappy.loc[5, "count"] = np.nan
    assert_allclose(hmm.score_sequences(convert(gappy)), hmm.score_sequences(gappy), 1e-13)


def test_columns_by_number(hmm):
    parts = {1: e.Gamma(), 2: e.Poisson(covariates=[3])}
    numbered = HMM(2, emissions=parts, sequence_column=0, transition_covariates=[3])
    assert_allclose(numbered.fit(X.to_numpy()).params_["1.mean"], hmm.params_["step.mean"])
    drawn, _ = numbered.sample(5, 0, future=np.arange(5.0))
    assert drawn[:, 3].tolist() == [0, 1, 2, 3, 4]
    assert np.isfinite(numbered.score(drawn))


def test_a_series_is_a_column_of_its_name():
    hmm = HMM(2, emissions={"step": e.Gamma()}).fit(X["step"])
    assert hmm.score(X["step"]) == hmm.fit(X).score(X)


def test_a_sample_of_named_columns_needs_pandas_and_a_record_array_is_a_table(hmm, monkeypatch):
    assert hmm.score(X.to_records(index=False)) == hmm.score(X)
    future = {name: column.to_numpy()[:4] for name, column in X.items()}
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match="install pandas"):
        hmm.sample(4, 0, future=future)


def test_a_missing_value_drops_only_its_own_part():
    both = model().fit(X)
    own = {name: value for name, value in both.params_.items() if not name.startswith("count")}
    alone = HMM.from_params(**own, emissions={"step": e.Gamma()}, sequence_column="id")
    assert_allclose(both.score(X.assign(count=np.nan)), alone.score(X))


def with_value(column, row, value):
    changed = X.astype({column: object})
    changed.loc[row, column] = value
    return changed


@pytest.mark.parametrize(
    ("options", "table", "message"),
    [
        ({}, with_value("step", 70, -1.0), "row 70, column 'step': -1.0 must be above 0"),
        ({}, with_value("step", 70, 0), "zero_mass=True"),
        ({}, with_value("step", 3, np.inf), "row 3, column 'step': inf must be at most"),
        ({}, with_value("step", 3, "NA"), "row 3, column 'step': 'NA' must be a real number"),
        ({}, with_value("count", 9, 0.5), "row 9, column 'count': 0.5 must be a whole number"),
        ({}, with_value("z", 61, None), "row 61, column 'z': a covariate must not be missing"),
        ({}, with_value("id", 4, None), "row 4, column 'id': an id must not be missing"),
        ({}, with_value("id", 90, 7), "row 90, column 'id': the id 7 comes back"),
        ({}, X.drop(columns="z"), r"no column 'z'; it has \['id', 'step', 'count'\]"),
        ({}, X.assign(z=2), "'count': column 'z' is the same in every row"),
        ({}, X.assign(step=np.nan), "column 'step' of X has no value"),
        ({}, X[:0], "no data"),
        (
            {"transition_covariates": ["z", "v", "w"]},
            X.assign(v=RNG.normal(size=120), w=3 - 2 * X["z"]),
            "column 'w' is collinear with column 'z'; drop",
        ),
        ({"transition_covariates": ["z"], "stationary": True}, X, "leave out stationary"),
        ({"transition_covariates": ["z"], "transmat_prior": 2}, X, "leave out transmat_prior"),
        ({"transition_covariates": ["step"]}, X, "'step' is a response"),
        ({"emissions": {"step": e.VonMises()}}, X, "column 'step'.*radians"),
        ({"emissions": {"count": e.Bernoulli()}}, X, "column 'count'.*0 or 1"),
        ({"emissions": {"count": e.Multinomial()}}, X, "a column for each outcome"),
        ({"emissions": {"count": e.Categorical(symbols=[0, 1])}}, X, "not in the alphabet"),
        ({"emissions": {"step": e.Gamma}}, X, "must be a family"),
        ({"emissions": {"step": e.Gaussian(lags=60)}}, X, "no value after its lags"),
        ({"init": {"mean": [1, 2]}}, X, "init names 'mean'; the parameters are .*'step.mean'"),
        ({"fixed": ["step.sd"]}, X, "init must give its value"),
        ({"stationary": True, "fixed": ["startprob"]}, X, "fixed names 'startprob'"),
    ],
)
def test_a_mistake_is_named(options, table, message):
    with pytest.raises(ValueError, match=message):
        model(**options).fit(table)


def test_mistakes_in_a_family_and_in_the_future(hmm):
    with pytest.raises(ValueError, match="shared names 'sd'"):
        e.Gaussian(shared=["sd"])
    with pytest.raises(ValueError, match="pass a table of them as future="):
        hmm.sample(3)
    with pytest.raises(ValueError, match="future has 2 rows, not 3 or 6"):
        hmm.forecast_observations(X, 3, {"z": [0, 1]})
    with pytest.raises(AttributeError, match="follows from transition_coef"):
        hmm.transmat_ = np.eye(2)
    with pytest.raises(TypeError, match="emissions"):
        GaussianHMM(emissions=e.Gaussian())


def test_the_table_is_that_at_the_means(hmm):
    logits = hmm.params_["transition_coef"] @ [1, X["z"].mean()]
    assert_allclose(hmm.transmat_, np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True))
    assert_allclose(hmm.stationary_distribution() @ hmm.transmat_, hmm.stationary_distribution())
    assert clone(hmm).fit(X).score(X) == hmm.score(X)


@pytest.mark.parametrize(
    ("preset", "family", "column"),
    [
        (GaussianHMM, e.Gaussian(), X["step"]),
        (PoissonHMM, e.Poisson(), X["count"]),
        (CategoricalHMM, e.Categorical(), KINDS),
    ],
)
def test_a_preset_takes_ids_and_covariates(preset, family, column):
    table = X[["id", "z"]].assign(value=column)
    options = {"sequence_column": "id", "transition_covariates": ["z"], "tol": 1e-9}
    named, y = preset(**options), [s if i % 3 else None for i, s in enumerate(STATES)]
    named.set_params(**{"emissionprob_prior": 1} if preset is CategoricalHMM else {}).fit(table, y)
    general = HMM(emissions=family, **options).fit(table, y)
    assert_allclose(named.score(table), general.score(table), atol=1e-4)
    future = {"z": [0.5, -1]}
    means = [hmm.forecast_observations(table, 2, future).mean for hmm in (named, general)]
    assert_allclose(*means, rtol=1e-3)
    drawn = named.sample(2, 0, future=future)[0]
    assert list(drawn) == ["id", "z", "value"]
    live = named.stream()
    assert_allclose([live.update(row) for row in drawn.to_dict("records")], named.filter(drawn))


def test_unseen_symbols():
    table = X.assign(kind=KINDS)
    hmm = model(emissions={"step": e.Gamma(), "kind": e.Categorical()}).fit(table)
    table.loc[8, "kind"] = "flat"
    without = hmm.score(table.replace("flat", None))
    assert_allclose(hmm.score(table), without + np.log(1e-10))
    assert hmm.set_params(unseen="missing").score(table) == without
    with pytest.raises(InfeasibleError):
        hmm.set_params(unseen="impossible").predict(table)
    with pytest.raises(ValueError, match="row 8, column 'kind'"):
        hmm.set_params(unseen="error").score(table)


@pytest.mark.parametrize(
    "row",
    [
        lambda j: X.iloc[j],
        lambda j: X.iloc[j].to_dict(),
        lambda j: X.iloc[j].tolist(),
        lambda j: X[j : j + 1],
        lambda j: pl.from_pandas(X[j : j + 1]),
    ],
)
def test_a_stream_refuses_a_row_of_another_id(hmm, row):
    live = hmm.stream()
    live.update(X.iloc[0].drop("id"))
    live.update(row(1))
    live.update(X.iloc[2].drop("id"))
    live = pickle.loads(pickle.dumps(live))
    with pytest.raises(ValueError, match=r"follows the id 7.* has 3"):
        live.update(row(60))
    assert_allclose(live.update(row(3)), hmm.filter(X).iloc[3])
