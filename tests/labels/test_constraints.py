import numpy as np
import pytest

from fastcrf._labels.coding import LabelReader
from fastcrf._labels.constraints import check_option, forbidden_by, neighbours, require_legal

PAIRS = [(None, "a"), ("a", "a"), ("a", "b"), ("b", None)]


@pytest.mark.parametrize("option", ["bio", {("a", "b"): 1}, ["ab"], [("a", "b", "c")], 3])
def test_a_bad_option_is_refused(option):
    with pytest.raises(ValueError, match="constraints must be one of"):
        check_option(option)


def test_the_boundaries_are_free_until_a_pair_names_them():
    free = forbidden_by([("a", "b"), ("a", "unseen"), ("unseen", "a")], ["a", "b"])
    assert free.tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 0]]
    assert forbidden_by(PAIRS, ["a", "b"]).tolist() == [[0, 0, 1], [1, 1, 0], [0, 1, 1]]


def test_neighbours_pass_over_empty_sequences():
    previous, is_last = neighbours(np.array([0, 0, 2, 2, 3, 3]), np.array([0, 1, 0]), 2)
    assert previous.tolist() == [2, 0, 2]
    assert is_last.tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["b", "b"], "sequence 7, position 0.* 'b' come first"),
        (["a", "b", "a", "b"], "sequence 7, position 2.* 'a' follow 'b'"),
        (["a", "a"], "sequence 7, position 1.* 'a' end a sequence"),
        (["a", "b", None], "under the constraints, .*sequence 7"),
    ],
)
def test_labels_that_break_the_constraints_are_placed(labels, message):
    reader = LabelReader("y")
    reader.add(4, [None, "b"], 2)
    reader.add(7, labels, len(labels))
    allowed, offsets = reader.coded().allowed(["a", "b"]), np.array([0, 2, 2 + len(labels)])
    with pytest.raises(ValueError, match=message):
        require_legal(allowed, offsets, [4, 7], ["a", "b"], PAIRS)
