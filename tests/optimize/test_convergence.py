"""On ill-conditioned problems, `converged_` and `gap_` agree with an independent Newton solver."""

import warnings

import numpy as np
import pytest

from bench import hostile
from fastcrf import CRF, MEMM, ConvergenceWarning, MaxEnt
from fastcrf._core.partitions import Partitions
from fastcrf._core.progress import Progress
from fastcrf._core.threads import Team
from fastcrf._linear.layout import Form
from fastcrf._linear.training.cluster import ClusterObjective
from fastcrf._linear.training.examples import Partition
from fastcrf._linear.training.structure import Structure
from fastcrf._linear.training.training_set import build_training_set
from fastcrf._optimize.lbfgs import minimise
from tests.oracles import toy_corpus

K, LENGTH = 3, hostile.LENGTH
PENALTIES = [(0, 1), (0, 0), (0, 1e-3), (1, 0), (0.3, 0.1), (3, 1e-4)]
KINDS = ["factor", "factors", "some columns", "means", "scales", "spectrum", "everything"]


def columns(kind, rng, Z):
    """Mix well-conditioned columns into ill-conditioned ones."""
    n, d = Z.shape
    size = 10 ** rng.uniform(1, 5)
    if kind == "factor":
        return Z + size * rng.normal(size=(n, 1))
    if kind == "factors":
        return Z + rng.normal(size=(n, 3)) * 10 ** rng.uniform(1, 5, 3) @ rng.normal(size=(3, d))
    if kind == "some columns":
        return Z + size * rng.normal(size=(n, 1)) * (np.arange(d) < d // 2)
    if kind == "means":
        return Z + size * rng.normal(size=d)
    if kind == "scales":
        return Z * 10 ** rng.uniform(-4, 6, d)
    if kind == "spectrum":
        return Z * np.geomspace(1, size, d) @ np.linalg.qr(rng.normal(size=(d, d)))[0]
    return columns("means", rng, columns("factors", rng, Z)) * 10 ** rng.uniform(-2, 2, d)


def draw(rng, count=100, d=6):
    """Well-conditioned columns, and labels that tend to repeat."""
    changes = rng.random(count * LENGTH) < 0.6
    y = rng.integers(K, size=count * LENGTH + 1)[changes.cumsum()]
    return rng.normal(size=(K, d))[y] * 1.5 / d**0.5 + rng.normal(size=(len(y), d)), y


def minimum(model, X, y, c1, c2, **options):
    return hostile.minimum(hostile.Problem(model, X, y, "array", {"c1": c1, "c2": c2, **options}))


def fit(model, X, y, form="array", **options):
    """The fitted model, which must have warned unless it converged."""
    data = hostile.arguments(hostile.Problem(model, X, y, form, options))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fitted = model(all_states=True, **options).fit(*data)
    assert fitted.converged_ != any(issubclass(w.category, ConvergenceWarning) for w in caught)
    return fitted


def problem(seed):
    rng = np.random.default_rng(seed)
    Z, y = draw(rng)
    c1, c2 = PENALTIES[seed % len(PENALTIES)]
    model, form = rng.choice([CRF, MEMM, MaxEnt]), rng.choice(["array", "dicts", "sparse"])
    return model, columns(KINDS[seed % len(KINDS)], rng, Z), y, form, c1, c2


@pytest.mark.parametrize("seed", range(len(KINDS) * len(PENALTIES)))
def test_ill_conditioned_problems_converge_to_the_minimum(seed):
    model, X, y, form, c1, c2 = problem(seed)
    least = minimum(model, X, y, c1, c2)
    for algorithm in ["auto", "lbfgs"] if model is CRF else ["lbfgs"]:
        fitted = fit(model, X, y, form, algorithm=algorithm, c1=c1, c2=c2)
        assert fitted.converged_
        assert fitted.objective_ == pytest.approx(least, rel=2e-4)
        assert fitted.gap_ is None or fitted.objective_ - fitted.gap_ <= least * (1 + 1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_what_the_preconditioner_misses_is_not_called_converged(seed):
    rng = np.random.default_rng(seed)
    Z, y = draw(rng, count=100 if seed % 2 else 1000, d=4)
    X, (c1, c2) = columns("factor", rng, Z), PENALTIES[seed // 2 % len(PENALTIES)]
    if seed % 2:  # in the transitions
        least = minimum(CRF, X, y, c1, c2, edge_features=[0, 1])
        fitted = fit(CRF, X, y, c1=c1, c2=c2, edge_features=[0, 1], max_iter=150)
    else:  # too rare for the sample
        X *= rng.random((len(X), 1)) < 0.01
        least = minimum(MaxEnt, X, y, c1, c2)
        fitted = fit(MaxEnt, X, y, "sparse", c1=c1, c2=c2, max_iter=150)
    assert not fitted.converged_ or fitted.objective_ <= least * (1 + 2e-4)


def test_a_stall_far_from_the_minimum_warns(monkeypatch):
    monkeypatch.setattr(
        "fastcrf._optimize.quasi_newton.SUFFICIENT_DECREASE", 2
    )  # which no step meets
    with pytest.warns(ConvergenceWarning, match="stalled"):
        assert not MaxEnt().fit(*draw(np.random.default_rng(0))).converged_


@pytest.mark.parametrize("model", [CRF, MEMM, MaxEnt])
@pytest.mark.parametrize("c2", [0, 1e-6])
def test_the_l1_gap_bounds_the_distance_and_closes(model, c2):
    X, y = draw(np.random.default_rng(0))
    options = {"fit_intercept": False} if model is MaxEnt else {}
    least = minimum(model, X, y, 2, c2, **options)
    for max_iter in 1, 2, 4, 8, 16, 500:
        fitted = fit(model, X, y, c1=2, c2=c2, max_iter=max_iter, tol=1e-12, **options)
        assert fitted.objective_ - least <= fitted.gap_ + 1e-9 < fitted.objective_
    assert fitted.gap_ < 1e-5 * least


def test_many_columns_with_common_factors_reach_the_minimum():
    rng = np.random.default_rng(0)
    Z, y = draw(rng, count=400, d=1100)
    X = columns("factors", rng, Z)
    left, sizes, _ = np.linalg.svd(X, full_matrices=False)
    rotated = fit(MaxEnt, left * sizes, y, c2=30, tol=1e-7)  # L2 ignores a rotation
    assert fit(MaxEnt, X, y, c2=30).objective_ == pytest.approx(rotated.objective_, rel=2e-4)


def test_ordinary_data_needs_no_whitening(monkeypatch):
    monkeypatch.delattr("fastcrf._linear.training.objective.Whitening")
    CRF().fit(*toy_corpus())
    for d in 3, 50, 400:
        Z, y = draw(np.random.default_rng(0), d=d)
        fit(CRF, Z * np.geomspace(0.1, 10, d), y)


def test_partitions_are_sampled_together():
    rng = np.random.default_rng(0)
    Z, y = draw(rng)
    X, structure = columns("everything", rng, Z), Structure(Form.SEQUENCE, boundaries=True)
    sequences, labels = list(X.reshape(-1, LENGTH, 6)), y.reshape(-1, LENGTH).tolist()
    parts = [
        Partition.read(sequences[i::3], labels[i::3], None, structure, Team(1)) for i in (0, 1, 2)
    ]
    objective = ClusterObjective(
        build_training_set(Partitions(parts), structure, Team(1)), 0, 1, Team(1)
    )
    _, point = minimise(objective, None, Progress(100, 1e-4), rng)
    assert point.value == pytest.approx(minimum(CRF, X, y, 0, 1), rel=2e-4)
