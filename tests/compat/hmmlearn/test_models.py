"""The seven models against hmmlearn's own."""

import inspect
import logging
import pickle
import warnings

import numpy as np
import pytest

from tests.compat.hmmlearn.cases import (
    GAUSSIANS,
    KINDS,
    OTHERS,
    assert_same,
    both,
    class_of,
    course_of_fit,
    generate,
    ours,
    outcome,
    real,
    tolerance_of,
    twin,
)

# Letters such as "c" without "m" divide by 0, in both packages.
degenerate = pytest.mark.filterwarnings("ignore::RuntimeWarning")
METHODS = ("score", "score_samples", "predict", "predict_proba", "decode", "aic", "bic")


def assert_answer_alike(model, peer, X, lengths):
    for name in METHODS:
        if hasattr(peer, name):
            assert_same(*(outcome(getattr(m, name), X, lengths) for m in (model, peer)), name)


def share_densities(model, peer, X):
    """Repeated counts make paths tie, and then the last bit of the densities picks among them."""
    densities = (m._compute_log_likelihood(X) for m in (model, peer))
    # The peer's multinomial is SciPy's, whose last digit differs between versions.
    is_multinomial = type(peer).__name__ == "MultinomialHMM"
    assert_same(*densities, "densities", tolerance=1e-12 if is_multinomial else 1e-13)
    peer._compute_log_likelihood = model._compute_log_likelihood


def check_generated(kind, seed):
    options, X, lengths = generate(kind, seed)
    peer, model = both(kind, options)
    expected, found = (outcome(course_of_fit, m, X, lengths) for m in (peer, model))
    if isinstance(expected, type):
        assert found is expected is ValueError, seed
        return
    assert_same(found, expected, f"seed {seed}", tolerance_of(peer))
    assert_same(vars(model), vars(peer), tolerance=tolerance_of(peer))
    model = twin(peer, type(model))
    score = outcome(peer.score, X)
    if score != score:  # the path through NaN means nothing
        assert np.isnan(model.score(X))
        return
    if kind in ("PoissonHMM", "MultinomialHMM"):
        share_densities(model, peer, X)
    assert_answer_alike(model, peer, X, lengths)
    if kind.endswith("GaussianHMM-spherical") and peer._covars_.ndim == 2:
        peer._covars_ = peer._covars_[:, 0]  # or the peer samples with another state's variance
    for arguments in (7,), (3, 5, 0), (0, 1):
        assert_same(outcome(model.sample, *arguments), outcome(peer.sample, *arguments))


@degenerate
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", KINDS)
def test_seeded_fits_take_the_same_steps(kind, seed):
    check_generated(kind, seed)


@degenerate
@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_many_more_seeded_fits(kind):
    for seed in range(2, 14):
        check_generated(kind, seed)


@pytest.mark.parametrize("name", [*OTHERS, *GAUSSIANS, "BaseHMM", "VariationalBaseHMM"])
def test_signatures_and_members(name):
    peer, kind = (getattr(p.base, name, None) or class_of(p, name) for p in (real, ours))
    assert set(dir(peer)) <= set(dir(kind))
    for method in "__init__", "fit", "sample", *METHODS:
        if hasattr(peer, method):
            signatures = [inspect.signature(getattr(c, method)).parameters for c in (peer, kind)]
            expected, found = (
                [(p.name, p.kind, p.default) for p in s.values()] for s in signatures
            )
            assert found == expected
    assert repr(kind(3, n_iter=7)) == repr(peer(3, n_iter=7))


@pytest.mark.parametrize("kind", ["CategoricalHMM", "GMMHMM-diag", "VariationalGaussianHMM-full"])
@pytest.mark.parametrize("seed", [3, None])
def test_a_second_fit_goes_on_alike_and_leaves_the_global_generator_alike(kind, seed):
    options, X, lengths = generate(kind, 0, plain=True)
    results = []
    for model in both(kind, options | {"random_state": seed, "init_params": "", "n_iter": 1}):
        np.random.seed(1)  # noqa: NPY002
        model.fit(X, lengths).fit(X)
        results.append((model.score(X), np.random.rand()))  # noqa: NPY002
    assert_same(*results)


def by_hand(kind, start, table, options=None, **parameters):
    models = both(kind, {"n_components": len(start), "init_params": ""} | (options or {}))
    for model in models:
        for name, value in ({"startprob": start, "transmat": table} | parameters).items():
            setattr(model, f"{name}_", np.array(value))
    return models


def chain(k, rng, structure):
    """Tables of few distinct values, in each of the structures that the engine tells apart."""
    table = {
        "flat": np.ones((k, k)),
        "dense": rng.integers(1, 3, (k, k)),
        "band": np.eye(k) + np.eye(k, k=1),
        "sticky": 1 + np.eye(k),
    }[structure]
    return np.full(k, 1 / k), table / table.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("structure", ["flat", "dense", "band", "sticky"])
@pytest.mark.parametrize("k", [2, 4, 5, 70])
def test_ties_fall_the_same_way(k, structure):
    rng = np.random.default_rng(k)
    table = np.array([[0.5, 0.25, 0.25], [0.25, 0.25, 0.5]])[rng.integers(2, size=k)]
    peer, model = by_hand("CategoricalHMM", *chain(k, rng, structure), emissionprob=table)
    X, lengths = rng.integers(3, size=(700, 1)), [1, 2, 7, 90, 600]
    assert_same(model.decode(X, lengths), peer.decode(X, lengths))
    assert_same(model.decode(X[:2]), peer.decode(X[:2]))


def test_a_sequence_so_long_that_it_is_cut_and_shared_among_threads():
    rng = np.random.default_rng(0)
    table, options = rng.dirichlet(np.ones(4), 2), {"n_iter": 1, "implementation": "scaling"}
    peer, model = by_hand("CategoricalHMM", *chain(2, rng, "sticky"), options, emissionprob=table)
    X, lengths = rng.integers(4, size=(280_000, 1)), [270_000, 10_000]
    assert_same(model.fit(X, lengths).emissionprob_, peer.fit(X, lengths).emissionprob_)
    assert_same(model.score_samples(X, lengths), peer.score_samples(X, lengths))


HALVES, STICKY = [0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]]
SYMBOLS = {"emissionprob": [[0.5, 0.5, 0], [0.2, 0.8, 0]]}
NORMALS = {"means": [[0.0], [3.0]], "covars": [[1.0], [2.0]]}
MIXTURES = {
    "weights": [[1.0, 0], HALVES],
    "means": [[[0.0], [1]], [[2], [3]]],
    "covars": np.ones((2, 2, 1)),
}
RATES = {"lambdas": [[0.0], [3.0]]}
COLUMN = np.array([[0], [1], [1], [0], [1], [0]])
ODD_DATA = {
    "list": COLUMN.tolist(),
    "flat": COLUMN.ravel(),
    "empty": COLUMN[:0],
    "three axes": COLUMN[None],
    "strided": np.repeat(COLUMN, 2, axis=1)[::-1, :1],
    "bytes": COLUMN.astype(np.int8),
    "big-endian": COLUMN.astype(">i4"),
    "floats": COLUMN + 0.0,
    "fractions": COLUMN / 2,
    "negative": COLUMN - 2,
    "impossible": COLUMN * 2,
    "large": COLUMN * 100,
    "huge": COLUMN * 1e200,
    "nan": COLUMN * np.nan,
    "text": [["a"], ["b"]],
}


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("implementation", ["log", "scaling"])
@pytest.mark.parametrize(
    ("kind", "parameters"),
    [
        ("CategoricalHMM", SYMBOLS),
        ("GaussianHMM", NORMALS),
        ("PoissonHMM", RATES),
        ("GMMHMM", MIXTURES),
    ],
)
def test_odd_data_gives_the_same_result_or_error(kind, parameters, implementation):
    options = {"implementation": implementation, "n_iter": 1, "random_state": 0}
    options |= {"n_mix": 2} if kind == "GMMHMM" else {}
    for name, X in ODD_DATA.items():
        if (kind, name) == ("PoissonHMM", "huge"):
            continue  # all rounding error
        peer, model = by_hand(kind, HALVES, STICKY, options, **parameters)
        for method in "score", "score_samples", "decode":
            found, expected = (outcome(getattr(m, method), X) for m in (model, peer))
            assert_same(found, expected, f"{name} {method}")
        if kind != "GMMHMM":  # whose k-means in hmmlearn has errors of its own
            found, expected = (
                outcome(lambda m, X: m.fit(X).transmat_, m, X) for m in (model, peer)
            )
            assert_same(found, expected, f"{name} fit")


@pytest.mark.parametrize(
    ("kind", "options", "parameters"),
    [
        ("CategoricalHMM", {}, SYMBOLS | {"startprob": [0.5, 0.6]}),
        ("CategoricalHMM", {}, SYMBOLS | {"startprob": [np.nan, 1]}),
        ("CategoricalHMM", {}, SYMBOLS | {"startprob": [1.0]}),
        ("CategoricalHMM", {}, SYMBOLS | {"transmat": [[1, 0], [0, 0]]}),
        ("CategoricalHMM", {}, SYMBOLS | {"transmat": np.eye(3)}),
        ("CategoricalHMM", {}, {"emissionprob": [[0.5, 0.6], HALVES]}),
        ("CategoricalHMM", {}, {"emissionprob": HALVES}),
        ("CategoricalHMM", {"n_features": 2}, SYMBOLS),
        ("CategoricalHMM", {"implementation": "fast"}, SYMBOLS),
        ("CategoricalHMM", {"algorithm": "best"}, SYMBOLS),
        ("CategoricalHMM", {"params": "x"}, SYMBOLS),
        ("MultinomialHMM", {}, {"emissionprob": [[1.0], [1.0]]}),
        ("MultinomialHMM", {"n_trials": 1}, {"emissionprob": [[1.0], [1.0]]}),
        ("PoissonHMM", {}, {"lambdas": [1.0, 2.0]}),
        ("GaussianHMM", {}, NORMALS | {"covars": [[0.0], [1]]}),
        ("GaussianHMM", {}, NORMALS | {"covars": [1.0, 1]}),
        ("GaussianHMM", {}, NORMALS | {"covars": np.ones((3, 1))}),
        ("GaussianHMM", {}, NORMALS | {"means": [0.0, 1]}),
        ("GaussianHMM", {}, NORMALS | {"means": np.ones((3, 1)), "covars": np.ones((3, 1))}),
        ("GaussianHMM", {"covariance_type": "round"}, NORMALS),
        ("GaussianHMM", {"covariance_type": "round"}, {"means": [[0.0], [1]]}),
        ("GaussianHMM", {"covariance_type": "tied"}, NORMALS | {"covars": [[-1.0]]}),
        ("GaussianHMM", {"covariance_type": "tied"}, NORMALS | {"covars": np.eye(2)}),
        ("GaussianHMM", {"covariance_type": "full"}, NORMALS | {"covars": [[[1, 1], [0, 1]]] * 2}),
        ("GMMHMM", {"n_mix": 2}, MIXTURES | {"weights": np.ones((2, 2))}),
        ("GMMHMM", {"n_mix": 2}, MIXTURES | {"covars": -np.ones((2, 2, 1))}),
        ("GMMHMM", {"n_mix": 2, "covariance_type": "full"}, MIXTURES),
        ("GMMHMM", {"n_mix": 2, "covariance_type": "tied"}, MIXTURES | {"covars": [[[1]], [[-1]]]}),
        ("GMMHMM", {"n_mix": 2, "weights_prior": [1, 2, 3]}, MIXTURES),
        ("GMMHMM", {"n_mix": 3}, MIXTURES),
    ],
)
def test_bad_models_raise_the_same_errors(kind, options, parameters):
    def use(package, method):
        model = class_of(package, kind)(2, init_params="", n_iter=1, **options)
        for name, value in ({"startprob": HALVES, "transmat": STICKY} | parameters).items():
            setattr(model, f"{name}_", np.array(value))
        with warnings.catch_warnings(action="ignore"):
            getattr(model, method)(COLUMN)

    expected, found = (
        [outcome(use, package, method) for method in ("score", "predict", "fit")]
        for package in (real, ours)
    )
    assert any(expected)
    assert found == expected


@pytest.mark.parametrize("kind", [*OTHERS, *GAUSSIANS])
def test_an_unfitted_model_says_so(kind):
    peer, model = both(kind, {})
    assert outcome(model.predict, COLUMN) is outcome(peer.predict, COLUMN) is outcome(model.sample)


def test_lengths():
    peer, model = by_hand("CategoricalHMM", HALVES, STICKY, **SYMBOLS)
    for lengths in [2, 3], [3.0, 3.0], [[3], [3]], (1, 5), np.array([3, 3], np.uint8), 6:
        assert_same(outcome(model.score, COLUMN, lengths), outcome(peer.score, COLUMN, lengths))
    assert_same(model.decode(COLUMN, [0, 2, 0, 4, 0]), peer.decode(COLUMN, [2, 4]))
    with pytest.raises(ValueError, match=r"lengths\[0\] is 7"):
        model.score(COLUMN, [7, -1])


def test_rows_of_symbols_are_read_end_to_end():
    peer, model = by_hand("CategoricalHMM", HALVES, STICKY, {"n_iter": 2}, **SYMBOLS)
    X = COLUMN.reshape(3, 2)
    with pytest.warns(DeprecationWarning, match="one column"):
        found = model.decode(X, [1, 2]), model.fit(X, [1, 2]).emissionprob_
    assert_same(found, (peer.decode(X, [1, 2]), peer.fit(X, [1, 2]).emissionprob_))


def test_columns_are_never_broadcast():
    _, model = by_hand("GaussianHMM", HALVES, STICKY, **NORMALS)
    with pytest.raises(ValueError, match=r"X has 2 column\(s\), but the model has 1"):
        model.score(np.ones((4, 2)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_state_that_dies_gives_nan_as_in_hmmlearn_but_not_silently(caplog):
    peer, model = by_hand("GaussianHMM", [1.0, 0], np.eye(2), {"n_iter": 3}, **NORMALS)
    assert_same(course_of_fit(model, COLUMN, None), course_of_fit(peer, COLUMN, None))
    assert "The result is NaN" in caplog.text


def test_a_start_far_from_the_data_loses_no_digits():
    far = {"means": [[1e7]], "covars": [[1.0]]}
    peer, model = by_hand("GaussianHMM", [1.0], [[1.0]], {"n_iter": 1}, **far)
    X = np.random.default_rng(0).normal(size=(50, 1))
    assert_same(model.fit(X).covars_, peer.fit(X).covars_, tolerance=1e-12)


@pytest.mark.parametrize(
    "kind", ["GaussianHMM-full", "GaussianHMM-tied", "VariationalGaussianHMM-full"]
)
def test_many_columns(kind):
    X = np.random.default_rng(0).normal(size=(400, 64)) + np.repeat([0, 1], 200)[:, None]
    options = {"n_components": 2, "covariance_type": kind[-4:], "n_iter": 1, "random_state": 0}
    peer, model = both(kind, options)
    assert_same(course_of_fit(model, X, None), course_of_fit(peer, X, None))
    assert_answer_alike(model, peer, X[190:210], None)


@pytest.mark.filterwarnings("ignore:Number of distinct clusters")
def test_a_state_whose_variances_collapse_to_0_spreads_no_nan():
    X = np.vstack([np.random.default_rng(0).normal(size=(60, 2)), np.full((9, 2), 5.25)])
    model = ours.hmm.GMMHMM(2, 2, random_state=1).fit(X)
    assert model.covars_.min() == 0
    assert np.isfinite(model.score(X))


def test_a_singular_matrix_gets_the_same_jitter():
    parameters = {"means": [[0.0, 0], [1, 1]], "covars": [np.eye(2)] * 2}
    peer, model = by_hand("GaussianHMM", HALVES, STICKY, {"covariance_type": "full"}, **parameters)
    peer._covars_[0] = model._covars_[0] = [[1, 0], [0, 0]]
    assert_answer_alike(model, peer, np.hstack([COLUMN, 0 * COLUMN]), None)


@pytest.mark.parametrize("table", [STICKY, [[0, 1], [1, 0]], np.eye(2), [HALVES, [0, 1]]])
def test_stationary_distribution(table):
    peer, model = by_hand("CategoricalHMM", HALVES, table)
    assert_same(model.get_stationary_distribution(), peer.get_stationary_distribution())


def test_the_same_loggers_warn_and_the_same_lines_are_printed(caplog, capsys):
    results = []
    for model in by_hand("CategoricalHMM", HALVES, STICKY, {"verbose": True, "random_state": 0}):
        model.set_params(init_params="ste", transmat_prior=9).fit(COLUMN[:4])
        model.monitor_.report(-1e3)
        results.append(([r[:2] for r in caplog.record_tuples], capsys.readouterr().err))
        caplog.clear()
    assert results[0] == results[1]
    assert results[0][0].count(("hmmlearn.base", logging.WARNING)) >= 4


def test_monitor():
    peer, monitor = (package.base.ConvergenceMonitor(0.5, 4, False) for package in (real, ours))
    for value in -9.0, -5.0, -4.9, -1.0, 0.0:
        assert (repr(monitor), monitor.converged) == (repr(peer), peer.converged)
        peer.report(value)
        monitor.report(value)


def test_scikit_learn_clones_and_pickle_copies():
    from sklearn.base import clone

    options, X, lengths = generate("PoissonHMM", 0, plain=True)
    model = clone(ours.hmm.PoissonHMM(**options)).fit(X, lengths)
    assert_same(vars(pickle.loads(pickle.dumps(model))), vars(model))


def test_a_spherical_model_samples_each_state_with_its_own_spread():
    X = np.random.default_rng(0).normal(size=(600, 3))
    X[300:] = 100 + 5 * X[300:]
    model = ours.hmm.GaussianHMM(2, "spherical", random_state=0).fit(X)
    model.transmat_ = np.full((2, 2), 0.5)
    drawn, states = model.sample(600, random_state=0)
    spreads = [(drawn - model.means_[states])[states == s].std() for s in model.predict(X[[0, -1]])]
    assert spreads == pytest.approx([1, 5], rel=0.1)
