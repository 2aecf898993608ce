"""Chains of few labels, whose sequences and stretches share the lanes of a vector."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastcrf import Chain, InfeasibleError
from fastcrf._chain import reference

pytestmark = pytest.mark.usefixtures("every_build")


def logs(probabilities):
    with np.errstate(divide="ignore"):
        return np.log(probabilities)


def sticky(k, leaving):
    return logs((1 - leaving) * np.eye(k) + leaving / k)


def blanked(scores, rng):
    """Forbid a tenth of the labels, though never the first."""
    return np.where(
        (rng.random(scores.shape) < 0.1) & (np.arange(scores.shape[1]) > 0), -np.inf, scores
    )


def with_a_gap(scores):
    scores[len(scores) // 5 : 4 * len(scores) // 5] = 0
    return scores


# Each gives scores and a table, from normal scores. Between them they take every way to a seam.
CASES = {
    "forgetful": lambda s, k, rng: (s, rng.normal(size=(k, k))),
    "sticky": lambda s, k, rng: (s / 2, sticky(k, 0.01)),
    "never forgets": lambda s, k, rng: (s / 100, sticky(k, 1e-5)),
    "a gap": lambda s, k, rng: (with_a_gap(3 * s), sticky(k, 0.001)),
    "forbidden labels": lambda s, k, rng: (blanked(s, rng), rng.normal(size=(k, k))),
    "left to right": lambda s, k, rng: (s, logs(np.eye(k) + np.eye(k, k=1) / 100)),
    "a cycle": lambda s, k, rng: (s, logs(np.roll(np.eye(k), 1, axis=1))),
    "huge scores": lambda s, k, rng: (1e3 * s, 400 * rng.normal(size=(k, k))),
    "faint states win later": lambda s, k, rng: (
        s + np.outer(np.where(np.arange(len(s)) < len(s) // 3, -5, 5), np.arange(k)),
        logs(np.eye(k)),
    ),
}


def case(name, m, k):
    rng = np.random.default_rng([m, k])
    return *CASES[name](rng.normal(size=(m, k)), k, rng), *rng.normal(size=(2, k))


def for_reference(scores, table, start, end):
    return scores.tolist(), [table.tolist()] * (len(scores) - 1), start.tolist(), end.tolist()


def with_a_table_for_each_edge(scores, table, start, end, lengths=None):
    """The same chain, in a form that the lanes never take."""
    n_edges = len(scores) - np.count_nonzero([1] if lengths is None else lengths)
    tables = np.broadcast_to(table, (n_edges, *table.shape))
    return Chain(scores, tables, start, end, lengths=lengths)


@pytest.mark.parametrize("name", CASES)
def test_a_cut_sequence_matches_the_reference(name):
    arrays = case(name, 1203, 3)
    chain, plain = Chain(*arrays), for_reference(*arrays)
    log_z = reference.log_partition(reference.forward(*plain[:3]), plain[3])
    assert_allclose(chain.log_partition(), log_z, 1e-12)
    assert_allclose(
        chain.marginals(), reference.marginals(*plain), atol=1e-7 if "huge" in name else 1e-9
    )


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("k", [1, 2, 4, 5, 8, 9, 14])
def test_long_sequences_match_the_lattice(name, k):
    arrays = case(name, 9001, k)
    chain, plain = Chain(*arrays), with_a_table_for_each_edge(*arrays)
    assert_allclose(chain.log_partition(), plain.log_partition(), 1e-12)
    assert_allclose(chain.marginals(), plain.marginals(), atol=1e-10)
    path, score = chain.viterbi()
    assert_allclose([score, chain.score(path)], plain.viterbi().score, 1e-12)
    if name != "a gap":  # which has paths that tie but for rounding
        assert_array_equal(path, plain.viterbi().path)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("k", [2, 7, 16, 32])
def test_a_sequence_has_the_same_bits_in_any_company(name, k):
    lengths = [5, 0, 70, 1, 1100, 5, 5, 64, 9, 5, 2, 5, 1025, 130]
    scores, *chain = case(name, sum(lengths), k)
    batch = Chain(scores, *chain, lengths=lengths)
    alone = [Chain(part, *chain) for part in np.split(scores, np.cumsum(lengths)[:-1])]
    assert_array_equal(batch.log_partition(), [each.log_partition() for each in alone])
    assert_array_equal(batch.marginals(), np.concatenate([each.marginals() for each in alone]))
    plain = with_a_table_for_each_edge(scores, *chain, lengths)
    assert_allclose(batch.marginals(), plain.marginals(), atol=1e-10)


@pytest.mark.parametrize("name", ["forgetful", "sticky", "never forgets", "a gap"])
def test_threads_share_one_sequence_and_change_no_bit(name):
    one, many = (Chain(*case(name, 140_000, 3), n_jobs=n) for n in (1, 3))
    assert_array_equal(one.marginals(), many.marginals())
    assert one.log_partition() == many.log_partition()
    assert_array_equal(one.viterbi().path, many.viterbi().path)
    assert one.viterbi().score == many.viterbi().score


@pytest.mark.parametrize("k", [2, 3, 13])
def test_ties_along_a_long_sequence_go_to_the_lowest_label(k):
    rng = np.random.default_rng(k)
    arrays = [rng.integers(2, size=shape).astype(float) for shape in [(8200, k), (k, k), k, k]]
    expected = with_a_table_for_each_edge(*arrays).viterbi()
    assert_array_equal(Chain(*arrays).viterbi().path, expected.path)
    assert Chain(*arrays).viterbi().score == expected.score
    if k == 2:
        assert expected.path.tolist() == reference.viterbi(*for_reference(*arrays))[0]


def test_float32_is_widened_as_it_is_read():
    arrays = [array.astype(np.float32) for array in case("sticky", 9000, 3)]
    narrow, wide = Chain(*arrays), Chain(*(array.astype(float) for array in arrays))
    assert_array_equal(narrow.marginals(), wide.marginals().astype(np.float32))
    assert_array_equal(narrow.viterbi().path, wide.viterbi().path)


@pytest.mark.parametrize("method", ["marginals", "viterbi"])
@pytest.mark.parametrize("row", [0, 2250, 8999])
def test_a_long_sequence_with_no_path_is_named(method, row):
    scores, *chain = case("forgetful", 9010, 3)
    scores[10 + row] = -np.inf
    batch = Chain(scores, *chain, lengths=[10, 9000])
    assert np.isinf(batch.log_partition()).tolist() == [False, True]
    with pytest.raises(InfeasibleError, match=f"sequence 1 .* position {row} "):
        getattr(batch, method)()
