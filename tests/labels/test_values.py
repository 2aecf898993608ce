import collections

import numpy as np
import pytest

from fastcrf._core.limits import MAX_NESTING
from fastcrf._labels.values import distinct_labels, find_labels, in_order, label_array, plain_label


def test_numpy_scalars_become_pythons_own_even_in_tuples():
    label = plain_label((np.int8(1), np.str_("a"), np.True_, np.float32(0.5)))
    assert label == (1, "a", True, 0.5)
    assert list(map(type, label)) == [int, str, bool, float]


def test_a_named_tuple_keeps_its_type():
    pair = collections.namedtuple("Pair", "tag case")("N", 1)
    assert plain_label(pair) is pair


@pytest.mark.parametrize("value", [None, np.nan, np.inf, 1j, ["a"], ("a", None)])
def test_what_is_not_a_label(value):
    with pytest.raises(TypeError):
        plain_label(value)


def test_tuples_nest_up_to_the_limit():
    label = "a"
    for _ in range(MAX_NESTING):
        label = (label,)
    assert plain_label(label) == label
    with pytest.raises(TypeError):
        plain_label((label,))


def test_labels_are_sorted_only_where_they_compare():
    assert in_order(["b", "a"]) == ["a", "b"]
    assert in_order(["b", 1, "a"]) == ["b", 1, "a"]


@pytest.mark.parametrize("labels", [["a"], ["b", 1, (2,)]])
def test_a_list_of_labels_may_reach_either_bound(labels):
    assert distinct_labels(labels, "classes", 3) == labels


@pytest.mark.parametrize("labels", [[], ["a", "a"], ["a", None], [1, 2, 3, 4], "ab", 3])
def test_a_bad_list_of_labels_is_refused(labels):
    with pytest.raises(ValueError, match="classes must be 1 to 3 distinct"):
        distinct_labels(labels, "classes", 3)


def test_an_unknown_label_is_found_at_minus_one():
    assert find_labels("bza", ["a", "b"]).tolist() == [1, -1, 0]


@pytest.mark.parametrize(
    ("labels", "kind"),
    [
        ([True, False], "b"),
        ([0.5], "f"),
        ([-1, 2**63 - 1], "i"),
        ([-1, 2**63], "O"),
        ([1, 2.5], "O"),
        ([(1, 2), (3, 4)], "O"),
    ],
)
def test_labels_come_out_of_an_array_as_they_went_in(labels, kind):
    array = label_array(labels)
    assert array.dtype.kind == kind
    assert repr(array.tolist()) == repr(labels)
