"""Subclasses written against hmmlearn, and the helpers that they import."""

import copy

import numpy as np
import pytest

from tests.compat.hmmlearn.cases import (
    COVARIANCES,
    KINDS,
    assert_same,
    class_of,
    course_of_fit,
    generate,
    ours,
    outcome,
    real,
    twin,
)

HOOKS = [
    *("_init", "_check", "_do_estep", "_estep_begin", "_do_mstep", "_compute_lower_bound"),
    *("_compute_log_likelihood", "_compute_likelihood", "_generate_sample_from_state"),
    *("_compute_subnorm_log_likelihood", "_compute_subnorm_likelihood"),
    *("_initialize_sufficient_statistics", "_accumulate_sufficient_statistics"),
    *("_accumulate_sufficient_statistics_log", "_accumulate_sufficient_statistics_scaling"),
    *("_fit_log", "_fit_scaling", "_compute_posteriors_log", "_compute_posteriors_scaling"),
    *("_score", "_score_log", "_score_scaling", "_decode_viterbi", "_decode_map", "score_samples"),
    *("_get_n_fit_scalars_per_param", "_compute_log_weighted_gaussian_densities"),
]
EACH_FAMILY = [kind for kind in KINDS if "-" not in kind or kind.endswith("tied")]


def calls_to(hook, model, X, lengths):
    """What an override of one hook is given and gets from `super`, and the model's results."""
    calls = []

    def spy(self, *arguments, **named):
        result = getattr(super(type(self), self), hook)(*arguments, **named)
        calls.append(copy.deepcopy(([*arguments, *named.values()], result)))
        return result

    model.__class__ = type("Spy", (type(model),), {hook: spy})
    model.fit(X, lengths)
    if type(model).__base__.__name__ == "GaussianHMM" and model.covariance_type == "spherical":
        model._covars_ = model._covars_[:, 0]  # or hmmlearn samples with another state's variance
    results = [model.score_samples(X, lengths), model.score(X, lengths), model.sample(2, 0)]
    results.append(model.decode(X, lengths))
    if hook != "_check":  # which hmmlearn repeats for each sequence
        results.append(model.decode(X, lengths, "map"))
    return calls, results, vars(model)


def check_hooks(kind, implementation):
    options, X, lengths = generate(kind, 0, plain=True)
    start = class_of(real, kind)(**options, implementation=implementation).fit(X, lengths)
    start.set_params(init_params="", n_iter=1, random_state=0)
    if kind == "MultinomialHMM":
        start.n_trials = X[0].sum()
    for hook in filter(lambda hook: hasattr(start, hook), HOOKS):
        expected, found = (
            calls_to(hook, twin(start, class_of(p, kind)), X[:40], [1, 9, 30]) for p in (real, ours)
        )
        assert_same(found, expected, hook)


@pytest.mark.parametrize("implementation", ["log", "scaling"])
@pytest.mark.parametrize("kind", ["GaussianHMM-full", "VariationalCategoricalHMM"])
def test_each_hook_gets_the_same_calls(kind, implementation):
    check_hooks(kind, implementation)


@pytest.mark.slow
@pytest.mark.parametrize("implementation", ["log", "scaling"])
@pytest.mark.parametrize("kind", KINDS)
def test_each_hook_of_every_model(kind, implementation):
    check_hooks(kind, implementation)


@pytest.mark.parametrize("kind", EACH_FAMILY)
def test_a_likelihood_patched_onto_one_model_is_used(kind):
    options, X, lengths = generate(kind, 0, plain=True)
    name = "_compute_subnorm_log_likelihood" if "Variational" in kind else "_compute_log_likelihood"
    results = []
    for package in real, ours:
        model = class_of(package, kind)(**options | {"n_iter": 2})
        own = getattr(model, name)
        setattr(model, name, lambda X, own=own: own(X) / 2)
        results.append((model.fit(X, lengths).score_samples(X), list(model.monitor_.history)))
    assert_same(*results)


def test_a_likelihood_patched_onto_a_built_in_class_is_used(monkeypatch):
    options, X, lengths = generate("PoissonHMM", 0, plain=True)
    model = ours.hmm.PoissonHMM(**options | {"implementation": "log"}).fit(X, lengths)
    flat = np.zeros((len(X), model.n_components))
    monkeypatch.setattr(type(model), "_compute_log_likelihood", lambda self, X: flat)
    assert model.score(X) == pytest.approx(0, abs=1e-9)


def exponential_hmm(package, **options):
    class ExponentialHMM(package.base.BaseHMM):
        def _get_n_fit_scalars_per_param(self):
            return {"s": 1, "t": 2, "r": 2}

        def _init(self, X, lengths=None):
            super()._init(X, lengths)
            self.rates_ = np.array([0.5, 3.0])

        def _compute_likelihood(self, X):
            return self.rates_ * np.exp(-X * self.rates_)

        def _initialize_sufficient_statistics(self):
            return super()._initialize_sufficient_statistics() | {"mass": 0, "sum": 0}

        def _accumulate_sufficient_statistics(self, stats, X, lattice, posteriors, *others):
            super()._accumulate_sufficient_statistics(stats, X, lattice, posteriors, *others)
            stats["mass"] += posteriors.sum(axis=0)
            stats["sum"] += X[:, 0] @ posteriors

        def _do_mstep(self, stats):
            super()._do_mstep(stats)
            self.rates_ = stats["mass"] / stats["sum"]

    return ExponentialHMM(2, params="str", random_state=1, **options)


@pytest.mark.parametrize("implementation", ["log", "scaling"])
def test_a_family_of_ones_own(implementation):
    X, lengths = np.random.default_rng(0).exponential(size=(90, 1)), [1, 59, 30]
    peer, model = (exponential_hmm(p, implementation=implementation) for p in (real, ours))
    assert_same(course_of_fit(model, X, lengths), course_of_fit(peer, X, lengths))
    assert_same(model.decode(X, lengths), peer.decode(X, lengths))
    assert_same(model.bic(X), peer.bic(X))


def test_a_base_class_says_what_it_lacks():
    model = ours.base.BaseHMM()
    model.startprob_, model.transmat_ = [1], [[1]]
    with pytest.raises(NotImplementedError, match="_compute_log_likelihood or _compute_likelihood"):
        model.score([[0]])
    with pytest.raises(NotImplementedError, match="_get_n_fit_scalars_per_param"):
        model.fit([[0]])


@pytest.mark.parametrize("scores", [np.zeros((3, 3)), np.zeros(3), np.zeros((0, 2))])
def test_scores_of_the_wrong_shape_never_reach_a_kernel(scores):
    model = ours.base.BaseHMM(2)
    model.startprob_, model.transmat_ = [0.5, 0.5], np.eye(2)
    model._compute_log_likelihood = lambda X: scores
    for call in model.score, model.predict:
        with pytest.raises(ValueError, match="shape"):
            call(np.zeros((3, 1)))
    for call in ours._hmmc.forward_log, ours._hmmc.backward_log, ours._hmmc.viterbi:
        with pytest.raises(ValueError, match="shape"):
            call(model.startprob_, model.transmat_, scores)


def same_call(module, name, *arguments):
    expected, found = (
        outcome(getattr(getattr(package, module), name), *copy.deepcopy(arguments))
        for package in (real, ours)
    )
    assert_same(found, expected, name)
    return expected


@pytest.mark.parametrize("spread", [1, 30, 3000])
@pytest.mark.parametrize(("n", "k"), [(1, 1), (1, 3), (2, 2), (40, 3), (40, 9)])
def test_lattices(n, k, spread):
    rng = np.random.default_rng(n + k)
    for table in rng.random((k, k)), np.triu(rng.random((k, k))):
        start, scores = rng.dirichlet(np.ones(k)), -spread * rng.random((n, k))
        scores[1:, 1:][rng.random((n - 1, k - 1)) < 0.1] = -np.inf
        _, alpha = same_call("_hmmc", "forward_log", start, table, scores)
        beta = same_call("_hmmc", "backward_log", start, table, scores)
        same_call("_hmmc", "compute_log_xi_sum", alpha, table, beta, scores)
        same_call("_hmmc", "viterbi", start.tolist(), table, np.asfortranarray(scores))
        frames = np.exp(scores)
        if (
            forward := same_call("_hmmc", "forward_scaling", start, table, frames)
        ) is not ValueError:
            beta = same_call("_hmmc", "backward_scaling", start, table, frames, forward[2])
            same_call("_hmmc", "compute_scaling_xi_sum", forward[1], table, beta, frames)


@pytest.mark.parametrize("kind", COVARIANCES)
def test_covariance_helpers(kind):
    rng = np.random.default_rng(0)
    X, means = rng.normal(size=(9, 3)), rng.normal(size=(2, 3))
    spread = "distribute_covar_matrix_to_match_covariance_type"
    covars = same_call("_utils", spread, np.cov(X.T), kind, 2)
    same_call("utils", "fill_covars", covars, kind, 2, 3)
    same_call("stats", "log_multivariate_normal_density", X, means, covars, kind)
    for candidate in covars, -covars, covars[..., :2], np.ones((3, 1, 2)):
        same_call("_utils", "_validate_covars", candidate, kind, 2)


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
@pytest.mark.parametrize("name", ["normalize", "log_normalize"])
def test_normalising(name, axis):
    for array in np.array([[1.0, 3], [0, 0], [2, 2]]), np.array([[1.0], [2]]):
        expected, found = array.copy(), array.copy()
        getattr(real.utils, name)(expected, axis)
        getattr(ours.utils, name)(found, axis)
        assert_same(found, expected)


def test_divergences_and_small_helpers():
    a, b = [[2.0, 0.3], [0.3, 1]], np.array([[1.0, -0.2], [-0.2, 3]])
    for name, *arguments in [
        ("kl_dirichlet", [1, 2.5, 3], [0.3, 1, 4]),
        ("kl_normal_distribution", 0.5, 2, -1, 3),
        ("kl_multivariate_normal_distribution", [0, 1], a, [2, -1], b),
        ("kl_gamma_distribution", 2, 3, 0.5, 1.5),
        ("kl_wishart_distribution", 5, a, 2.5, b),
        ("_E", 5, b),
        ("_logZ", 5, b),
    ]:
        assert same_call("_kl_divergence", name, *arguments) != 0
    same_call("_utils", "logdet", np.array([a, b]))
    for lengths in None, [1, 0, 1], [3]:
        same_call("_utils", "split_X_lengths", b, lengths)
    with pytest.warns(RuntimeWarning, match="negative"):
        assert np.isnan(ours._utils.logdet([[-1.0]]))
