"""`fit_each` gives what a loop of `fit` gives."""

import _thread
import copy
import pickle
import threading
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from fastcrf import (
    GMMHMM,
    HMM,
    CategoricalHMM,
    ConvergenceWarning,
    GaussianHMM,
    InfeasibleError,
    NotFittedError,
    PoissonHMM,
)
from fastcrf import emissions as e
from fastcrf._hmm.training.fitting import HMMTraining
from tests.hmm_oracles import Plain

RNG = np.random.default_rng(0)
COUNTS = [
    RNG.poisson(np.repeat([2, 9, 2], [m, 30, 20]) * (1 + m % 3)) + 1 for m in range(10, 100, 13)
]

ignore_warnings = pytest.mark.filterwarnings("ignore::fastcrf.ConvergenceWarning")


@ignore_warnings
@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize(
    "make",
    [
        lambda: GaussianHMM(2),
        lambda: PoissonHMM(2, n_init=3, stationary=True),
        lambda: CategoricalHMM(2, random_state=5),
        lambda: GMMHMM(2, n_mix=2),
        lambda: HMM(2, emissions=e.Gaussian(lags=1)),
        lambda: HMM(2, emissions=e.Gamma()),
        lambda: Plain(2),
        lambda: PoissonHMM(2, warm_start=True).fit(COUNTS[0]),
    ],
)
def test_each_model_is_that_of_a_fit(make, n_jobs):
    hmm = make().set_params(n_jobs=n_jobs)
    before = pickle.dumps(hmm)
    for x, found in zip(COUNTS, hmm.fit_each(COUNTS), strict=True):
        expected = pickle.loads(before).fit(x)
        assert type(found) is type(hmm)
        assert found.get_params() == expected.get_params()
        assert (found.n_iter_, found.converged_) == (expected.n_iter_, expected.converged_)
        for name, value in expected.params_.items():
            assert_array_equal(found.params_[name], value)
    assert pickle.dumps(hmm) == before


def test_a_generator_of_random_numbers_serves_the_series_in_turn():
    ours, theirs = (PoissonHMM(2, random_state=np.random.default_rng(1), n_jobs=2) for _ in "ab")
    for x, found in zip(COUNTS, ours.fit_each(COUNTS), strict=True):
        assert_array_equal(found.lambdas_, theirs.fit(x).lambdas_)


def test_the_forms_of_many_series():
    hmm = PoissonHMM(2)
    expected = [hmm.fit(x[:60]).lambdas_ for x in COUNTS[:2]]
    frame = pd.DataFrame({"id": np.repeat(["a", "b"], 60), "n": np.r_[COUNTS[0], COUNTS[1][:60]]})
    by_id = hmm.fit_each(dict(list(frame.groupby("id")[["n"]])))
    assert list(by_id) == ["a", "b"]
    stacked = np.array([x[:60, None] for x in COUNTS[:2]])
    for models in by_id.values(), hmm.fit_each(stacked), hmm.fit_each(iter(stacked)):
        assert_array_equal([model.lambdas_ for model in models], expected)
    assert hmm.fit_each([]) == []
    for X, message in [
        (stacked[..., 0], r"list\(X.T\)"),
        (frame, "groupby"),
        ("ab", "list or dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            hmm.fit_each(X)


def test_each_series_may_have_labels():
    X, y = [list("abab"), [list("xy"), list("yx")]], [list("PQPQ"), [[0, 1], [1, 0]]]
    first, second = CategoricalHMM().fit_each(X, y)
    assert (first.predict(["b", "a"]), second.predict(["x", "y"])) == (["Q", "P"], [0, 1])
    with pytest.raises(ValueError, match="an entry for each of the 2 series"):
        CategoricalHMM().fit_each(X, y[:1])


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_the_first_series_that_cannot_be_fitted_is_named(n_jobs):
    hmm = PoissonHMM(2, n_jobs=n_jobs)
    with pytest.raises(ValueError, match=r"^series 3: X, sequence 0, position 1, .* whole number"):
        hmm.fit_each([*COUNTS[:3], [1, 2.5], [], *COUNTS])
    with pytest.raises(ValueError, match=r"^series 'idle': there is no data"):
        hmm.fit_each({"busy": COUNTS[0], "idle": []})
    with pytest.raises(NotFittedError):
        hmm.predict(COUNTS[0])
    never = PoissonHMM.from_params(startprob=[1], transmat=[[1]], lambdas=[0], fixed=["lambdas"])
    with pytest.raises(InfeasibleError, match=r"^series 1: "):
        never.fit_each([[0, 0], [0, 1]])


def test_a_warning_comes_once_and_names_its_series():
    with pytest.warns(ConvergenceWarning) as caught:
        PoissonHMM(2, max_iter=1, algorithm="baum-welch").fit_each(COUNTS)
    (warning,) = caught
    assert str(warning.message).startswith("series 0, 1, 2, 3, 4 and 2 more: the fit had not")
    assert warning.filename == __file__


def awkward_cohort(d):
    """Series of one length: plain, with outliers, rounded, at exact levels, flat, or with a gap."""
    rng = np.random.default_rng(d)
    X = rng.normal(size=(30, 120, d)) + 3 * (np.arange(120) // 20 % 2)[:, None]
    X *= 10 ** rng.uniform(-3, 3, (30, 1, d))
    X[:4, 50] *= 8 ** np.arange(1, 5)[:, None]
    X[4:8] = np.round(X[4:8] / X[4:8].std(axis=1, keepdims=True) * 2)
    X[8:10, :40], X[10], X[11, 7] = 0, 1, np.nan
    return X


@pytest.mark.parametrize(
    ("hmm", "d"),
    [
        (GaussianHMM(2), 1),
        (GaussianHMM(3, n_init=3), 1),
        (GaussianHMM(4, covariance_type="full", stationary=True), 2),
        (GaussianHMM(2, covariance_type="tied", min_covar=1e-4, max_iter=5), 2),
        (GaussianHMM(2, covariance_type="spherical", means_weight=1, algorithm="baum-welch"), 3),
        (HMM(3, emissions=e.Gaussian(shared=["variance"]), init={"startprob": [1, 0, 0]}), 1),
        (
            GaussianHMM.from_params(
                startprob=[1, 0], transmat=[[0.9, 0.1], [0, 1]], means=[0, 1], covars=[1, 1]
            ),
            1,
        ),
        (PoissonHMM(2, n_init=2), 2),
    ],
)
def test_series_of_one_length_are_fitted_together_to_the_same_end(hmm, d, monkeypatch):
    X = awkward_cohort(d)
    if isinstance(hmm, PoissonHMM):
        X = np.round(abs(X) / np.nanmax(abs(X), axis=1, keepdims=True) * 20)
    expected, messages = [], set()
    for x in X:
        with warnings.catch_warnings(record=True, action="always") as caught:
            expected.append(copy.deepcopy(hmm).fit(x))
        messages |= {str(warning.message) for warning in caught}
    alone, solve = [], HMMTraining.solve
    monkeypatch.setattr(HMMTraining, "solve", lambda *a: alone.append(1) or solve(*a))
    with warnings.catch_warnings(record=True, action="always") as caught:
        models = hmm.fit_each(X)
    assert len(alone) < len(X)
    assert {str(warning.message).partition(": ")[2] for warning in caught} == messages
    for found, model in zip(models, expected, strict=True):
        assert [entry["gain"] for entry in found.history_] == [h["gain"] for h in model.history_]
        for name, value in model.params_.items():
            assert_array_equal(found.params_[name], value)


@ignore_warnings
@pytest.mark.parametrize("kind", [PoissonHMM, GaussianHMM])
def test_a_left_to_right_model_starts_from_each_series_own_data(kind):
    hmm = kind(init={"startprob": [1, 0, 0], "transmat": [[0.9, 0.1, 0], [0, 0.9, 0.1], [0, 0, 1]]})
    rng = np.random.default_rng(0)
    X = [rng.poisson(np.repeat(rng.uniform(1, 20, 3), 40)) for _ in range(12)]
    for x, found in zip(X, hmm.fit_each(X), strict=True):
        assert found.score(x) == hmm.fit(x).score(x)


@ignore_warnings
def test_without_a_seed_each_series_has_its_own_start():
    x = np.random.default_rng(0).normal(size=200)
    models = GaussianHMM(4, random_state=None, max_iter=2).fit_each([x] * 4)
    assert len({model.score(x) for model in models}) > 1


def test_the_groups_of_a_data_frame_keep_their_keys():
    columns = {"id": np.repeat(["b", "a"], [60, 73]), "n": np.concatenate(COUNTS[:2])}
    groups, hmm = pd.DataFrame(columns).groupby("id")["n"], PoissonHMM(2)
    for X in groups, groups.apply(np.array):
        assert_array_equal(hmm.fit_each(X)["a"].lambdas_, hmm.fit(COUNTS[1]).lambdas_)
    of_polars = pl.DataFrame(columns).group_by("id")
    assert HMM(2, emissions={"n": e.Poisson()}).fit_each(of_polars).keys() == {"a", "b"}


@pytest.mark.parametrize("shape", [(2, 20_000), (64, 1000)])
def test_ctrl_c_ends_the_fits_on_every_thread(shape):
    X = list(np.random.default_rng(0).normal(size=shape))
    (timer := threading.Timer(0.2, _thread.interrupt_main)).start()
    with pytest.raises(KeyboardInterrupt):
        GaussianHMM(4, tol=-np.inf, max_iter=10**9, n_jobs=2).fit_each(X)
    timer.join()


@pytest.mark.parametrize("X", [np.array(1.0), [np.array(1.0), np.array(2.0)]])
def test_arrays_of_no_dimensions_are_no_series(X):
    with pytest.raises(ValueError, match="X must"):
        GaussianHMM(2).fit_each(X)


@pytest.mark.parametrize("option", [{"n_init": 0}, {"init": {"mean": 1}}, {"transmat_prior": -1}])
def test_a_bad_option_is_blamed_on_no_series(option):
    with pytest.raises(ValueError, match=f"^{next(iter(option))}"):
        GaussianHMM(2, **option).fit_each(list(np.random.default_rng(0).normal(size=(3, 30))))
