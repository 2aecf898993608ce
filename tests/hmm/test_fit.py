"""Baum-Welch: each update, what it maximises, labels, starts and degenerate data."""

import os
from pathlib import Path

import hmmlearn.hmm
import hypothesis
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

from fastcrf import GMMHMM, CategoricalHMM, ConvergenceWarning, GaussianHMM, PoissonHMM
from tests.hmm_oracles import (
    COVARIANCES,
    KINDS,
    assert_same_params,
    draw,
    em_step,
    mixture_of,
    params_of,
    quiet_fit,
    random_model,
)


def priors_for(kind, d=2):
    priors = {"startprob_prior": 1.5, "transmat_prior": 1 + np.arange(3)}
    if kind == "symbols":
        return priors | {"emissionprob_prior": 1.7}
    if kind == "counts":
        return priors | {"lambdas_prior": 3.0, "lambdas_weight": 0.5}
    scatter = 0.3 + np.eye(d) if kind.endswith(("full", "tied")) else 0.3
    priors |= {"means_prior": 0.4, "means_weight": 2.0, "covars_prior": scatter, "covars_weight": 5}
    return priors | ({"weights_prior": 2.5} if "mixed" in kind else {})


@pytest.mark.parametrize("missing", [0, 0.3])
@pytest.mark.parametrize("kind", KINDS)
def test_an_update_matches_the_reference(kind, missing, every_build):
    hmm = random_model(kind, 3, d=3, max_iter=1, min_covar=0) if kind in KINDS[2:] else None
    hmm = hmm or random_model(kind, max_iter=1)
    X = draw(hmm, [30, 2, 27], missing)
    expected = em_step(hmm, X)
    assert_same_params(quiet_fit(hmm, X), expected, 1e-8)


def peer_of(hmm, steps, **options):
    if hasattr(hmm, "covariance_type"):
        options["covariance_type"] = hmm.covariance_type
    if isinstance(hmm, GMMHMM):
        options["n_mix"] = hmm.n_mix
    peer = getattr(hmmlearn.hmm, type(hmm).__name__)
    peer = peer(hmm.n_components, n_iter=steps, tol=-np.inf, init_params="", **options)
    for name, value in hmm.init.items():
        setattr(peer, f"{name}_", value)
    return peer


@pytest.mark.parametrize("steps", [1, 2, 12])
@pytest.mark.parametrize("with_priors", [False, True])
@pytest.mark.parametrize("kind", KINDS[:6])
def test_iterates_match_hmmlearn(kind, with_priors, steps):
    options = priors_for(kind) if with_priors else {}
    options = {name: value for name, value in options.items() if "lambdas" not in name}
    if kind in COVARIANCES:
        options.setdefault("covars_prior", 0.01)
    hmm, lengths = random_model(kind, max_iter=steps, tol=0, **options), [150, 80, 1, 120]
    X = np.concatenate([random_model(kind, seed=5).sample(m, m)[0] for m in lengths])
    X = X.reshape(len(X), -1)
    peer = peer_of(hmm, steps, **options).fit(X, lengths)
    theirs = {name: getattr(peer, f"{name}_") for name in hmm.init}
    if kind in COVARIANCES:
        theirs["covars"] = peer._covars_[:, 0] if kind == "spherical" else peer._covars_
    assert_same_params(quiet_fit(hmm, X, lengths=lengths), theirs, 1e-8)
    assert_allclose(hmm.history_[-1]["log_likelihood"], peer.score(X, lengths), 1e-10)
    assert_array_equal(hmm.predict(X, lengths), peer.predict(X, lengths))
    assert_allclose(hmm.bic(X, lengths), peer.bic(X, lengths))


@pytest.mark.parametrize("covariance", COVARIANCES)
@pytest.mark.parametrize("fixed", ["means", "covars"])
def test_mixtures_match_hmmlearn_where_its_step_is_exact(covariance, fixed):
    options = priors_for(f"mixed-{covariance}")
    hmm = random_model(f"mixed-{covariance}", max_iter=4, tol=0, fixed=(fixed,), **options)
    (x,) = draw(hmm, [200])
    peer = peer_of(hmm, 4, params="stmcw".replace(fixed[0], ""), **options).fit(x)
    assert_same_params(quiet_fit(hmm, x), {n: getattr(peer, f"{n}_") for n in hmm.init}, 1e-8)


def test_the_poisson_prior_is_per_state():
    hmm = PoissonHMM(lambdas_prior=3, lambdas_weight=2).fit([1, 2, 10], ["low", "low", "high"])
    assert_allclose(hmm.lambdas_[:, 0], [13 / 3, 6 / 4])


@hypothesis.settings(max_examples=150)
@hypothesis.given(
    st.sampled_from(KINDS), st.integers(0, 999), st.booleans(), st.booleans(), st.integers(3, 40)
)
def test_what_em_maximises_never_falls(kind, seed, with_priors, labelled, m):
    rng, truth = np.random.default_rng(seed), random_model(kind, seed=seed)
    X = [np.round(x) for x in draw(truth, [m, 4], 0.2 * (seed % 2), seed)]
    X[0][0] = 1
    y = [[rng.choice([None, None, 0, 2, {0, 1}]) for _ in x] for x in X] if labelled else None
    fixed = [name for name in truth.init if rng.random() < 0.2]
    hmm = clone(truth).set_params(
        init={name: truth.init[name] for name in fixed}, fixed=fixed, max_iter=15, tol=0
    )
    hmm.set_params(random_state=seed, **(priors_for(kind) if with_priors else {}))
    quiet_fit(hmm, X, y, sample_weight=[1, 2.5])
    assert min(entry["gain"] for entry in hmm.history_) > -1e-6
    assert np.isfinite(hmm.score(X))
    assert_same_params(hmm, {name: truth.init[name] for name in fixed}, 0)
    type(hmm).from_params(**(params_of(hmm) | shape_options(hmm)))  # it is a valid model


def shape_options(hmm):
    return {"covariance_type": hmm.covariance_type} if hasattr(hmm, "covariance_type") else {}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
@pytest.mark.unchecked
def test_parameters_are_recovered_from_a_cold_start(kind):
    truth = random_model(kind, 2, d=3, seed=3, transmat=[[0.95, 0.05], [0.1, 0.9]])
    (x,) = draw(truth, [20_000])
    hmm = clone(truth).set_params(init=None, n_init=3, tol=1e-2).fit(x)
    assert hmm.score(x) >= truth.score(x)
    order = np.argsort(-hmm.transmat_.diagonal())
    assert_allclose(hmm.transmat_[np.ix_(order, order)], truth.transmat_, atol=0.02)
    if kind in KINDS[2:]:
        for ours, theirs in zip(moments(hmm), moments(truth), strict=True):
            assert_allclose(ours[order], theirs, 0.1, 0.15)
    else:
        name = list(hmm.params_)[2]
        assert_allclose(params_of(hmm)[name][order], truth.init[name], 0.02, 0.02)


def moments(hmm):
    weights, means, covars = mixture_of(hmm)
    second = covars + means[..., None] * means[..., None, :]
    return np.einsum("km,kmi->ki", weights, means), np.einsum("km,kmij->kij", weights, second)


def series(name):
    return Path(os.environ["FASTCRF_DATA"], "series", name)


def test_earthquakes(corpora):
    counts = np.loadtxt(series("earthquakes.txt"))
    assert round(-PoissonHMM(2, startprob_prior=1).fit(counts).score(counts), 4) == 341.8787
    hmm = PoissonHMM(3, n_init=4, startprob_prior=1).fit(counts)
    assert round(-hmm.score(counts), 4) == 328.5275
    assert_allclose(np.sort(hmm.lambdas_[:, 0]), [13.134, 19.713, 29.710], atol=5e-3)


@pytest.mark.parametrize("covariance", COVARIANCES)
def test_the_floor_holds_on_repeated_values(covariance):
    x = np.repeat([[4.0, 1.0], [2.0, 1.0], [4.0, 1.0]], 20, axis=0)
    x[20:40] += np.random.default_rng(0).normal(size=(20, 2)) * [0.3, 0]
    for steps in 1, 2, 30:
        hmm = GaussianHMM(2, covariance_type=covariance, min_covar=0.01, max_iter=steps)
        least = np.linalg.eigvalsh(mixture_of(quiet_fit(hmm, x))[2]).min()
        assert least >= 0.01 * (1 - 1e-12)
    assert_allclose(least, 0.01)


def test_full_labels_give_counts():
    X, y = [list("aab"), list("bb"), []], [list("XXY"), list("YX"), []]
    hmm = CategoricalHMM(startprob_prior=1, transmat_prior=1, emissionprob_prior=1)
    hmm.fit(X, y, sample_weight=[1, 3, 1])
    assert (hmm.classes_, hmm.symbols_, hmm.converged_) == (["X", "Y"], ["a", "b"], True)
    assert_allclose(hmm.startprob_, [0.25, 0.75])
    assert_allclose(hmm.transmat_, [[0.5, 0.5], [1, 0]])
    assert_allclose(hmm.emissionprob_, [[0.4, 0.6], [0, 1]])
    assert CategoricalHMM().fit(X, y).score(["a"], ["Y"]) > -np.inf  # smoothed by default


@pytest.mark.parametrize("kind", ["symbols", "counts", "full", "mixed-diag"])
def test_a_few_labels_name_the_states(kind):
    truth = random_model(kind, 2, d=4, seed=3, transmat=[[0.95, 0.05], [0.1, 0.9]])
    x, states = truth.sample(3000, 0)
    names = np.array(["up", "down"], object)[states]
    y = np.where(np.arange(3000) % 50, None, names)
    hmm = clone(truth).set_params(init=None, tol=0.01).fit(x, y)
    assert (hmm.predict(x) == names).mean() > (truth.predict(x) == states).mean() - 0.02


@pytest.mark.parametrize("kind", ["symbols", "counts", "tied", "mixed-spherical"])
def test_weights_are_repeats_and_order_is_nothing(kind):
    hmm = random_model(kind, max_iter=6)
    a, b, c = draw(hmm, [60, 50, 40])
    weighted = quiet_fit(clone(hmm), [a, b, 50 + c], sample_weight=[2, 1, 0])
    assert_same_params(weighted, quiet_fit(clone(hmm), [b, a, a]))


def test_zeros_stay_and_left_to_right_starts_in_order():
    rng, levels = np.random.default_rng(0), [5, -3, 9, 1]
    X = [np.repeat(levels, rng.integers(5, 30, 4)) for _ in range(8)]
    X = [x + rng.normal(size=len(x)) for x in X]
    init = {"startprob": [1, 0, 0, 0], "transmat": np.eye(4) / 2 + np.eye(4, k=1) / 2}
    init["transmat"][3, 3] = 1
    hmm = GaussianHMM(init=init, transmat_prior=2, startprob_prior=2).fit(X)
    assert_array_equal(hmm.transmat_ == 0, init["transmat"] == 0)
    assert_allclose(hmm.means_[:, 0], levels, atol=0.4)


def test_fits_are_independent_unless_warm():
    a, b = draw(random_model("diag"), [200, 200])
    hmm = GaussianHMM(3, max_iter=3, tol=0)
    assert_same_params(quiet_fit(quiet_fit(hmm, a), b), quiet_fit(clone(hmm), b), 0)
    six = quiet_fit(clone(hmm).set_params(max_iter=6), b)
    assert_same_params(quiet_fit(hmm.set_params(warm_start=True), b), six, 1e-8)


def test_a_warm_start_takes_new_symbols_and_keeps_its_labels():
    hmm = CategoricalHMM(warm_start=True).fit(list("aaabbb"), list("XXXYYY"))
    quiet_fit(hmm, list("aaaabcbc"))
    assert (hmm.symbols_, hmm.predict(list("aacc"))) == (list("abc"), list("XXYY"))


@pytest.mark.parametrize("kind", ["symbols", "counts", "diag"])
def test_seeds_differ_and_restarts_keep_the_best(kind):
    (x,) = draw(random_model(kind, 5), [300])
    hmm = clone(random_model(kind, 4)).set_params(init=None, max_iter=3)
    scores = [quiet_fit(hmm.set_params(random_state=seed), x).score(x) for seed in range(4)]
    assert len(set(scores)) == 4
    best = [quiet_fit(hmm.set_params(n_init=n), x).score(x) for n in range(1, 7)]
    assert best == sorted(best)
    assert best[0] == scores[-1]


def test_running_out_of_iterations():
    hmm = random_model("diag", max_iter=4, tol=0, verbose=True)
    X = draw(hmm, [100])
    with pytest.warns(ConvergenceWarning, match="max_iter=4"):
        hmm.fit(X)
    assert (hmm.n_iter_, hmm.converged_) == (4, False)
    assert_allclose(hmm.history_[-1]["log_likelihood"], hmm.score(X))


def test_validation_keeps_the_best_iterate():
    train, held = draw(random_model("diag"), [60, 300])
    hmm = quiet_fit(GaussianHMM(6, tol=0), train, validation=(held, None))
    assert hmm.converged_
    assert_allclose(-hmm.score(held) / 300, min(h["validation_loss"] for h in hmm.history_))


@pytest.mark.parametrize(
    ("hmm", "x", "message"),
    [
        (GaussianHMM(2), [*np.sin(np.arange(20)), 1e4], "floor"),
        (GaussianHMM(3, covariance_type="full"), np.ones((20, 2)), "emit alike"),
        (GaussianHMM(1, covariance_type="full"), np.outer(np.arange(20), [1, 2]), "floor"),
        (GMMHMM(4, n_mix=3, covariance_type="tied"), np.arange(6.0).reshape(3, 2), "floor"),
        (GaussianHMM(5, min_covar=1), [1.0], "never visits"),
        (GaussianHMM(init={"means": [0, 1e6], "covars": [1, 1]}), [0.1, 0.5, 0.9], r"states \[1\]"),
        (PoissonHMM(2), [0] * 20, "emit alike"),
        (CategoricalHMM(2), "a" * 20, "emit alike"),
        (CategoricalHMM(9), "abc", "never visits"),
        (
            PoissonHMM.from_params(startprob=[0.5] * 2, transmat=[[0.5] * 2] * 2, lambdas=[3, 3]),
            [0, 1, 0, 9, 8, 9],
            "cannot separate",
        ),
    ],
)
def test_degenerate_fits_warn_and_stay_valid(hmm, x, message):
    with pytest.warns(ConvergenceWarning) as caught:
        hmm.fit(x)
    assert pd.Series([str(warning.message) for warning in caught]).str.contains(message).any()
    assert np.isfinite(hmm.score(x))
    type(hmm).from_params(**(params_of(hmm) | shape_options(hmm)))


@pytest.mark.parametrize("covariance", ["diag", "full", "tied"])
@pytest.mark.parametrize(("scale", "shift"), [([1e-4, 1e5], 0), (1, 1e9), (1e-30, 0), (1e30, 0)])
def test_units_do_not_matter(covariance, scale, shift):
    (x,) = draw(random_model(covariance, seed=2), [600])
    plain, moved = (
        GaussianHMM(3, covariance_type=covariance).fit(v) for v in (x, x * scale + shift)
    )
    assert_array_equal(moved.predict(x * scale + shift), plain.predict(x))
    scales = np.broadcast_to(scale, 2)
    assert_allclose(mixture_of(moved)[2] / np.outer(scales, scales), mixture_of(plain)[2], 0, 1e-4)


def test_regimes_far_apart_keep_their_own_variances():
    x = np.repeat([0, 1e9], 500) + np.random.default_rng(0).normal(size=1000)
    assert_allclose(GaussianHMM(2).fit(x).covars_[:, 0], [x[:500].var(), x[500:].var()], 1e-6)


@pytest.mark.parametrize("outlier", [0, 1e15])
def test_collinear_float32_columns(outlier):
    (x,) = draw(random_model("full"), [400])
    x[7] += outlier
    x = np.column_stack([x, x.sum(axis=1), x[:, 0]]).astype(np.float32)
    with pytest.warns(ConvergenceWarning):
        hmm = GaussianHMM(3, covariance_type="full").fit(x)
    hmm.covars_ = hmm.covars_
    assert np.isfinite(hmm.score(x))


def test_a_warm_start_revives_learned_zeros_but_not_given_ones():
    x = np.repeat([0.0, 50, 0, 50], 50) + np.random.default_rng(0).normal(size=200)
    hmm = GaussianHMM(2, warm_start=True).fit(x)
    assert_allclose(hmm.fit(x[50:]).score(x[50:]), GaussianHMM(2).fit(x[50:]).score(x[50:]))
    assert hmm.n_parameters_ == 7
    hmm.transmat_ = [[1, 0], [0.5, 0.5]]
    assert (hmm.fit(x[50:150]).transmat_[0, 1], hmm.n_parameters_) == (0, 6)
    hmm.set_params(fixed=["means"], init={"means": [1, 49]}).means_ = [2, 48]
    assert hmm.fit(x[50:150]).means_.tolist() == [[2], [48]]


def test_a_warm_start_keeps_the_order_of_an_alphabet():
    hmm = CategoricalHMM(1, symbols="TA", warm_start=True)
    assert hmm.fit("AAT").fit("ATT").symbols_ == ["T", "A"]


def test_a_label_that_only_ends_sequences_gets_a_uniform_row():
    assert CategoricalHMM().fit("ab", "XY").transmat_[1].tolist() == [0.5, 0.5]


def test_silent_nonsense_is_pointed_out():
    letters = random_model("symbols", symbols="ACGTN")
    genome = "".join(letters.sample(5000, 0)[0])
    for call, message in [
        (lambda: GaussianHMM(2).fit(np.arange(30), lengths=[1] * 30), "no transition"),
        (lambda: letters.predict("XYZ" * 20), "no symbol"),
        (
            lambda: CategoricalHMM(2, init={"emissionprob": np.full((2, 5), 0.2)}, tol=1).fit(
                genome
            ),
            "alike",
        ),
    ]:
        with pytest.warns(UserWarning, match=message):
            call()
    with pytest.raises(ValueError, match="validation data is impossible"):
        CategoricalHMM(init={"transmat": 1 - np.eye(2)}).fit("abab", validation=("ab", [0, 0]))


def test_states_that_are_fixed_alike_draw_no_warning():
    hmm = PoissonHMM(init={"lambdas": [2, 2]}, fixed="lambdas").fit([1, 2, 3, 2])
    assert hmm.lambdas_.ravel().tolist() == [2, 2]


def test_a_first_fit_with_warm_start_takes_its_alphabet_from_init():
    init = {"emissionprob": [[0.5, 0.25, 0.25]]}
    hmm = CategoricalHMM(init=init, warm_start=True).fit([0, 2, 2])
    assert list(hmm.symbols_) == [0, 1, 2]


def test_a_weight_on_the_covariances_counts_in_the_history():
    x = np.random.default_rng(0).normal(0, 3, 20)
    hmm = GaussianHMM(1, covars_weight=5).fit(x)
    expected = hmm.score(x) - 2 * np.log(hmm.covars_.item())
    assert hmm.history_[-1]["log_posterior"] == pytest.approx(expected)


@pytest.mark.parametrize(("back", "is_ordered"), [(0, True), (0.5, False)])
def test_only_a_left_to_right_model_starts_from_the_order_of_the_data(back, is_ordered):
    x = np.repeat([9, 0], 20) + np.random.default_rng(0).normal(size=40)
    hmm = GaussianHMM(init={"transmat": [[0.5, 0.5], [back, 1 - back]]}).fit(x)
    assert_allclose(hmm.means_.ravel(), [9, 0] if is_ordered else [0, 9], atol=0.5)
