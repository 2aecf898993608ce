"""Every build of the engine against enumeration and the reference."""

import functools

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import entr, softmax

from fastcrf import Chain, InfeasibleError
from fastcrf._chain import reference
from tests.oracles import Case, Enumeration, random_case, tiny_cases

pytestmark = pytest.mark.usefixtures("every_build")
assert_close = functools.partial(assert_allclose, rtol=0, atol=1e-10)


@given(tiny_cases)
def test_distribution_agrees_with_enumeration(case):
    truth, chain = Enumeration(case), case.chain()
    assert_close(chain.log_partition(), truth.log_z)
    if not truth.feasible:
        for method in chain.viterbi, chain.marginals, chain.pairwise_marginals, chain.entropy:
            with pytest.raises(InfeasibleError):
                method()
        return
    assert_close(chain.marginals(), truth.marginals())
    assert_close(chain.pairwise_marginals(), truth.pairs())
    assert_close(chain.expected_transitions(), truth.pairs().sum(axis=0))
    assert_close(chain.entropy(), entr(truth.p).sum())
    assert_close(chain.score(truth.paths[-1]), truth.scores[-1])
    assert_close(chain.log_probability(truth.paths[0]), truth.scores[0] - truth.log_z)
    possible = np.eye(truth.k)[truth.paths[truth.scores > -np.inf]].any(axis=0)
    assert not chain.marginals()[~possible].any()


@given(tiny_cases, st.sampled_from([1, 3, 40, 10**12]))
def test_best_paths_agree_with_enumeration(case, n):
    truth, chain = Enumeration(case), case.chain()
    assume(truth.feasible)
    best = chain.nbest(n)
    assert chain.viterbi().path.tolist() == best[0].path.tolist() == truth.best()
    assert chain.viterbi().score == best[0].score
    assert_close([d.score for d in best], np.sort(truth.scores[truth.scores > -np.inf])[::-1][:n])
    assert_close([d.score for d in best], [chain.score(d.path) for d in best])
    assert len({tuple(d.path) for d in best}) == len(best)


@given(tiny_cases, st.integers(0, 10**6))
def test_constraints_and_spans_agree_with_enumeration(case, seed):
    truth, chain, rng = Enumeration(case), case.chain(), np.random.default_rng(seed)
    assume(truth.feasible)
    mask = rng.random(case.scores.shape) < 0.7
    fits = mask[np.arange(truth.m), truth.paths]
    constrained = chain.constrain(mask).log_partition()
    assert_close(constrained, np.logaddexp.reduce(truth.scores[fits.all(axis=1)], initial=-np.inf))
    first, stop = np.sort(rng.choice(truth.m + 1, 2, replace=False))
    expected = truth.p[fits[:, first:stop].all(axis=1)].sum()
    assert_close(chain.span_probability(first, mask[first:stop]), expected)
    labels = truth.best()[first:stop]
    expected = truth.p[(truth.paths[:, first:stop] == labels).all(axis=1)].sum()
    assert_close(chain.span_probability(first, labels), expected)


@pytest.mark.parametrize("shared", [True, False])
def test_samples_follow_the_distribution(shared):
    case = random_case(np.random.default_rng(3), 4, 3, shared=shared)
    case.transitions[..., 0, 1] = case.scores[2, 2] = -np.inf
    p, n = Enumeration(case).p, 40_000
    samples = case.chain().sample(n, random_state=0)
    counts = np.bincount(samples @ [27, 9, 3, 1], minlength=81)
    assert not counts[p == 0].any()
    assert (abs(counts - n * p) <= 4.5 * np.sqrt(n * p) + 1).all()
    assert_array_equal(samples, case.chain().sample(n, random_state=0))


@functools.cache
def solved(k, shared, spread):
    case = random_case(np.random.default_rng(k), 70 if k < 10 else 5, k, spread, shared=shared)
    if spread > 1 and k > 1:
        case.transitions[..., 0, 1:] = case.scores[1, -1] = -np.inf
    scores, tables, start, end = model = case.lists()
    messages = reference.forward(scores, tables, start), reference.backward(scores, tables, end)
    return case, messages, reference.viterbi(*model), np.array(reference.pairwise_marginals(*model))


@pytest.mark.parametrize("k", [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 25, 33, 49, 65])
@pytest.mark.parametrize(("shared", "spread"), [(True, 1), (False, 1), (True, 200), (False, 200)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_each_width_agrees_with_the_reference(k, shared, spread, dtype):
    case, (alpha, beta), (path, score), pairs = solved(k, shared, spread)
    chain, epsilon = case.chain(dtype), np.finfo(dtype).eps
    # The reference's logs reach m · spread. The kernels' reach as far as a label falls behind.
    behind = max(np.ma.masked_invalid(rows).ptp(axis=1).max() for rows in (alpha, beta))
    error = 30 * max(spread, behind) * epsilon + 1000 * spread * np.finfo(float).eps
    close = functools.partial(assert_allclose, rtol=10 * epsilon, atol=error)
    assert chain.marginals().dtype == chain.forward().dtype == dtype
    assert chain.viterbi().path.tolist() == path
    close(chain.viterbi().score, score)
    close(chain.log_partition(), reference.log_partition(alpha, case.end))
    close(chain.forward(), alpha)
    close(chain.backward(), beta)
    close(chain.filter(), softmax(alpha, axis=1))
    close(chain.marginals(), softmax(np.add(alpha, beta), axis=1))
    close(chain.pairwise_marginals(), pairs)
    close(chain.expected_transitions() / len(pairs), pairs.mean(axis=0))


@functools.cache
def decoded(k):
    rng = np.random.default_rng(k)
    case = random_case(rng, 8, k, 3, shared=True)
    for logs in case.scores, case.transitions, case.start, case.end:
        logs.round(out=logs)  # so that paths tie
    case.transitions[rng.random((k, k)) < 0.3] = -np.inf
    case.scores[3:5, :-2] -= 50  # so that the best path visits the last tile
    return case, reference.viterbi(*case.lists())


@pytest.mark.parametrize("k", [257, 273, 290])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_viterbi_on_a_table_large_enough_to_pack(k, dtype):
    case, expected = decoded(k)
    for found in case.chain(dtype).viterbi(), case.chain(dtype).nbest(2)[0]:
        assert (found.path.tolist(), found.score) == tuple(expected)


@pytest.mark.parametrize("k", [2, 4, 11, 30])
@pytest.mark.parametrize("shared", [True, False])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_sequence_gets_the_same_bits_alone_and_in_a_batch(k, shared, dtype):
    rng = np.random.default_rng(k)
    lengths = [0, 1, 0, 70, 300, *rng.integers(0, 9, 40), 0]
    cases = [
        random_case(rng, m, k, rng.choice([1, 1, 1, 400]), shared=shared) for m in lengths if m
    ]
    for case in cases:
        case.start, case.end = cases[0].start, cases[0].end
        case.transitions = cases[0].transitions if shared else case.transitions
    if shared:
        cases[0].transitions[0, 1:] = cases[0].transitions[1:, 0] = -np.inf
    tables = cases[0].transitions if shared else np.concatenate([case.tables for case in cases])
    scores = np.concatenate([case.scores for case in cases]).astype(dtype)
    batch = Chain(scores, tables, cases[0].start, cases[0].end, lengths)
    alone, filled = [case.chain(dtype) for case in cases], np.flatnonzero(lengths)
    for name in "marginals", "filter", "forward", "backward", "pairwise_marginals":
        assert_array_equal(
            getattr(batch, name)(), np.concatenate([getattr(c, name)() for c in alone])
        )
    for name in "log_partition", "entropy":
        assert_array_equal(getattr(batch, name)()[filled], [getattr(c, name)() for c in alone])
        assert not np.delete(getattr(batch, name)(), filled).any()
    path, best = batch.viterbi(), batch.nbest(3)
    assert_array_equal(path.path, np.concatenate([c.viterbi().path for c in alone]))
    assert_allclose(batch.score(path.path), path.score, rtol=1e-4)
    assert [[d.score for d in best[s]] for s in filled] == [
        [d.score for d in c.nbest(3)] for c in alone
    ]
    assert batch.span_probability(3, [1, 1]) == alone[1].span_probability(2, [1, 1])
    weights = rng.normal(size=len(lengths)) * (rng.random(len(lengths)) < 0.8)
    expected = sum(
        w * c.expected_transitions() for w, c in zip(weights[filled], alone, strict=True)
    )
    eps = np.finfo(dtype).eps
    assert_allclose(batch.expected_transitions(weights), expected, 32 * eps, 3000 * eps)


def test_results_do_not_depend_on_threads():
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 40, 900)
    scores, table = rng.normal(size=(lengths.sum(), 20)), rng.normal(size=(20, 20))
    one, many = (Chain(scores, table, lengths=lengths, n_jobs=n) for n in (1, 3))
    for name in "marginals", "log_partition", "expected_transitions", "forward":
        assert_array_equal(getattr(one, name)(), getattr(many, name)())
    assert_array_equal(one.viterbi().path, many.viterbi().path)
    assert_array_equal(one.sample(2, 0), many.sample(2, 0))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_label_that_underflowed_can_be_the_only_one_left(dtype):
    stay = np.where(np.eye(2), 0, -np.inf)
    case = Case(np.array([[0, -800], [0, 0], [-np.inf, 0]]), stay, np.zeros(2), np.zeros(2))
    assert case.chain(dtype).log_partition() == -800
    assert_array_equal(case.chain(dtype).marginals(), [[0, 1]] * 3)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_label_that_is_lost_from_both_ends_can_win_in_the_middle(dtype):
    second = np.repeat([-10.0, 10.0, -10.0], [80, 200, 80])
    chain = Chain(np.c_[0 * second, second].astype(dtype), np.where(np.eye(2), 0, -np.inf))
    assert_allclose(chain.log_partition(), 400)
    assert_allclose(chain.marginals()[:, 1], 1)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("spread", [1, 1e4])
@pytest.mark.slow
def test_a_million_positions(dtype, spread):
    rng = np.random.default_rng(0)
    chain = Chain(rng.uniform(-spread, spread, (10**6, 3)).astype(dtype), rng.normal(size=(3, 3)))
    assert_allclose(chain.marginals().sum(axis=1), 1, atol=100 * np.finfo(dtype).eps)
    assert_allclose(chain.expected_transitions().sum(), 10**6 - 1, rtol=1e-5)


@functools.cache
def long_case():
    """Long and wide enough to be smoothed in place, in every build."""
    case = random_case(np.random.default_rng(0), 15_425, 17, 3, shared=True)
    case.scores[::7, 2] = case.transitions[3, 4] = -np.inf
    return case, np.array(reference.marginals(*case.lists()))


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-10), (np.float32, 1e-5)])
@pytest.mark.slow
def test_a_long_sequence_agrees_with_the_reference(dtype, error):
    case, expected = long_case()
    assert_allclose(case.chain(dtype).marginals(), expected, atol=error)


@pytest.mark.parametrize(("dtype", "error"), [(np.float64, 1e-9), (np.float32, 1e-4)])
@pytest.mark.parametrize("m", [8000, 8001, 8002])
@pytest.mark.parametrize("trouble", [None, "weak", "lost", "dead"])
def test_long_sequences_among_short_ones(dtype, error, m, trouble):
    case, lengths = random_case(np.random.default_rng(m), 2 * m + 9, 33), [0, 4, m, 5, m]
    scores, table = case.scores.astype(dtype), np.random.default_rng(0).normal(size=(33, 33))
    if trouble:  # only label 0 leads to label 1
        table[1:, 1] = -np.inf
        scores[99, 0] = {"weak": -40, "lost": -800, "dead": -np.inf}[trouble]
        scores[100, np.arange(33) != 1] = -np.inf
    batch = Chain(scores, table, case.start, case.end, lengths)
    if trouble == "dead":
        with pytest.raises(InfeasibleError, match=r"sequence 2 .* position 96"):
            batch.marginals()
        return
    in_logs = Chain(scores.astype(float), table, case.start, case.end, lengths)
    marginals = batch.marginals()
    assert_allclose(marginals, softmax(in_logs.forward() + in_logs.backward(), axis=1), atol=error)
    assert_array_equal(marginals[-m:], Chain(scores[-m:], table, case.start, case.end).marginals())


def test_float32_keeps_its_precision_over_a_long_chain():
    rng = np.random.default_rng(0)
    scores, table = rng.normal(-10, 1, (10**6, 4)).astype(np.float32), rng.normal(size=(4, 4))
    single, double = Chain(scores, table), Chain(scores.astype(float), table)
    assert (single.viterbi().path != double.viterbi().path).mean() < 1e-4
    assert_allclose(single.viterbi().score, double.viterbi().score, rtol=1e-6)
    assert_allclose(single.log_partition(), double.log_partition(), rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_the_most_negative_number_works_as_a_mask(dtype):
    rng = np.random.default_rng(0)
    scores, mask = rng.normal(size=(9, 3)).astype(dtype), rng.random((9, 3)) < 0.3
    mask[:, 0], table = False, np.where([[0, 1, 0]] * 3, np.finfo(dtype).min, 0)
    masked = Chain(np.where(mask, np.finfo(dtype).min, scores), table)
    exact = Chain(scores, np.where(table, -np.inf, 0)).constrain(~mask)
    assert_allclose(masked.marginals(), exact.marginals(), atol=1e-6)
    assert_allclose(masked.entropy(), exact.entropy(), atol=1e-5)


@pytest.mark.usefixtures("every_build")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("spread", [1, 10, 100, 400])
@pytest.mark.parametrize("k", [3, 10])
def test_left_to_right_chains_at_every_degree_of_underflow(k, spread, dtype):
    scores = (spread * np.random.default_rng(k).normal(size=(60, k))).astype(dtype)
    table = np.where(np.eye(k) + np.eye(k, k=1), 0, -np.inf)
    start = [0] + [-np.inf] * (k - 1)
    expected = reference.marginals(scores.tolist(), [table.tolist()] * 59, start, [0] * k)
    tolerance = 1e-10 if dtype is np.float64 else 1e-5 * spread
    assert_allclose(Chain(scores, table, start).marginals(), expected, atol=tolerance)
