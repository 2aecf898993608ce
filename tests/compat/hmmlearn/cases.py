"""Generated models and data, and the comparison of a stand-in with the real thing."""

import copy
import importlib
import types

import numpy as np
import pytest

pytest.importorskip("hmmlearn")
MODULES = ("hmm", "vhmm", "base", "stats", "utils", "_hmmc", "_utils", "_kl_divergence")
real, ours = (
    types.SimpleNamespace(**{name: importlib.import_module(f"{top}.{name}") for name in MODULES})
    for top in ("hmmlearn", "fastcrf.compat.hmmlearn")
)
COVARIANCES = ("spherical", "diag", "full", "tied")
GAUSSIANS = ("GaussianHMM", "GMMHMM", "VariationalGaussianHMM")
OTHERS = ("CategoricalHMM", "MultinomialHMM", "PoissonHMM", "VariationalCategoricalHMM")
KINDS = [*OTHERS, *(f"{name}-{covariance}" for name in GAUSSIANS for covariance in COVARIANCES)]


def class_of(package, kind):
    name = kind.partition("-")[0]
    return getattr(package.vhmm if name.startswith("Variational") else package.hmm, name)


def generate(kind, seed, plain=False):
    """Options, X and lengths. If `plain`, the priors and letters are the defaults."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    name, _, covariance = kind.partition("-")
    k, d = int(rng.choice([2, 3] if plain else [1, 2, 3, 5])), int(rng.integers(1 + plain, 4))
    lengths = rng.permutation([150 * k, 1, 2, *rng.integers(1, 40, 3)])
    states = np.repeat(rng.integers(k, size=lengths.sum()), 4)[: lengths.sum()]
    if covariance:
        X = (
            rng.normal(size=(len(states), d)) @ (np.eye(d) + 0.3)
            + 3 * rng.normal(size=(k, d))[states]
        )
    elif name == "PoissonHMM":
        X = rng.poisson(rng.uniform(1, 12, (k, d))[states])
    else:
        trials = (
            1 if "Categorical" in name else rng.integers(1, 9, len(states) if seed % 2 else None)
        )
        X = rng.multinomial(trials, rng.dirichlet(np.ones(d + 2), k)[states])
        X = X.argmax(axis=1)[:, None] if "Categorical" in name else X

    options = {"n_components": k, "random_state": seed, "n_iter": 4}
    options |= {"covariance_type": covariance} if covariance else {}
    options |= {"n_mix": 2 if plain else int(rng.integers(1, 4))} if name == "GMMHMM" else {}
    if plain:
        return options, X, lengths
    matrix = np.eye(d) + 0.1
    scale = {"spherical": np.ones(k), "diag": np.ones((k, d)), "full": np.array([matrix] * k)}
    has_matrices = covariance in ("full", "tied")
    choices = {
        "startprob_prior": 1 + rng.random(k),
        "transmat_prior": 1 + rng.random((k, k)),
        "implementation": "scaling",
        "algorithm": "map",
        "tol": 30.0,
        "random_state": np.random.RandomState(seed),
    } | {
        "CategoricalHMM": {"emissionprob_prior": 1.5, "n_features": 7},
        "VariationalCategoricalHMM": {"emissionprob_prior": 0.7, "n_features": 7},
        "MultinomialHMM": {},
        "PoissonHMM": {"lambdas_prior": 20 * rng.random((k, d)), "lambdas_weight": 9.0},
        "GaussianHMM": {
            "min_covar": 0.5,
            "means_prior": rng.normal(size=(k, d)),
            "means_weight": 2.0,
            "covars_prior": matrix if has_matrices else 0.7,
            "covars_weight": 5.0,
        },
        "GMMHMM": {
            "min_covar": 0.5,
            "weights_prior": 2.5,
            "means_prior": rng.normal(size=d),
            "means_weight": 2.0,
            "covars_prior": matrix if has_matrices else 0.7,
            "covars_weight": 3.0,
        },
        "VariationalGaussianHMM": {
            "means_prior": rng.normal(size=(k, d)),
            "beta_prior": 1 + rng.random(k),
            "dof_prior": d + (1.5 if covariance == "tied" else rng.random(k)),
            "scale_prior": scale.get(covariance, matrix),
        },
    }[name]
    options |= {option: value for option, value in choices.items() if rng.random() < 0.4}
    letters = class_of(real, kind)().params
    if rng.random() < 0.4:  # a variational model has no transmat_ unless it learns one
        kept = "t" if name.startswith("Variational") else ""
        options["params"] = "".join(x for x in letters if x in kept or rng.random() < 0.7)
    if rng.random() < 0.3:
        options["init_params"] = "".join(x for x in letters if x == "e" or rng.random() < 0.5)
    return options, X, None if rng.random() < 0.2 else lengths


def both(kind, options):
    return [class_of(package, kind)(**copy.deepcopy(options)) for package in (real, ours)]


def twin(model, kind):
    """A model of this class with the same attributes."""
    other = kind.__new__(kind)
    vars(other).update(copy.deepcopy(vars(model)))
    return other


def assert_same(found, expected, name="", tolerance=1e-8):
    """In values, shapes and kinds of number, through containers and monitors."""
    if isinstance(expected, np.random.RandomState):
        found, expected = found.get_state()[1:], expected.get_state()[1:]
    if type(expected).__name__ == "ConvergenceMonitor":
        found, expected = vars(found), vars(expected)
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), name
        for key in expected:
            assert_same(found[key], expected[key], f"{name} {key}", tolerance)
    elif isinstance(expected, tuple | list):
        for i, pair in enumerate(zip(found, expected, strict=True)):
            assert_same(*pair, f"{name} {i}", tolerance)
    elif expected is None or isinstance(expected, str | type):
        assert found == expected, name
    else:
        np.testing.assert_allclose(
            np.asarray(found), np.asarray(expected), tolerance, tolerance, err_msg=name, strict=True
        )


def tolerance_of(peer):
    """1e-8, unless the peer's own rounding is more: it keeps its lattices as unshifted logs.

    Some seeded variational starts have a log-likelihood of -1e9 or less.
    """
    first = abs(peer.monitor_.history[0])
    return 1e-8 if not first > 1e6 else 1e-14 * first


def outcome(call, *arguments):
    """Its result, or the type of its error."""
    try:
        return call(*arguments)
    except Exception as error:
        return type(error)


def course_of_fit(model, X, lengths):
    """All the model's attributes after each iteration."""
    course, monitor = [], model.monitor_

    def report(log_prob):
        type(monitor).report(monitor, log_prob)
        course.append(copy.deepcopy(vars(model) | {"monitor_": list(monitor.history)}))

    monitor.report = report
    model.fit(X, lengths)
    del monitor.report
    return course
