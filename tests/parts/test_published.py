"""Published fits, from default starts, and statsmodels as an oracle."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from fastcrf import HMM, PoissonHMM
from fastcrf import emissions as e


def path_of(name):
    return Path(os.environ["FASTCRF_DATA"], "series", name)


@pytest.mark.usefixtures("corpora")
def test_elk():
    elk = pd.read_csv(path_of("elk.csv"))
    parts = {"step": e.Gamma(zero_mass=True), "angle": e.VonMises()}
    hmm = HMM(2, emissions=parts, transition_covariates=["dist_water"], sequence_column="id")
    hmm.set_params(n_init=10, startprob_prior=1).fit(elk).sort_states("step.mean")
    assert hmm.score(elk) == pytest.approx(-1887.446, abs=1e-3)
    assert_allclose(hmm.params_["step.mean"], [0.352, 3.333], atol=2e-3)
    with pytest.warns(UserWarning, match="step.zero_mass are NaN"):
        errors = hmm.standard_errors(elk)
    assert np.isnan(errors.pop("step.zero_mass")).tolist() == [False, True]
    assert all(np.isfinite(error).all() for error in errors.values())


@pytest.mark.usefixtures("corpora")
@pytest.mark.parametrize("hmm", [PoissonHMM(3), HMM(3, emissions=e.Poisson())])
def test_earthquakes(hmm):
    counts = np.loadtxt(path_of("earthquakes.txt"))
    hmm.set_params(stationary=True, n_init=10).fit(counts)
    assert hmm.score(counts) == pytest.approx(-329.460, abs=1e-3)
    assert_allclose(hmm.startprob_ @ hmm.transmat_, hmm.startprob_)
    assert hmm.n_parameters_ == 9


@pytest.mark.filterwarnings("ignore:::statsmodels")
@pytest.mark.parametrize(
    ("lags", "covariates", "first", "expected"),
    [(0, [], 0, -508.636), (1, [], 0, -264.711), (1, ["ogap", "inf"], 3, -229.256)],
)
def test_fedfunds(lags, covariates, first, expected):
    data = pytest.importorskip("statsmodels.tsa.regime_switching.tests.test_markov_regression")
    X = pd.DataFrame({"rate": data.fedfunds, "ogap": data.ogap, "inf": data.inf})[first:]
    family = e.Gaussian(covariates=covariates, lags=lags, shared=["variance"])
    hmm = HMM(2, emissions={"rate": family}, stationary=True, n_init=10).fit(X)
    assert hmm.score(X) == pytest.approx(expected, abs=1e-3)

    def as_theirs(params):
        means = params["rate.coef" if lags else "rate.mean"]
        return np.r_[params["transmat"][:, 0], means.T.ravel(), params["rate.variance"][0]]

    exog = np.column_stack([X["rate"].shift(), X[covariates]])[1:] if lags else None
    peer = data.markov_regression.MarkovRegression(X["rate"].to_numpy()[lags:], 2, exog=exog)
    theirs = peer.smooth(as_theirs(hmm.params_), cov_type="approx")
    assert theirs.llf == pytest.approx(hmm.score(X), abs=1e-8)
    assert_allclose(as_theirs(hmm.standard_errors(X)), theirs.bse, 1e-3)


@pytest.mark.usefixtures("corpora")
@pytest.mark.parametrize(
    ("name", "expected", "n_parameters"),
    [
        ("cav", -3968.798 / 2, 7),
        ("cav_hidden", -3933.738 / 2, 9),
        pytest.param("psid", -6782.13, 34, marks=pytest.mark.slow),
        pytest.param("muskox", -4654.764, 15, marks=pytest.mark.slow),
        ("hamilton", -181.263, 9),
    ],
)
def test_panels_stays_and_business_cycles(name, expected, n_parameters):
    hmm, table = getattr(pytest.importorskip("bench.published"), name)()
    assert hmm.fit(table).score(table) == pytest.approx(expected, abs=0.005)
    assert hmm.n_parameters_ == n_parameters
