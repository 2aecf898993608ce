"""Viterbi's search with many labels skips most of them, and still gives the dense search's path."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastcrf import Chain

pytestmark = pytest.mark.usefixtures("every_build")


def dense_search(scores, table):
    """Search every move, adding in the kernel's order. Ties go to the lowest label."""
    delta, backs = scores[0], []
    for row in scores[1:]:
        moves = delta[:, None] + table
        backs.append(moves.argmax(axis=0))
        delta = moves.max(axis=0) + row
    path = [delta.argmax()]
    for back in reversed(backs):
        path.append(back[path[-1]])
    return path[::-1], delta.max()


def peaked(rng, m, k):
    """Draw whole numbers of which a few in each row stand out, as a trained model's scores do."""
    return rng.integers(0, 3, (m, k)) + 8.0 * (rng.random((m, k)) < 3 / k)


def allowed_moves(rule, k, rng):
    a, b = np.arange(k)[:, None], np.arange(k)
    return {
        "none": np.ones((k, k), bool),
        "BIO": (b % 2 == 0) | (a // 2 == b // 2),
        "BIOES": np.where(b % 4 < 2, a % 4 % 3 == 0, (a // 4 == b // 4) & (a % 4 % 3 > 0)),
        "families": (b < k // 2) | (a % 5 == b % 5),  # as when I-NP|NN may follow any NP tag
        "dead ends": (b % 7 > 0) & (a % 9 > 0),
        "scattered": rng.random((k, k)) < 0.9,
    }[rule]


@pytest.mark.parametrize("k", [17, 63, 64, 131])
@pytest.mark.parametrize("rule", ["none", "BIO", "BIOES", "families", "dead ends", "scattered"])
@pytest.mark.parametrize(("unit", "offset"), [(1, 0), (0.1, 0), (0.1, 1e13)])
def test_the_path_and_its_ties_are_those_of_the_dense_search(k, rule, unit, offset):
    """Whole numbers tie exactly. Tenths tie but for rounding, which an offset makes coarse."""
    rng = np.random.default_rng(k)
    table = np.where(allowed_moves(rule, k, rng), unit * rng.integers(-1, 2, (k, k)), -np.inf)
    scores = unit * peaked(rng, 500, k) + offset
    path, score = dense_search(scores, table)
    found = Chain(scores, table).viterbi()
    assert_array_equal(found.path, path)
    assert found.score == score


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_pruned_and_dense_steps_mix_in_short_sequences(dtype):
    rng = np.random.default_rng(0)
    table, scores = rng.integers(-2, 3, (40, 40)), peaked(rng, 3000, 40)
    scores[rng.random(3000) < 0.1] = 0  # where no label stands out, most survive
    chain = Chain(scores.astype(dtype), table.astype(dtype), lengths=[20] * 150)
    paths = [dense_search(own, table)[0] for own in np.split(scores, 150)]
    assert_array_equal(chain.viterbi().path, np.concatenate(paths))


def test_labels_that_no_path_reaches_are_passed_over():
    rng = np.random.default_rng(0)
    table = np.where(allowed_moves("families", 100, rng), rng.normal(size=(100, 100)), -np.inf)
    scores = 3 * peaked(rng, 600, 100)
    scores[:, 1:][rng.random((600, 99)) < 0.95] = -np.inf
    assert_array_equal(Chain(scores, table).viterbi().path, dense_search(scores, table)[0])


def test_the_n_best_are_those_of_a_table_for_each_edge():
    rng = np.random.default_rng(0)
    table = np.where(allowed_moves("BIO", 40, rng), rng.normal(size=(40, 40)), -np.inf)
    scores = 3 * peaked(rng, 300, 40) + rng.normal(size=(300, 40))
    pruned, dense = (Chain(scores, own).nbest(20) for own in (table, np.tile(table, (299, 1, 1))))
    assert_array_equal([own.path for own in pruned], [own.path for own in dense])
