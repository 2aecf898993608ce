"""A preset and its twin from `emissions=` are one model."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastcrf import GMMHMM, HMM, CategoricalHMM, GaussianHMM, PoissonHMM, load
from fastcrf import emissions as e
from tests.hmm_oracles import draw, quiet_fit, random_model

PRIORS = {"means_prior": [1, -1], "means_weight": 3, "covars_weight": 5, "min_covar": 0.6}
TWINS = [
    ("symbols", CategoricalHMM, e.Categorical, {}),
    ("symbols", CategoricalHMM, e.Categorical, {"emissionprob_prior": 2, "symbols": range(6)}),
    ("counts", PoissonHMM, e.Poisson, {}),
    ("counts", PoissonHMM, e.Poisson, {"lambdas_prior": np.array([1, 9]), "lambdas_weight": 2}),
    ("diag", GaussianHMM, e.Gaussian, {}),
    ("diag", GaussianHMM, e.Gaussian, {"covars_prior": 2, **PRIORS}),
    ("spherical", GaussianHMM, e.Gaussian, {"covariance_type": "spherical", **PRIORS}),
    ("full", GaussianHMM, e.Gaussian, {"covariance_type": "full", "covars_prior": np.eye(2)}),
    ("tied", GaussianHMM, e.Gaussian, {"covariance_type": "tied", **PRIORS}),
    ("mixed-diag", GMMHMM, e.GaussianMixture, {"n_mix": 2, "weights_prior": 3, **PRIORS}),
]


@pytest.mark.parametrize(("kind", "preset", "family", "options"), TWINS)
def test_twins_reach_the_same_parameters_from_one_seed(kind, preset, family, options, tmp_path):
    X = draw(random_model(kind), [150, 80], missing=0.05)
    common = {"n_init": 2, "random_state": 5, "max_iter": 20}
    one = quiet_fit(preset(3, **options, **common), X)
    quiet_fit(HMM(3, emissions=family(**options), **common), X).save(tmp_path / "twin")
    twin = load(tmp_path / "twin")
    assert twin.emissions == family(**options) != family(**options, shared=list(twin.params_)[-1:])
    for ours, theirs in zip(one.params_.values(), twin.params_.values(), strict=True):
        assert_array_equal(ours.ravel(), theirs.ravel())
    assert (one.score(X), one.bic(X)) == (twin.score(X), twin.bic(X))
    assert_array_equal(one.stream().update(X[0][1]), twin.stream().update(X[0][1]))


@pytest.mark.parametrize("hmm", [PoissonHMM(2), HMM(2, emissions=e.Poisson())])
def test_twins_take_the_same_inputs(hmm):
    frame = pd.DataFrame(draw(random_model("counts"), [60])[0], columns=["u", "v"])
    expected = hmm.fit(frame.to_dict("list")).filter(frame).to_numpy()
    for X in frame.to_numpy(), frame[["v", "u"]].assign(note="x"), frame.to_numpy().tolist():
        assert_allclose(hmm.filter(X), expected)
    stream = hmm.stream()
    assert_allclose([stream.update(row) for row in frame.to_dict("records")], expected)


@pytest.mark.parametrize(
    ("kind", "family"),
    [
        ("counts", e.Poisson(shared=["rate"], lambdas_prior=4, lambdas_weight=1)),
        ("diag", e.Gaussian(shared=["mean"], **PRIORS)),
        ("diag", e.Gaussian(shared=["variance"], covars_prior=2, **PRIORS)),
        ("full", e.Gaussian(covariance_type="full", shared=["variance"], covars_prior=np.eye(2))),
        ("mixed-diag", e.GaussianMixture(2, shared=["weights", "variance"], weights_prior=3)),
    ],
)
def test_shared_parameters_with_priors_never_lose_posterior(kind, family):
    X = draw(random_model(kind), [200], missing=0.05)
    hmm = quiet_fit(HMM(3, emissions=family, algorithm="baum-welch", tol=0, max_iter=30), X)
    assert min(entry["gain"] for entry in hmm.history_) > -1e-9
    for name in family.shared:
        assert not np.ptp(hmm.params_[name], axis=0).any()


def test_a_regression_takes_a_floor_but_no_prior():
    x = np.random.default_rng(0).normal(size=100)
    hmm = HMM(1, emissions=e.Gaussian(lags=1, min_covar=9)).fit(x)
    assert hmm.params_["variance"] == 9
    for make in (
        lambda: e.Gaussian(lags=1, means_weight=1),
        lambda: e.Poisson(lags=1, lambdas_prior=1),
    ):
        with pytest.raises(ValueError, match="no priors"):
            make()


def test_compiled_and_numpy_families_multiply():
    rng, states = np.random.default_rng(0), np.arange(600) // 50 % 2
    X = {
        "size": rng.normal(2 * states),
        "mark": 1 * (rng.random(600) < 0.2 + 0.6 * states),
        "count": rng.poisson(2 + 4 * states),
        "kind": np.where(rng.random(600) < 0.2 + 0.6 * states, "a", "b"),
    }
    parts = dict(zip(X, [e.Gaussian(), e.Bernoulli(), e.Poisson(), e.Categorical()], strict=True))
    both = HMM(emissions=parts).fit(X, states).params_
    for key, family in parts.items():
        for name, value in HMM(emissions={key: family}).fit(X, states).params_.items():
            assert_allclose(both[name], value, 1e-9)
