"""Clinical panels: stages in continuous time, which end in a death whose time is exact."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastcrf
from fastcrf import HMM
from fastcrf import emissions as e


def falling_marker(patients=150, visits=8):
    """A panel whose marker falls as the disease goes on, and is not measured at death."""
    options = {"sequence_column": "id", "time_column": "t", "exact_states": [2]}
    values = {"x.mean": [100, 50, 0], "x.variance": [200] * 3, "dead.probability": [0, 0, 1]}
    options["emissions"] = {"x": e.Gaussian(), "dead": e.Bernoulli()}
    rates = [[0, 0.15, 0.02], [0, 0, 0.2], [0, 0, 0]]
    known = HMM.from_params(startprob=[1, 0, 0], transition_rates=rates, **values, **options)
    times = {"t": np.tile(np.arange(float(visits)), patients)}
    X = known.sample(lengths=[visits] * patients, future=times, random_state=0)[0]
    X = X[X.groupby("id")["dead"].shift() != 1]
    init = {"startprob": [1, 0, 0], "transition_rates": np.where(rates, np.nan, 0)}
    return X.assign(x=X["x"].mask(X["dead"] == 1)), options | {"init": init}


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("has_labels", [False, True])
def test_the_stages_of_a_disease_are_found_whether_its_marker_rises_or_falls(sign, has_labels):
    (X, options), y = falling_marker(), None
    if has_labels:
        options["emissions"], y = {"x": e.Gaussian()}, [2 if dead else {0, 1} for dead in X["dead"]]
    else:
        options["init"]["dead.probability"] = [0, 0, 1]
    hmm = HMM(**options).fit(X.assign(x=sign * X["x"]), y)
    assert_allclose(sign * hmm.params_["x.mean"][:2], [100, 50], atol=3)


def test_marks_that_are_given_as_certain_stay_so():
    X, options = falling_marker()
    options["init"]["dead.probability"] = [0, 0, 1]
    hmm = HMM(**options, warm_start=True).fit(X).fit(X)
    hmm.save(file := io.BytesIO())
    file.seek(0)
    for model in hmm, fastcrf.load(file):
        assert model.params_["dead.probability"].tolist() == [0, 0, 1]
        assert model.n_parameters_ == 3 + 6


def test_a_state_without_responses_has_no_error_for_its_intercept():
    X, options = falling_marker()
    X["z"], y = X["id"] % 2, [2 if dead else {0, 1} for dead in X["dead"]]
    options["emissions"] = {"x": e.Gaussian(covariates=["z"], shared=["covariates"])}
    with pytest.warns(UserWarning, match="x.coef"):
        summary = HMM(**options).fit(X, y).summary(X, y)
    errors = {row.name: row.error for row in summary.rows}
    assert np.isnan(errors["x.coef[2, intercept]"])
    assert errors["x.coef[z]"] > 0
    assert errors["transition_rates[1, 0]"] == 0
    assert "transition_rates[1, 0]" not in repr(summary)


@pytest.mark.parametrize("unit", ["datetime64[ns]", "datetime64[s]", "timedelta64[s]"])
def test_times_that_are_dates_are_refused_by_name(unit):
    X = {"x": np.arange(9.0), "t": np.arange(9).astype(unit)}
    with pytest.raises(ValueError, match="column 't' of X holds dates or durations"):
        HMM(2, emissions=e.Gaussian(), time_column="t").fit(X)
