"""Sparse and stay-or-jump tables against the dense kernel, which tables given per edge reach."""

import functools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax

from fastcrf import Chain, InfeasibleError
from fastcrf._chain import potentials, reference
from fastcrf._chain.chain import potentials_of
from fastcrf._core import threads

pytestmark = pytest.mark.usefixtures("every_build")


def banded(k, draw):
    return np.where(abs(np.arange(k)[:, None] - np.arange(k)) <= 2, draw((k, k)), -np.inf)


def left_to_right(k, draw):
    return np.where(np.eye(k) + np.eye(k, k=1), draw((k, k)), -np.inf)


def scattered(k, draw):
    """Some labels have no way in, and the band is in no order."""
    table = banded(k, draw)[np.random.default_rng(k).permutation(k)]
    table[:, [0, k // 2, k - 1]] = -np.inf
    return table


def stay_or_jump(k, draw):
    return np.where(np.eye(k), draw(k), draw(k))


def stay_or_jump_with_zeros(k, draw):
    stay, jump = draw(k), draw(k)
    stay[::3] = jump[1::4] = -np.inf
    return np.where(np.eye(k), stay, jump)


def all_but_stay_or_jump(k, draw):
    table = stay_or_jump(k, draw)
    table[k - 1, k - 2] += 5
    return table


SHAPES = [
    banded,
    left_to_right,
    scattered,
    stay_or_jump,
    stay_or_jump_with_zeros,
    all_but_stay_or_jump,
]


def twins(scores, table, lengths, dtype=np.float64):
    edges = np.broadcast_to(table, (len(scores) - np.count_nonzero(lengths), *table.shape))
    return [Chain(scores.astype(dtype), t, lengths=lengths) for t in (table, edges)]


@pytest.mark.parametrize(("k", "spread"), [(48, 1), (67, 300), (97, 1), (97, 30)])
@pytest.mark.parametrize("shape", SHAPES)
def test_results_are_the_dense_kernels(shape, k, spread):
    rng, lengths = np.random.default_rng(k), [9, 1, 0, 2, 14]
    scores = spread * rng.normal(size=(sum(lengths), k))
    scores[rng.random(scores.shape) < 0.05] = -np.inf
    ours, dense = twins(scores, shape(k, functools.partial(rng.normal, 0, spread)), lengths)
    for name in "log_partition", "marginals", "filter", "forward", "backward", "entropy":
        assert_allclose(getattr(ours, name)(), getattr(dense, name)(), 1e-11, 1e-10, err_msg=name)
    assert_allclose(ours.expected_transitions(), dense.pairwise_marginals().sum(0), atol=1e-10)
    weights = np.array([-2, 1, 1, 0, 0.5])  # a gradient's may be negative
    counts = [potentials_of(c).expected_counts(weights, with_marginals=True) for c in (ours, dense)]
    for found, expected in zip(*counts, strict=True):
        assert_allclose(found, expected, atol=1e-10)
    assert_allclose(ours.pairwise_marginals(), dense.pairwise_marginals(), atol=1e-10)
    assert_array_equal(ours.sample(3, 0), dense.sample(3, 0))
    for found, expected in zip(ours.viterbi(), dense.viterbi(), strict=True):
        assert_array_equal(found, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("unit", [1, 0.1])  # tenths tie only after rounding
@pytest.mark.parametrize("shape", SHAPES)
def test_ties_fall_as_in_the_dense_kernel(shape, unit, dtype):
    rng, k = np.random.default_rng(0), 83

    def draw(size):
        return unit * rng.integers(-2, 1, size).astype(float)

    ours, dense = twins(draw((60, k)), shape(k, draw), [40, 20], dtype)
    assert_array_equal(ours.viterbi().path, dense.viterbi().path)
    for found, expected in zip(ours.nbest(4)[0], dense.nbest(4)[0], strict=True):
        assert_array_equal(found.path, expected.path)


@pytest.mark.parametrize("shape", [banded, stay_or_jump])
def test_structured_tables_agree_with_the_reference(shape):
    rng, k = np.random.default_rng(1), 81
    scores, table = rng.normal(size=(4, k)), shape(k, functools.partial(rng.normal, 0, 1))
    model = scores.tolist(), [table.tolist()] * 3, [0.0] * k, [0.0] * k
    assert_allclose(Chain(scores, table).marginals(), reference.marginals(*model), atol=1e-12)
    assert Chain(scores, table).viterbi().path.tolist() == reference.viterbi(*model)[0]


@pytest.mark.parametrize("shape", SHAPES)
def test_a_long_sequence_needs_no_lattice_for_the_same_results(shape):
    rng, k = np.random.default_rng(2), 95
    scores, table = rng.normal(size=(3000, k)), shape(k, functools.partial(rng.normal, 0, 1))
    chain = Chain(scores, table, *rng.normal(size=(2, k)))
    alpha, beta, log_z = chain.forward(), chain.backward(), chain.log_partition()
    assert_allclose(log_z, logsumexp(alpha[-1] + beta[-1]), 1e-13)
    assert_allclose(chain.marginals(), np.exp(alpha + beta - log_z), atol=1e-8)
    paths, uniforms = chain.sample(2, 0), np.random.default_rng(0).random((2, 3000))
    for path, drawn in zip(paths, uniforms, strict=True):
        ways = softmax(alpha + np.vstack([table.T[path[1:]], beta[-1]]), axis=1).cumsum(axis=1)
        assert_array_equal(path, (ways <= drawn[:, None]).sum(axis=1))


def test_a_jump_survives_beside_a_label_that_dwarfs_the_rest():
    scores, table = np.zeros((2, 64)), np.where(np.eye(64), -np.inf, 0)
    scores[0, 5], scores[1, 5] = 60, 120  # the best way into 5 is from any of the faint labels
    assert_allclose(Chain(scores, table).log_partition(), 120 + np.log(63))


@pytest.mark.parametrize("table", [left_to_right(90, np.zeros), np.full((90, 90), -np.inf)])
def test_a_sparse_chain_without_a_path_says_so(table):
    scores = np.where(np.eye(90)[[3, 7]], 0, -np.inf)
    chain = Chain(scores, table)
    assert chain.log_partition() == -np.inf
    for method in chain.viterbi, chain.marginals, chain.expected_transitions:
        with pytest.raises(InfeasibleError, match="position 1"):
            method()
    with pytest.raises(InfeasibleError, match="position 1"):
        chain.sample(1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("k", [3, 9, 22, 50])
def test_dense_ties_in_a_batch_are_those_of_the_reference(k, dtype):
    rng, lengths = np.random.default_rng(k), [30, 1, 12, 0, 2, 9]
    scores, table = rng.integers(3, size=(54, k)), rng.integers(3, size=(k, k)).astype(float)
    table[rng.random((k, k)) < 0.2] = -np.inf
    path = Chain(scores.astype(dtype), table, lengths=lengths).viterbi().path
    expected = [
        reference.viterbi(rows.tolist(), [table.tolist()] * (len(rows) - 1), [0] * k, [0] * k)[0]
        for rows in np.split(scores, np.cumsum(lengths))
        if len(rows)
    ]
    assert_array_equal(path, np.concatenate(expected))


@pytest.mark.parametrize("k", [3, 20])
def test_faint_float32_transitions_are_rescaled_in_float64(k, monkeypatch):
    rng, lengths = np.random.default_rng(k), [300, 0, 1, 40, 7]
    scores = (5 * rng.normal(size=(sum(lengths), k))).astype(np.float32)
    table = np.where(np.eye(k), 0, rng.normal(-40, 1, (k, k))).astype(np.float32)
    narrow, wide = (Chain(s, table, lengths=lengths) for s in (scores, scores.astype(float)))
    precisions, engine_for = set(), potentials.engine_for
    monkeypatch.setattr(
        potentials, "engine_for", lambda bits, k: precisions.add(bits) or engine_for(bits, k)
    )
    for name in "marginals", "filter", "forward", "pairwise_marginals", "expected_transitions":
        found = getattr(narrow, name)()
        assert found.dtype == np.float32
        assert_allclose(found, getattr(wide, name)(), 1e-6, 1e-6, err_msg=name)
    assert_allclose(narrow.log_partition(), wide.log_partition(), 1e-12)
    assert precisions == {64}
    Chain(scores, table / 10).filter()
    assert precisions == {32, 64}


def test_a_small_batch_of_many_labels_is_shared_among_threads(monkeypatch):
    rng, shares, share_out = np.random.default_rng(0), [], threads.Team.map

    def spy(team, function, jobs):
        shares.append(min(team.size, len(jobs)))
        return share_out(team, function, jobs)

    scores, table = rng.normal(size=(16 * 20, 200)), rng.normal(size=(200, 200))
    one, two = (Chain(scores, table, lengths=[20] * 16, n_jobs=n) for n in (1, 2))
    expected = one.marginals(), one.expected_transitions()
    monkeypatch.setattr(threads.Team, "map", spy)
    assert_array_equal(two.marginals(), expected[0])
    assert_array_equal(two.expected_transitions(), expected[1])
    assert shares == [2, 2]
