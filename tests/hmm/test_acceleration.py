"""What `algorithm="auto"` adds to Baum-Welch: extrapolation, compiled steps and better starts."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from bench.series import HARD_STARTS
from fastcrf import CategoricalHMM, GaussianHMM, PoissonHMM
from fastcrf._hmm.passes import e_step, segments
from fastcrf._hmm.training import baum_welch
from fastcrf._kernels.hmm.em import EM, Step
from tests.hmm_oracles import (
    KINDS,
    Plain,
    assert_same_params,
    draw,
    em_step,
    params_of,
    quiet_fit,
    random_model,
)


def values_of(hmm):
    return np.array([entry["log_posterior"] for entry in hmm.history_])


def blurred(n=3000):
    """States so alike that plain EM creeps, and a start away from them."""
    chain = {"startprob": [0.5, 0.5], "transmat": [[0.9, 0.1], [0.1, 0.9]]}
    X = PoissonHMM.from_params(lambdas=[4, 5.5], **chain).sample(n, 0)[0]
    return X, chain | {"lambdas": [3, 7]}


@pytest.mark.parametrize("missing", [0, 0.2])
@pytest.mark.parametrize("kind", KINDS)
def test_the_history_never_falls_and_ends_on_the_model(kind, missing):
    X = draw(random_model(kind, seed=3), [150, 1, 90], missing)
    hmm = quiet_fit(random_model(kind, max_iter=40, transmat_prior=1.5), X)
    assert np.diff(values_of(hmm)).min() > -1e-9
    assert [entry["iteration"] for entry in hmm.history_] == list(range(1, hmm.n_iter_ + 1))
    assert_allclose(hmm.history_[-1]["log_likelihood"], hmm.score(X), 1e-10)
    assert_allclose(hmm.transmat_.sum(axis=1), 1)


def test_extrapolation_ends_as_high_in_far_fewer_updates():
    X, start = blurred()
    fast, plain = (PoissonHMM(init=start, algorithm=a).fit(X) for a in ("auto", "baum-welch"))
    assert fast.n_iter_ < plain.n_iter_ / 2
    assert fast.score(X) > plain.score(X) - 1e-6 * len(X)


@pytest.mark.parametrize("max_iter", range(1, 8))
def test_max_iter_counts_accepted_updates(max_iter):
    X, start = blurred(500)
    hmm, longer = (quiet_fit(PoissonHMM(init=start, max_iter=n), X) for n in (max_iter, 9))
    assert hmm.n_iter_ == max_iter
    assert_allclose(values_of(hmm), values_of(longer)[:max_iter], 1e-12)


@pytest.mark.parametrize("options", [{"algorithm": "baum-welch"}, {"tol": 0}])
@pytest.mark.parametrize("kind", ["symbols", "counts", "diag", "full"])
def test_plain_steps_are_the_textbooks(kind, options):
    X = draw(random_model(kind, seed=3), [60, 40])
    before, after = (quiet_fit(random_model(kind, max_iter=n, **options), X) for n in (1, 2))
    assert_same_params(after, em_step(before, X), 1e-8)  # the second update would be a guess


@pytest.mark.parametrize("kind", ["symbols", "counts", "diag", "mixed-full"])
def test_zeros_and_fixed_parameters_stay_exactly(kind):
    table = [[0.8, 0.2, 0], [0, 0.7, 0.3], [0.4, 0, 0.6]]
    X = draw(random_model(kind, seed=3, transmat=table), [200, 200])
    fixed = ("means",) if kind in KINDS[2:] else ("startprob",)
    hmm = random_model(kind, transmat=table, startprob=[0.3, 0.7, 0], fixed=fixed, max_iter=30)
    quiet_fit(hmm, X)
    assert_array_equal(hmm.transmat_[np.equal(table, 0)], 0)
    assert hmm.startprob_[2] == 0
    assert_array_equal(params_of(hmm)[fixed[0]], hmm.init[fixed[0]])


@pytest.mark.parametrize("fixed", [(), ("transmat",), ("startprob", "means")])
@pytest.mark.parametrize("kind", KINDS)
def test_compiled_steps_are_the_general_ones(kind, fixed, monkeypatch, every_build):
    X = draw(random_model(kind, seed=3), [70, 3, 40], missing=0.1)
    fixed = fixed if kind == "diag" else fixed[:1]

    def fit():
        hmm = random_model(kind, max_iter=7, fixed=fixed, startprob_prior=2, transmat_prior=1.2)
        return quiet_fit(hmm, X, sample_weight=[1, 2.5, 0.5])

    with monkeypatch.context() as patch:
        patch.delattr(baum_welch, "expect")
        compiled = fit()
    monkeypatch.setattr(e_step.EStep, "is_compiled", False)
    general = fit()
    assert_same_params(compiled, general, 1e-7)
    assert_allclose(values_of(compiled), values_of(general), 1e-9)


@pytest.mark.parametrize("cut", [False, True])
@pytest.mark.parametrize("fixed", [(), ("transmat",)])
@pytest.mark.parametrize("shape", ["banded", "left-to-right", "stay-or-jump"])
def test_an_update_with_a_structured_table(shape, fixed, cut, monkeypatch, every_build):
    rng, k = np.random.default_rng(0), 90
    table = {
        "banded": rng.random((k, k)) * (abs(np.arange(k)[:, None] - np.arange(k)) <= 1),
        "left-to-right": np.eye(k) + np.eye(k, k=1),
        "stay-or-jump": 9 * np.eye(k) + rng.dirichlet(np.ones(k)),
    }[shape]
    table /= table[0].sum() if shape == "stay-or-jump" else table.sum(axis=1, keepdims=True)
    hmm = random_model("symbols", k, transmat=table, max_iter=1, fixed=fixed)
    x = hmm.sample(300, 0)[0]
    start, stacked = np.log(hmm.startprob_), np.broadcast_to(table, (len(x) - 1, k, k))
    with np.errstate(divide="ignore"):
        dense = type(hmm.chain(x))(np.log(hmm.emissionprob_.T[x]), np.log(stacked), start)
    pairs, emitted = dense.expected_transitions(), dense.marginals().T @ np.eye(5)[x]
    if cut:
        monkeypatch.setattr(segments, "MOST_WHOLE_NUMBERS", 1)
    quiet_fit(hmm, x)
    for found, counts in [(hmm.emissionprob_, emitted), (hmm.transmat_, table if fixed else pairs)]:
        assert_allclose(found * counts.sum(axis=1, keepdims=True), counts, atol=1e-8)


def reaches_the_truths_optimum(name, seed):
    truth, X = HARD_STARTS[name](np.random.default_rng(seed))
    found = quiet_fit(type(truth)(truth.n_components, random_state=seed), X)
    return found.score(X) > quiet_fit(truth, X).score(X) - 1e-4 * len(X)


@pytest.mark.parametrize("name", ["codons", "cycle", "rare"])
def test_the_default_start_finds_states_that_do_not_persist_or_are_rare(name):
    assert reaches_the_truths_optimum(name, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", HARD_STARTS)
@pytest.mark.unchecked
def test_nine_seeds_of_ten_reach_the_optimum(name, corpora):
    assert sum(reaches_the_truths_optimum(name, seed) for seed in range(10)) >= 9


@pytest.mark.parametrize("n", [400, 40_000])  # all the data is scouted, or an excerpt
def test_a_default_fit_repeats_and_more_restarts_do_no_worse(n):
    X = random_model("diag", d=1).sample(n, 0)[0]
    one, again, more = (quiet_fit(GaussianHMM(3, n_init=count), X) for count in (1, 1, 3))
    assert_same_params(one, again, 0)
    assert more.history_[-1]["log_posterior"] >= one.history_[-1]["log_posterior"]


def test_a_symbol_that_the_excerpt_lacks_stays_possible():
    X = random_model("symbols").sample(100_000, 0)[0]
    X[300] = 99
    assert quiet_fit(CategoricalHMM(2, max_iter=3), X).emissionprob_[:, -1].any()


class Scripted(Step):
    """A step whose log posteriors are given. θ counts the updates."""

    def __init__(self, values):
        super().__init__(1, 1, True)
        self.values = values

    def fill(self, row, needs_m_step):
        self.followings[row] = self.thetas[row] + 1
        return (self.values[int(self.thetas[row, 0])],) * 2


def test_a_run_is_given_up_only_if_it_slows_down_far_behind():
    def is_given_up(values, rival):
        runs = baum_welch.Runs(*map(np.zeros, [(1, 1)] * 3), np.zeros(1, bool), np.zeros(2, int))
        EM(Scripted(values), None, 0).run(runs, 15, np.array([rival], float))
        return runs.records[1] < 15

    slowing = -100 * 0.5 ** np.arange(16)
    assert is_given_up(slowing, rival=10)
    assert not is_given_up(slowing, rival=0.01)
    assert not is_given_up(slowing, rival=1000)  # it may be idling at a saddle
    assert not is_given_up(1e-3 * 1.5 ** np.arange(16), rival=10)


@pytest.mark.parametrize("option", ["algorithm", "unseen"])
@pytest.mark.parametrize("kind", [PoissonHMM, Plain, type("Own", (PoissonHMM,), {})])
def test_an_unknown_choice_is_refused(kind, option):
    with pytest.raises(ValueError, match=f"{option} must be one of"):
        kind(2, **{option: "typo"}).fit([1, 2, 9])


def test_a_subclass_has_the_options_of_hmm_whatever_its_methods_set():
    class Own(Plain):
        def never_called(self):
            self.stationary = False

    hmm = Own(2, stationary=True).fit(blurred(100)[0])
    assert_allclose(hmm.startprob_ @ hmm.transmat_, hmm.startprob_)


@pytest.mark.parametrize("kind", KINDS)
def test_a_streams_short_cut_matches_the_filter(kind, every_build):
    hmm = random_model(kind)
    (x,) = draw(hmm, [12], missing=0.2)
    stream, rows = hmm.stream(), []
    for j, value in enumerate(x):
        stream = pickle.loads(pickle.dumps(stream)) if j == 6 else stream
        rows.append(stream.update(value.tolist() if j % 2 else value))
    assert_allclose(rows, hmm.filter(x), atol=1e-12)
    assert_allclose(stream.log_likelihood, hmm.score(x))


@pytest.mark.parametrize(
    ("kind", "wrong"),
    [("counts", [1, -1]), ("counts", [1, 0.5]), ("diag", [0, np.inf]), ("diag", [0, "a"])],
)
def test_a_stream_refuses_a_later_observation_as_it_would_the_first(kind, wrong):
    hmm = random_model(kind)
    stream = hmm.stream()
    stream.update([1, 2])
    with pytest.raises(ValueError, match="column 1"):
        stream.update(wrong)
    assert_allclose(stream.update([3, 4]), hmm.filter(np.array([[1, 2], [3, 4]]))[-1])
