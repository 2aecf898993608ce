"""Long sequences: the passes in phrases, lanes and segments agree, and Ctrl-C is seen."""

import copy
import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastcrf import GMMHMM, CategoricalHMM, Chain, GaussianHMM, PoissonHMM
from fastcrf._chain import lanes
from fastcrf._core.threads import Team
from fastcrf._hmm.data import record
from fastcrf._hmm.passes import forward_backward, segments
from fastcrf._kernels import engine_for
from tests.hmm_oracles import (
    KINDS,
    assert_same_params,
    draw,
    em_step,
    only_in_segments,
    quiet_fit,
    random_model,
)

TABLES = {
    "forgetful": lambda k: 0.5 * np.eye(k) + 0.5 / k,
    "sticky": lambda k: 0.9999 * np.eye(k) + 0.0001 / k,
    "left to right": lambda k: np.eye(k) * np.append([0.999] * (k - 1), 1) + np.eye(k, k=1) / 1000,
}


def results(hmm, X, **labels):
    weights = 1 + np.arange(len(X)) % 3 / 2
    fitted = quiet_fit(copy.deepcopy(hmm), X, *labels.values(), sample_weight=weights)
    rows = np.vstack([*hmm.predict_proba(X, **labels), *hmm.forecast(X, 1)])
    return hmm.score_sequences(X), rows, fitted


def assert_as_in_segments(hmm, X, monkeypatch, **labels):
    found = results(hmm, X, **labels)
    only_in_segments(monkeypatch)
    expected = results(hmm, X, **labels)
    assert_allclose(found[0], expected[0], 1e-12, 1e-14)
    assert_allclose(found[1], expected[1], atol=1e-10)
    assert_same_params(found[2], expected[2], 1e-8)


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("faint", [0.1, 1e-30])
@pytest.mark.parametrize(("k", "size"), [(2, 2), (3, 4), (4, 9), (7, 4), (11, 3)])
def test_symbols_in_phrases(k, size, faint, table, monkeypatch, every_build):
    rng = np.random.default_rng(size)
    emissions = rng.dirichlet(np.ones(size), k) * np.where(np.arange(size), faint, 1)
    hmm = CategoricalHMM.from_params(
        startprob=rng.dirichlet(np.ones(k)),
        transmat=TABLES[table](k),
        emissionprob=emissions / emissions.sum(axis=1, keepdims=True),
        max_iter=2,
        n_jobs=2,
    )
    symbols = np.array([None, *range(size)])
    X = [symbols[rng.geometric(0.7, m) % (size + 1)].tolist() for m in (9000, 1, 0, 2, 1001)]
    assert_as_in_segments(hmm, X, monkeypatch)


def test_a_genome_of_many_blocks_never_needs_the_lanes(monkeypatch, every_build):
    hmm = random_model("symbols", 5, d=1, transmat=TABLES["sticky"](5), max_iter=1)
    x = np.random.default_rng(0).integers(4, size=250_000)
    with monkeypatch.context() as patch:
        patch.delattr(forward_backward.ForwardBackward, "_lanes")
        score, fitted = hmm.score(x), quiet_fit(copy.deepcopy(hmm), x)
    only_in_segments(monkeypatch)
    assert_allclose(score, hmm.score(x), 1e-12)
    assert_same_params(fitted, quiet_fit(hmm, x))


@pytest.mark.parametrize("table", TABLES)
@pytest.mark.parametrize("lengths", [[33], [700], [5000, 3], [40, 0, 1, 41, 40, 300, 7, 1500]])
@pytest.mark.parametrize(
    ("kind", "k"), [("diag", 2), ("counts", 5), ("mixed-full", 3), ("diag", 10)]
)
def test_numbers_in_lanes(kind, k, lengths, table, monkeypatch, every_build):
    hmm = random_model(kind, k, transmat=TABLES[table](k), max_iter=2, n_jobs=2)
    assert_as_in_segments(hmm, draw(hmm, lengths, missing=0.3 * (k == 3)), monkeypatch)


@pytest.mark.parametrize("kind", ["symbols", "diag"])
def test_labels_in_lanes(kind, monkeypatch, every_build):
    hmm = random_model(kind, 3, max_iter=2)
    choices = np.array([None, None, None, 0, 2, {0, 1}])
    allowed = [np.random.default_rng(m).choice(choices, m).tolist() for m in (2100, 30)]
    assert_as_in_segments(hmm, draw(hmm, [2100, 30]), monkeypatch, allowed=allowed)


@pytest.mark.parametrize("kind", KINDS)
def test_an_update_in_lanes_matches_the_reference(kind, monkeypatch, every_build):
    monkeypatch.delattr(forward_backward.ForwardBackward, "_segments")
    hmm = random_model(kind, 3, max_iter=1)
    X = draw(hmm, [75])
    assert_same_params(quiet_fit(copy.deepcopy(hmm), X), em_step(hmm, X))


@pytest.mark.parametrize("kind", ["symbols", "diag", "counts"])
@pytest.mark.parametrize("table", TABLES)
def test_a_long_path_is_the_best(kind, table, monkeypatch, every_build):
    hmm = random_model(kind, 4, transmat=TABLES[table](4))
    X = draw(hmm, [10, 8300], missing=0.1)
    found = hmm.predict(X)
    monkeypatch.setattr(lanes, "SEARCHED_FROM", 10**9)
    expected = hmm.predict(X)
    assert_allclose(hmm.score(X, found), hmm.score(X, expected), 1e-13)
    assert_array_equal(found[0], expected[0])


@pytest.mark.parametrize("k", [1, 2, 3, 5, 8])
@pytest.mark.parametrize("m", range(8200, 8204))
def test_exact_ties_in_a_genome_go_to_the_lowest_state(k, m, monkeypatch, every_build):
    """States of the same parity are twins, whose scores are the same bits."""
    rng, parity = np.random.default_rng(m), np.arange(k) % 2
    table = rng.dirichlet([1, 1], 2)[parity][:, parity]
    hmm = CategoricalHMM.from_params(
        startprob=np.full(k, 1 / k),
        transmat=table / table.sum(axis=1, keepdims=True),
        emissionprob=rng.dirichlet(np.ones(3), 2)[parity],
    )
    x = rng.choice(np.array([0, 1, 2, None]), m).tolist()
    path = hmm.predict(x)
    assert set(path) <= {0, 1}
    monkeypatch.setattr(lanes, "SEARCHED_FROM", 10**9)
    assert_allclose(hmm.score(x, path), hmm.score(x, hmm.predict(x)), 1e-13)


@pytest.mark.parametrize("k", [2, 4, 7])
def test_runs_break_ties_as_single_steps_do(k, every_build):
    """Whole numbers for logs tie exactly and often, which no probabilities do."""
    rng, engine = np.random.default_rng(k), engine_for(64, k)
    start, table, logs = (
        -rng.integers(3, size=shape).astype(float) for shape in [k, (k, k), (4, k)]
    )
    x, path = rng.integers(4, size=8203, dtype=np.uint8), np.empty(8203, np.int64)
    make = functools.partial(
        engine.CategoricalEmissions, x, np.arange(4, dtype=np.int32), logs, logs
    )
    assert engine.suits_runs(make())
    offsets, totals = np.array([0, len(x)]), np.zeros(1)
    lanes.search_long_sequences(engine, (start, table, 0), make, offsets, Team(1), path, totals)
    expected = Chain(logs[x], np.broadcast_to(table, (len(x) - 1, k, k)), start).viterbi()
    assert_array_equal(path, expected.path)
    assert totals == expected.score


@pytest.mark.parametrize("in_segments", [False, True])
@pytest.mark.parametrize(
    "hmm",
    [CategoricalHMM(3), PoissonHMM(3), GaussianHMM(3), GMMHMM(2, covariance_type="full", n_mix=2)],
    ids=lambda hmm: type(hmm).__name__,
)
def test_a_fit_on_one_huge_sequence_makes_only_short_calls(hmm, in_segments, monkeypatch):
    """Ctrl-C is seen between calls. The limits are shrunk, so that this sequence is huge."""
    n, sizes, sort, split = 140_000, [], np.sort, segments.split

    def calls(offsets, parts):
        found = split(offsets, parts)
        sizes.extend(offsets[b] - offsets[a] for a, b in found if parts > 1)
        return found

    if in_segments:
        only_in_segments(monkeypatch)
    for module in segments, lanes, forward_backward:
        monkeypatch.setattr(module, "LONGEST_CALL", 100_000)
    monkeypatch.setattr(segments if in_segments else lanes, "split", calls)
    monkeypatch.setattr(forward_backward.ForwardBackward, "_phrases", None)
    monkeypatch.setattr(record, "_MOST_SORTED", 4096)
    monkeypatch.setattr(np, "sort", lambda a, **more: sizes.append(len(a)) or sort(a, **more))
    X = np.random.default_rng(0).poisson(3, n)
    quiet_fit(hmm.set_params(max_iter=1, algorithm="baum-welch", n_jobs=1), X)
    assert 0 < max(sizes) <= n / 8
