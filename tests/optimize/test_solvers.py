"""Every route reaches the optimum, says honestly how near it is, and repeats."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bench.synthetic import dense_sequences
from fastcrf import CRF, ConvergenceWarning
from tests.oracles import all_weights, objective_of, toy_corpus

ALGORITHMS = ["auto", "lbfgs", "sdca", "sgd", "perceptron"]
X, Y = toy_corpus(400)
LARGE = toy_corpus(3000, k=12)  # enough work for threads


@pytest.fixture(autouse=True)
def _threads_on_small_data(monkeypatch):
    monkeypatch.setattr("fastcrf._linear.solvers.online.executors.WORTH_A_COPY", 1)


def routes(crf):
    return list(dict.fromkeys(step["algorithm"] for step in crf.history_))


@pytest.mark.usefixtures("every_build")
@pytest.mark.parametrize("algorithm", ["lbfgs", "sdca"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"c1": 0.5, "c2": 0.2},
        {"all_states": True, "all_transitions": False},
        {"edge_features": ["shape", "size"], "c1": 0.1},
    ],
)
def test_exact_solvers_reach_a_proven_optimum(algorithm, options):
    weights = np.random.default_rng(0).uniform(0.2, 3, len(X))
    tight = CRF(algorithm=algorithm, tol=1e-12, **options).fit(X, Y, sample_weight=weights)
    assert tight.gap_ < 1e-7 * tight.objective_
    assert_allclose(tight.objective_, objective_of(tight, X, Y, weights), rtol=1e-12)
    usual = CRF(algorithm=algorithm, **options).fit(X, Y, sample_weight=weights)
    assert usual.converged_
    assert 0 < usual.objective_ - tight.objective_ <= min(usual.gap_, 1e-4 * tight.objective_)


def rescaled(X, factors):
    return [x * factors for x in X]


DENSE = dense_sequences(150, 12, 8, 3)
HARD = {
    "no L2": (X, Y, {"c2": 0, "c1": 0.3}),
    "no penalty": (*DENSE, {"c2": 0}),
    "weak L2": (X, Y, {"c2": 0.001}),
    "strong L2": (X, Y, {"c2": 1e6}),
    "dense": (*DENSE, {}),
    "badly scaled": (rescaled(DENSE[0], np.logspace(-8, 12, 8)), DENSE[1], {}),
    "few long sequences": (*dense_sequences(2, 3000, 4, 3), {}),
    "labels that seldom change": (*dense_sequences(60, 150, 3, 3, 0.98, 0.5), {}),
    "tiny": (X[:2], Y[:2], {}),
    "many labels": (*toy_corpus(300, k=130), {}),
}


@pytest.mark.parametrize("name", HARD)
def test_auto_is_right_on_hard_problems(name):
    X, y, options = HARD[name]
    least = CRF(algorithm="lbfgs", tol=1e-9, **options).fit(X, y)
    crf = CRF(**options).fit(X, y)
    assert crf.objective_ <= least.objective_ * (1 + 2e-4)  # tol bounds an estimate
    assert (crf.gap_ is None) == (crf.c1 == crf.c2 == 0)
    assert crf.n_iter_ <= 20 + 1.5 * CRF(algorithm="lbfgs", **options).fit(X, y).n_iter_


def test_the_scale_of_a_feature_changes_nothing_without_a_penalty():
    X, y = DENSE
    plain, scaled = (CRF(c2=0).fit(rescaled(X, f), y) for f in (1, np.logspace(-9, 9, 8)))
    assert_allclose(scaled.objective_, plain.objective_, rtol=1e-4)


def test_auto_takes_dual_passes_where_they_pay():
    crf = CRF().fit(*LARGE)
    assert routes(crf) == ["sdca"]
    assert 2 * crf.n_iter_ < CRF(algorithm="lbfgs").fit(*LARGE).n_iter_
    assert routes(CRF(c2=0.0001).fit(X, Y)) == ["lbfgs"]  # few weights
    assert routes(CRF(c2=0).fit(*DENSE)) == ["lbfgs"]


@pytest.mark.parametrize("algorithm", ["auto", "sdca"])
def test_steps_that_are_too_long_are_handed_over(algorithm, monkeypatch):
    least = CRF(c2=0.1, tol=1e-9).fit(X, Y).objective_
    monkeypatch.setattr("fastcrf._linear.solvers.online.dual_ascent.MOMENTUM", 30)
    crf = CRF(algorithm=algorithm, c2=0.1).fit(X, Y)
    assert routes(crf) == ["sdca", "lbfgs"]
    assert crf.objective_ < least * (1 + 2e-4)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("n_jobs", [1, 3])
def test_one_seed_and_thread_count_give_the_same_bits(algorithm, n_jobs):
    first, second = (CRF(algorithm=algorithm, n_jobs=n_jobs).fit(*LARGE) for _ in range(2))
    assert_array_equal(all_weights(first), all_weights(second))


@pytest.mark.parametrize("algorithm", ["sdca", "lbfgs"])
def test_other_seeds_and_thread_counts_reach_the_same_optimum(algorithm):
    fits = [
        CRF(algorithm=algorithm, c1=0.1, n_jobs=n, random_state=n).fit(*LARGE) for n in (1, 2, 5)
    ]
    assert_allclose([fit.objective_ for fit in fits], fits[0].objective_, rtol=1e-4)
    assert not np.array_equal(all_weights(fits[0]), all_weights(fits[1]))


@pytest.mark.usefixtures("every_build")
@pytest.mark.parametrize("algorithm", ["sgd", "perceptron"])
@pytest.mark.parametrize("options", [{}, {"edge_features": ["shape"]}])
@pytest.mark.slow
def test_rough_solvers_give_a_useful_model(algorithm, options):
    held_out = toy_corpus(300, seed=1)
    exact, rough = CRF(**options).fit(X, Y), CRF(algorithm=algorithm, **options).fit(X, Y)
    assert rough.n_iter_ == 10
    assert rough.score(*held_out) > exact.score(*held_out) - 0.04
    assert_allclose(rough.objective_, objective_of(rough, X, Y), rtol=1e-12)
    assert rough.objective_ - rough.gap_ <= exact.objective_ <= rough.objective_
    assert algorithm == "perceptron" or rough.objective_ < 1.03 * exact.objective_


def test_a_learner_decodes_with_its_latest_table_when_that_is_large_enough_to_pack():
    y = [[(first + j) % 270 for j in range(8)] for first in range(270)]
    X = [[[f"first={labels[0]}"], *[[]] * 7] for labels in y]  # only transitions tell the rest
    crf = CRF(algorithm="pa", max_iter=50, random_state=0).fit(X, y)
    assert crf.converged_
    assert crf.predict(X) == y


def test_the_perceptron_stops_when_it_makes_no_mistake():
    crf = CRF(algorithm="perceptron", max_iter=50).fit(X := [[[a] for a in y] for y in Y], Y)
    assert crf.converged_
    assert crf.predict(X) == Y


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_degenerate_problems(algorithm):
    one_label = CRF(algorithm=algorithm).fit([[["a"], ["b"]]], [["x", "x"]])
    assert one_label.predict([[["c"]]]) == [["x"]]
    assert one_label.objective_ == 0
    no_attributes = CRF(algorithm=algorithm).fit([[[], {}], []] * 9, [["x", "y"], []] * 9)
    assert no_attributes.predict([[[], []]]) == [["x", "y"]]
    if algorithm != "perceptron":
        assert not all_weights(CRF(algorithm=algorithm, c1=1e6).fit(X, Y)).any()


@pytest.mark.parametrize("algorithm", ["auto", "sgd", "perceptron"])
@pytest.mark.parametrize(
    ("value", "weight"), [(1e20, 1), (1e-300, 1), (1, 1e12), (1, 1e-200), (1e20, 1e12)]
)
@pytest.mark.filterwarnings("ignore::fastcrf.ConvergenceWarning")
def test_extreme_numbers_give_finite_models(algorithm, value, weight):
    X = [np.clip(x, -1, 1) * value for x in DENSE[0]]
    crf = CRF(algorithm=algorithm, max_iter=30).fit(X, DENSE[1], sample_weight=np.full(150, weight))
    assert np.isfinite([*all_weights(crf), crf.objective_, crf.gap_]).all()
    assert np.isfinite(crf.predict_proba(X[:1])).all()


def test_separable_data_without_a_penalty_ends():
    crf = CRF(c2=0).fit([[["a"], ["b"]]] * 3, [["x", "y"]] * 3)
    assert crf.converged_
    assert crf.objective_ < 1e-3


def test_sample_weights_act_as_repeats():
    counts = np.random.default_rng(0).integers(0, 4, 60)
    chosen = np.repeat(np.arange(60), counts)
    weighted = CRF(tol=1e-12).fit(X[:60], Y[:60], sample_weight=counts)
    repeated = CRF(tol=1e-12).fit([X[i] for i in chosen], [Y[i] for i in chosen])
    assert weighted.attributes_ == repeated.attributes_
    assert_allclose(all_weights(weighted), all_weights(repeated), atol=1e-4)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_running_out_of_iterations_warns(algorithm):
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        crf = CRF(algorithm=algorithm, max_iter=2).fit(X, Y)
    assert (crf.n_iter_, crf.converged_) == (2, False)


@pytest.mark.parametrize("algorithm", ["auto", "lbfgs", "sdca"])
@pytest.mark.filterwarnings("ignore::fastcrf.ConvergenceWarning")
def test_a_warm_start_matches_weights_by_name(algorithm):
    crf = CRF(edge_features=["shape"], c1=0.1, tol=1e-10).fit(X, Y)
    least = crf.objective_
    crf.set_params(algorithm=algorithm, warm_start=True, max_iter=1).fit(X[::-1], Y[::-1])
    assert_allclose(crf.objective_, least, rtol=1e-6)
    assert crf.set_params(warm_start=False).fit(X, Y).objective_ > 1.01 * least


@pytest.mark.parametrize("algorithm", ["auto", "sdca"])
def test_a_warm_start_may_change_labels_attributes_and_options(algorithm):
    other, options = toy_corpus(200, k=3, seed=2), {"boundaries": False, "edge_features": ["size"]}
    crf = CRF(algorithm=algorithm, warm_start=True, edge_features=["shape"]).fit(X, Y)
    crf.set_params(**options).fit(*other)
    assert_allclose(crf.objective_, CRF(**options).fit(*other).objective_, rtol=1e-4)
    assert not crf.start_.any()


@pytest.mark.parametrize("algorithm", ["lbfgs", "sdca", "perceptron"])
def test_validation_stops_early_and_keeps_the_best_weights(algorithm):
    X_held, y_held = toy_corpus(100, seed=1)
    crf = CRF(algorithm=algorithm, c2=0.002, all_states=True, max_iter=500)
    crf.fit(X[:60], Y[:60], validation=(iter(X_held), iter(y_held)))
    best = min(crf.history_, key=lambda step: step["validation_loss"])
    assert crf.converged_
    assert best["iteration"] + 5 <= crf.n_iter_ < 200
    assert crf.score(X_held, y_held) == best["validation_accuracy"]
    gold = [crf.classes_.index(label) for labels in y_held for label in labels]
    likelihoods = np.concatenate(crf.predict_proba(X_held))[np.arange(len(gold)), gold]
    assert_allclose(-np.log(likelihoods).mean(), best["validation_loss"])
    assert_allclose(crf.objective_, objective_of(crf, X[:60], Y[:60]))


def test_a_flat_error_rate_does_not_stop_training():
    X, y = [[["a"], ["b"]]] * 5, [["x", "y"]] * 5
    crf = CRF(c2=1e-4, tol=1e-9).fit(X, y, validation=(X, y))
    assert {step["validation_accuracy"] for step in crf.history_} == {1}
    assert crf.n_iter_ > 6
    assert_allclose(crf.objective_, CRF(c2=1e-4, tol=1e-9).fit(X, y).objective_, rtol=0.05)


def test_the_progress_bar_goes_to_standard_error(capsys):
    crf = CRF(verbose=True).fit(X, Y)
    out, err = capsys.readouterr()
    assert not out
    assert f"{crf.n_iter_} iterations" in err


@pytest.mark.parametrize("shift", [10, 3000, [1e6, 0, 0, 0, 0]])
@pytest.mark.parametrize(
    "options", [{}, {"c2": 0}, {"c2": 1e-3, "boundaries": False}, {"c1": 1, "c2": 0.01}]
)
@pytest.mark.slow
def test_features_far_from_zero_reach_the_minimum(shift, options):
    X, y = dense_sequences(100, 10, 5, 3)
    crf = CRF(**options).fit(np.add(X, shift), y)
    tight = CRF(**options, tol=1e-7, max_iter=20_000).fit(np.add(X, shift), y)
    assert crf.objective_ <= tight.objective_ * (1 + 1e-4)
    assert crf.score(np.add(X, shift), y) > 0.75  # chance is a third
    if not crf.c2:  # the transitions can then absorb the shift
        assert_allclose(crf.objective_, CRF(c2=0).fit(X, y).objective_, 1e-4)


def test_a_large_mean_in_dicts_does_not_fool_validation():
    X, y = dense_sequences(100, 10, 3, 3)
    X = [[{"bias": 1, **dict(zip("abc", row + 300, strict=True))} for row in x] for x in X]
    assert CRF().fit(X[:70], y[:70], validation=(X[70:], y[70:])).score(X[70:], y[70:]) > 0.7


def test_sgd_does_not_take_slowing_down_for_arriving():
    X, y = dense_sequences(100, 10, 3, 3)
    with pytest.warns(ConvergenceWarning):
        CRF(algorithm="sgd", max_iter=100).fit(np.multiply(X, 1000), y)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_dual_passes_that_diverge_are_handed_over(monkeypatch):
    monkeypatch.setattr("fastcrf._linear.solvers.online.dual_ascent.STRENGTH", 1e-320)
    data = dense_sequences(100, 10, 3, 3)
    crf = CRF(algorithm="sdca", c2=1e-320).fit(*data)
    assert_allclose(crf.objective_, CRF(c2=0).fit(*data).objective_, rtol=1e-4)
    crf = CRF(algorithm="sdca", c2=1e-320, max_iter=1)  # which leaves nothing for L-BFGS
    with pytest.raises(ValueError, match="diverged"):
        crf.fit(*data)
    assert not hasattr(crf, "classes_")


@pytest.mark.slow
@pytest.mark.unchecked
def test_a_heavy_lbfgs_fit_begins_in_float32_and_ends_exact():
    X, y = toy_corpus(4000, k=40)
    rough, exact = (CRF(algorithm="lbfgs", tol=tol).fit(X, y) for tol in (1e-2, 1e-9))
    in_float32 = exact.history_[rough.n_iter_ - 1]["objective"]
    assert in_float32 != rough.objective_ == rough.history_[-1]["objective"]
    assert in_float32 == pytest.approx(rough.objective_, rel=1e-6)
    assert exact.history_[-1]["objective"] == exact.objective_
    assert exact.objective_ == pytest.approx(
        CRF(algorithm="sdca", tol=1e-9).fit(X, y).objective_, rel=1e-8
    )


@pytest.mark.parametrize("algorithm", ["perceptron", "pa", "arow"])
def test_mistake_driven_solvers_learn_dense_and_edge_weights(algorithm):
    rng = np.random.default_rng(0)
    flips = rng.integers(2, size=(200, 6))
    flips[:, 0] = 0
    X, y = list(np.eye(2)[flips]), (flips.cumsum(axis=1) % 2).tolist()
    crf = CRF(algorithm=algorithm, edge_features=[0, 1], all_states=True)
    assert crf.fit(X, y, sample_weight=rng.uniform(0.5, 2, 200)).score(X, y) == 1
