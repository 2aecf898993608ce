"""Evaluation and decoding with given parameters, against the plain reference."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from fastcrf import CategoricalHMM, GaussianHMM, InfeasibleError, PoissonHMM
from fastcrf._chain import reference
from fastcrf._core import threads
from fastcrf._hmm.passes import segments
from tests.hmm_oracles import (
    KINDS,
    assert_same_params,
    draw,
    only_in_segments,
    potentials,
    quiet_fit,
    random_model,
)


@pytest.fixture
def cutting(monkeypatch):
    """Returns a call after which a few hundred positions count as a long sequence."""

    def begin():
        only_in_segments(monkeypatch)
        monkeypatch.setattr(segments, "MOST_WHOLE_NUMBERS", 0)
        monkeypatch.setattr(segments, "BLOCK", 0)
        monkeypatch.setattr(threads, "WORTH_A_THREAD", 1000)
        monkeypatch.setattr(segments, "LONGEST_CALL", 50_000)

    return begin


@pytest.mark.parametrize("k", [1, 3, 9])
@pytest.mark.parametrize("kind", KINDS)
def test_inference_matches_thereference(kind, k, every_build):
    hmm = random_model(kind, k, d=3)
    X = draw(hmm, [9, 1, 2], missing=0.3)
    results = hmm.score_sequences(X), hmm.predict_proba(X), hmm.predict(X)
    for x, log_z, posteriors, path in zip(X, *results, strict=True):
        chain = potentials(hmm, x)
        assert_allclose(log_z, logsumexp(reference.forward(*chain[:3])[-1]), 1e-11, 1e-12)
        assert_allclose(posteriors, reference.marginals(*chain), atol=1e-11)
        assert path.tolist() == list(reference.viterbi(*chain)[0])
    assert_allclose(hmm.chain(X).log_partition(), results[0], 1e-12, 1e-12)


def test_the_ice_cream_example():
    hmm = CategoricalHMM.from_params(
        startprob=[0.8, 0.2],
        transmat=[[0.6, 0.4], [0.5, 0.5]],
        emissionprob=[[0.2, 0.4, 0.4], [0.5, 0.4, 0.1]],
        symbols=[1, 2, 3],
    )
    first = np.array([0.8 * 0.4, 0.2 * 0.1])
    assert_allclose(np.exp(hmm.score([3, 1])), first @ hmm.transmat_ @ [0.2, 0.5])
    assert_allclose(np.exp(hmm.score([3, 1], [0, 1])), 0.8 * 0.4 * 0.4 * 0.5)
    best = hmm.predict_nbest([3, 1], 9)
    assert best[0].path == hmm.predict([3, 1]) == [0, 1]
    assert_allclose(sum(np.exp(score) for _, score in best), 1)
    assert hmm.predict([3, 1], allowed=[{1}, None]) == [1, 1]
    assert_array_equal(hmm.predict_proba([3, 1], allowed=[1, None])[0], [0, 1])


def test_posterior_decoding_may_give_an_impossible_path():
    hmm = CategoricalHMM.from_params(
        startprob=[0.4, 0.3, 0.3],
        transmat=[[1, 0, 0], [0, 1, 0], [0, 1, 0]],
        emissionprob=np.ones((3, 1)),
    )
    assert hmm.predict([0, 0]) == [0, 0]
    assert hmm.predict([0, 0], algorithm="posterior") == [0, 1]
    assert hmm.score([0, 0], [0, 1]) == -np.inf


LEFT_TO_RIGHT = {"startprob": [1, 0, 0], "transmat": [[0.99, 0.01, 0], [0, 0.99, 0.01], [0, 0, 1]]}


@pytest.mark.parametrize("n_jobs", [1, 3])
@pytest.mark.parametrize(
    ("kind", "k", "chain"),
    [("symbols", 4, {}), ("symbols", 11, {}), ("full", 3, {}), ("diag", 3, LEFT_TO_RIGHT)],
)
def test_cutting_long_sequences_changes_nothing(kind, k, chain, n_jobs, cutting, every_build):
    hmm = random_model(kind, k, n_jobs=n_jobs, max_iter=2, **chain)
    X = draw(hmm, [700, 0, 5, 321, 322, 257], missing=0.1)
    X[0] = X[0][::-1]  # a left-to-right model then keeps states that are far behind
    weights = [2, 1, 1, 0.5, 1, 3]

    def results():
        fitted = quiet_fit(pickle.loads(pickle.dumps(hmm)), X, sample_weight=weights)
        return (
            hmm.score_sequences(X),
            np.vstack([*hmm.predict_proba(X), *hmm.forecast(X, 1)]),
            fitted,
        )

    whole = results()
    cutting()
    in_pieces = results()
    assert_allclose(in_pieces[0], whole[0], 1e-12)
    assert_allclose(in_pieces[1], whole[1], atol=1e-11)
    assert_same_params(in_pieces[2], whole[2])


@pytest.mark.parametrize("cut", [False, True])
def test_a_state_far_behind_wins_in_the_end(cut, cutting, every_build):
    hmm = GaussianHMM.from_params(
        startprob=[0.5, 0.5], transmat=np.eye(2), means=[0, 10], covars=[1, 1]
    )
    x = np.repeat([0.0, 10.0], [400, 401])
    if cut:
        cutting()
    assert_allclose(hmm.predict_proba(x)[:, 1], 1)
    assert_allclose(hmm.score(x), np.log(0.5) - 400 * 50 - 801 * np.log(2 * np.pi) / 2, 1e-13)
    live = hmm.stream()
    assert_allclose([live.update(value) for value in x][-1], [0, 1], atol=1e-15)


@pytest.mark.parametrize("cut", [False, True])
def test_impossible_data(cut, cutting):
    hmm = PoissonHMM.from_params(startprob=[1, 0], transmat=np.eye(2), lambdas=[0, 5])
    X = [[0], [0] * 300 + [1] + [0] * 300]
    if cut:
        cutting()
    assert hmm.score_sequences(X).tolist() == [0, -np.inf]
    for method in hmm.predict, hmm.predict_proba, hmm.filter, hmm.fit:
        with pytest.raises(InfeasibleError, match=r"sequence 1 .* position 300"):
            method(X)


def test_results_do_not_depend_on_threads_or_company(cutting):
    cutting()
    hmm = random_model("diag", 5)
    X = draw(hmm, [900, 3, 40, 41, 600])
    alone = [hmm.set_params(n_jobs=1).predict_proba(x) for x in X]
    assert_array_equal(np.vstack(hmm.set_params(n_jobs=3).predict_proba(X)), np.vstack(alone))


def test_viterbi_over_many_tiles_is_the_chains():
    hmm = random_model("symbols", 4)
    X = draw(hmm, [256, 257, 1000])
    assert_array_equal(np.concatenate(hmm.predict(X)), hmm.chain(X).viterbi().path)


@pytest.mark.parametrize("kind", ["symbols", "counts", "full", "mixed-diag"])
def test_a_stream_is_the_filter(kind):
    hmm = random_model(kind)
    (x,) = draw(hmm, [12], missing=0.3)
    live, rows = hmm.stream(), []
    assert_allclose(live.forecast(1), [hmm.startprob_])
    for row in x:
        live = pickle.loads(pickle.dumps(live))
        rows.append(live.update(None if np.isnan(row).all() else row.tolist()))
    assert_allclose(rows, hmm.filter(x), atol=1e-12)
    assert_allclose(rows[4], hmm.predict_proba(x[:5])[-1], atol=1e-12)
    assert_allclose(live.log_likelihood, hmm.score(x))
    assert_allclose(live.forecast(3), hmm.forecast(x, 3))
    unseen = np.concatenate([x, np.nan * x[:3]])
    assert_allclose(live.forecast(3), hmm.predict_proba(unseen)[-3:])
    assert_allclose(hmm.forecast([x, x[:0]], 1), [live.forecast(1), [hmm.startprob_]])


def test_a_stream_survives_a_bad_observation_and_a_refit():
    hmm = PoissonHMM.from_params(startprob=[1, 0], transmat=np.eye(2), lambdas=[0, 5])
    live = hmm.stream()
    hmm.lambdas_ = [3, 3]
    for bad, message in [
        (2, "position 0"),
        (-1, "whole number"),
        ([0, 0], "column"),
        ("0", "real"),
    ]:
        with pytest.raises(ValueError, match=message):
            live.update(bad)
    assert live.update(0).tolist() == [1, 0]
    assert live.log_likelihood == 0


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ([[0.9, 0.1, 0], [0.3, 0.7, 0], [0.5, 0.5, 0]], [0.75, 0.25, 0]),
        ([[0, 1, 0], [0, 0, 1], [1, 0, 0]], [1 / 3] * 3),
        ([[0.2, 0.2, 0.6], [0, 1, 0], [0, 0, 1]], [0, 0.25, 0.75]),
        ([[1, 1e-200, 0], [3e-200, 1, 0], [0, 0, 1]], [0.75, 0.25, 0]),
    ],
)
def test_stationary_distribution(table, expected):
    hmm = random_model("counts", startprob=[1, 0, 0], transmat=table)
    assert_allclose(hmm.stationary_distribution(), expected, atol=1e-12)


def test_information_criteria_count_free_parameters():
    hmm = random_model("full", d=4, fixed=("means",), **LEFT_TO_RIGHT)
    (x,) = draw(hmm, [20])
    x[3] = np.nan
    assert hmm.n_parameters_ == 0 + 2 + 3 * 10
    assert_allclose(hmm.aic(x), 64 - 2 * hmm.score(x))
    assert_allclose(hmm.bic(x), 32 * np.log(19) - 2 * hmm.score(x))
    assert random_model("mixed-tied").n_parameters_ == 2 + 6 + 3 + 12 + 9
