import numpy as np
import pytest

from fastcrf._labels.allowed import ANY, AllowedLabels

# Label 0, label 2, anything, {0, 1}, and a set that holds only label 1.
LABELS = AllowedLabels(
    np.array([0, 2, ANY, ~1, ~2], np.int32), np.array([[1, 1, 1], [1, 1, 0], [0, 1, 0]], bool)
)


def test_flags():
    assert LABELS.flags().tolist() == [[1, 0, 0], [0, 0, 1], [1, 1, 1], [1, 1, 0], [0, 1, 0]]


def test_a_set_of_one_is_certain():
    assert LABELS.certain().tolist() == [0, 2, -1, -1, 1]


def test_only_sets_make_labels_partial():
    assert [LABELS.take([row]).is_partial for row in range(5)] == [False, False, True, True, True]
    assert not LABELS.take([]).is_partial


def test_accuracy_leaves_out_unknown_positions():
    path = np.array([0, 1, 0, 1, 1])
    assert LABELS.accuracy(path) == 3 / 4
    assert LABELS.accuracy(path, np.array([1.0, 5, 100, 1, 1])) == 3 / 8
    assert LABELS.accuracy(np.array([1, 2, 0, 2, 0])) == 1 / 4


def test_accuracy_needs_a_label():
    with pytest.raises(ValueError, match="no position has a label"):
        LABELS.take([2]).accuracy(np.array([0]))
