"""GIS and IIS, on all three log-linear models."""

import itertools
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from fastcrf import CRF, MEMM, ConvergenceWarning, MaxEnt
from fastcrf._core import threads
from tests.oracles import toy_corpus

X, Y = toy_corpus(25, k=3, longest=5)
X = [[item | {"size": abs(item["size"])} for item in x] for x in X]
MODELS = [MaxEnt, MEMM, CRF]
BOTH = pytest.mark.parametrize("algorithm", ["gis", "iis"])


def fit(model, X=X, y=Y, **keywords):
    if isinstance(model, MaxEnt):
        X, y = itertools.chain(*X), itertools.chain(*y)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(X, y, **keywords)


def objectives(model):
    return np.array([entry["objective"] for entry in model.history_])


@BOTH
@pytest.mark.parametrize(
    ("model", "options"),
    [
        *((model, {}) for model in MODELS),
        (MaxEnt, {"all_states": True, "c2": 0.1}),
        (MEMM, {"edge_features": ["shape", "size"]}),
        (CRF, {"edge_features": ["shape", "size"], "all_transitions": False}),
    ],
)
def test_it_falls_to_the_optimum_of_lbfgs(model, options, algorithm, every_build):
    scaled = fit(model(algorithm=algorithm, tol=1e-8, max_iter=20_000, **options))
    assert scaled.converged_
    assert np.diff(objectives(scaled)).max() < 1e-11
    assert_allclose(
        scaled.objective_, fit(model(algorithm="lbfgs", tol=1e-10, **options)).objective_, 1e-6
    )


def features_of(model, x, labelling):
    """The counts of each (attribute, label) with a weight, and of each transition."""
    counts = {}
    for j, (item, label) in enumerate(zip(x, labelling, strict=True)):
        keys = {(name, label): value for name, value in item.items() if (name, label) in model}
        for key, value in (keys | ({(labelling[j - 1], label): 1} if j else {})).items():
            counts[key] = counts.get(key, 0) + value
    return counts


@BOTH
@pytest.mark.parametrize("c2", [0, 0.3])
@pytest.mark.parametrize("chained", [False, True])
def test_the_first_step_solves_its_equation(algorithm, c2, chained):
    rng, m = np.random.default_rng(0), [1, 2, 3] * 8 if chained else [1] * 12
    X = [
        [{name: rng.uniform(0.1, 2) for name in rng.choice(list("pqrstu"), 2)} for _ in range(n)]
        for n in m
    ]
    y = [rng.integers(2, size=n).tolist() for n in m]
    seen = {
        (name, b)
        for x, s in zip(X, y, strict=True)
        for i, b in zip(x, s, strict=True)
        for name in i
    }
    every = [[features_of(seen, x, s) for s in itertools.product([0, 1], repeat=len(x))] for x in X]
    totals = [[sum(counts.values()) for counts in options] for options in every]
    if algorithm == "gis":
        totals = [[max(map(max, totals))] * len(own) for own in totals]
    elif chained:
        totals = [[max(own)] * len(own) for own in totals]

    def excess(delta, key):
        expected = sum(
            counts.get(key, 0) * np.exp(delta * total) / len(options)
            for options, own in zip(every, totals, strict=True)
            for counts, total in zip(options, own, strict=True)
        )
        observed = sum(features_of(seen, x, s).get(key, 0) for x, s in zip(X, y, strict=True))
        return expected + 2 * c2 * delta - observed

    options = {"algorithm": algorithm, "c2": c2, "max_iter": 1}
    model = fit(
        CRF(boundaries=False, **options) if chained else MaxEnt(fit_intercept=False, **options),
        X,
        y,
    )
    ours = {(name, b): model.state_weights_[model.attributes_.index(name), b] for name, b in seen}
    if chained:
        ours |= dict(np.ndenumerate(model.transitions_))
    for key, weight in ours.items():
        assert_allclose(weight, brentq(excess, -20, 20, (key,)), atol=1e-9)


@pytest.mark.parametrize("model", MODELS)
def test_iis_takes_fewer_steps_where_totals_vary(model):
    varied = [
        [item | {"rare": 15 * (i + j == 0)} for j, item in enumerate(x)] for i, x in enumerate(X)
    ]
    gis, iis = (fit(model(algorithm=name, max_iter=20_000), varied) for name in ("gis", "iis"))
    assert iis.n_iter_ < 0.7 * gis.n_iter_


@pytest.mark.parametrize("model", MODELS)
def test_rounded_totals_and_threads_lead_to_the_same_place(model, monkeypatch):
    exact = fit(model(algorithm="iis", tol=1e-7, max_iter=9000))
    monkeypatch.setattr("fastcrf._linear.solvers.iterative_scaling.LEVEL_ROOM", 0)
    monkeypatch.setattr(threads, "WORTH_A_THREAD", 100)
    monkeypatch.setattr("fastcrf._linear.training.objective.WORTH_A_THREAD", 100)
    rounded = fit(model(algorithm="iis", tol=1e-7, max_iter=9000, n_jobs=3))
    assert np.diff(objectives(rounded)).max() < 1e-11
    assert_allclose(rounded.objective_, exact.objective_, 1e-6)


@pytest.mark.parametrize("algorithm", ["lbfgs", "gis", "iis"])
@pytest.mark.parametrize("model", MODELS)
def test_without_a_penalty_expected_counts_are_the_observed(model, algorithm):
    rng = np.random.default_rng(0)
    rows, labels = rng.random((60, 2, 3)), rng.integers(2, size=(60, 2))
    data = (rows.reshape(-1, 3), labels.ravel()) if model is MaxEnt else (rows, labels)
    fitted = model(algorithm=algorithm, c2=0, tol=1e-12, max_iter=50_000).fit(*data)
    expected = np.vstack(fitted.predict_proba(data[0]))
    if model is MEMM:  # each step is taken from the gold label before it
        steps = fitted.chain(rows).pairwise_marginals()[np.arange(60), labels[:, 0]]
        expected[1::2] = steps / steps.sum(axis=1, keepdims=True)
    assert_allclose(rows.reshape(-1, 3).T @ (expected - np.eye(2)[labels.ravel()]), 0, atol=1e-3)


@BOTH
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("c2", [0, 1e-9, 1])
@pytest.mark.parametrize("size", [1e-20, 1e-3, 1e20])
def test_extreme_values_give_falling_finite_objectives(model, algorithm, c2, size):
    data = [[{"a": size}, {"b": 1, "a": size}], [{"b": 1}, {"c": 1}]]
    options = {} if model is MaxEnt else {"all_transitions": False, "boundaries": False}
    fitted = fit(model(algorithm=algorithm, c2=c2, max_iter=60, **options), data, [[0, 1], [1, 0]])
    assert np.isfinite(objectives(fitted)).all()
    assert np.diff(objectives(fitted)).max(initial=0) < 1e-11


@BOTH
@pytest.mark.parametrize("model", MODELS)
def test_what_scaling_cannot_do_is_named(model, algorithm):
    place = "sample 2" if model is MaxEnt else "sequence 1, position 1"
    for negative in {"size": -1}, {"size": np.array([0, -1.0])}:
        with pytest.raises(ValueError, match=f"{place}: attribute 'size.*negative.*lbfgs"):
            fit(model(algorithm=algorithm), [[{}], [{}, negative]], [[0], [0, 1]])
    with pytest.raises(ValueError, match=r"c1.*lbfgs"):
        fit(model(algorithm=algorithm, c1=0.1))
    with pytest.raises(ValueError, match=r"never observed.*lbfgs"):
        fit(model(algorithm=algorithm, c2=0, all_states=True))


@BOTH
def test_the_gap_is_the_squared_gradient_over_four_times_c2(algorithm):
    # Two samples, whose one attribute has the weight w for its own label.
    model = MaxEnt(algorithm=algorithm, c2=0.1, max_iter=1, fit_intercept=False)
    with pytest.warns(ConvergenceWarning):
        model.fit([["a"], ["b"]], [0, 1])
    w = model.top_features(0)[0][1]
    slope = 2 * 0.1 * w - 1 / (1 + np.exp(w))
    assert model.gap_ == pytest.approx(2 * slope**2 / (4 * 0.1))
