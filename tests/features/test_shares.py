"""Lists are read on all threads, and give just what iterators give on one."""

import collections
import threading
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_equal

from fastcrf import CRF
from fastcrf._core.threads import Team
from fastcrf._features import shares
from fastcrf._features.schema import Schema
from fastcrf._linear.training.examples import Partition
from fastcrf._linear.training.training_set import read_training_set


@pytest.fixture(autouse=True, scope="module")
def small_shares():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shares, "SHARE_POSITIONS", 1)
        yield


def outcome(X, y, n_jobs, weights=None, **options):
    try:
        with Team(n_jobs) as team:
            part = Partition.read(X, y, weights, CRF(**options)._structure(), team)
    except ValueError as error:
        return type(error), str(error)
    corpus, labels = part.corpus, part.labels
    arrays = corpus.offsets, corpus.starts, corpus.attributes, corpus.values, corpus.dense
    return part.schema.names(), arrays, list(corpus.numbers), labels.codes, labels.meanings


def assert_read_alike(X, y=None, **options):
    y = [["xyz"[(i + j) % 3] for j in range(len(x))] for i, x in enumerate(X)] if y is None else y
    expected = outcome(iter(X), iter(y), 1, **options)
    for n_jobs in 1, 2, 5:
        assert_equal(outcome(X, y, n_jobs, **options), expected)


def is_read_in_shares(X):
    with Team(3) as team:
        return shares.encode_in_shares(X, Schema(), team) is not None


TEXTS = st.text("ab:\0\x7f\x80é\u07ff\u0800\uffff\U00010000\U0010ffff", max_size=12)
LISTS = st.lists(TEXTS, max_size=3) | st.tuples(TEXTS)
NUMBERS = st.booleans() | st.integers(-(2**31), 2**31 - 1) | st.floats(-9, 9).map(np.float64)
VALUES = TEXTS | LISTS | NUMBERS | st.just(1.0) | st.dictionaries(TEXTS, TEXTS | NUMBERS)
ITEMS = LISTS | st.dictionaries(TEXTS, VALUES, max_size=4)


@given(st.lists(st.lists(ITEMS, max_size=4), max_size=8))
def test_plain_items(X):
    assert is_read_in_shares(X) == any(X)
    assert_read_alike(X)


def nested(depth):
    return {"a": nested(depth - 1)} if depth else "b"


@pytest.mark.parametrize(
    "item",
    [
        *({"a": value} for value in (None, np.nan, 1e300, 2**70, np.ones(2), {"c", "b"}, [1], b"")),
        *({key: False} for key in (3, "\ud800", "x" * (2**20 + 1))),
        *([name] for name in ("\udcff", "\ud800", np.str_("é"), "é" * 2**19, "x" * (2**20 + 1))),
        *map(nested, (7, 8, 40)),
        ["x" * 30_000] * 200,
        collections.OrderedDict(a="b"),
        "word",
        None,
    ],
    ids=lambda item: type(item).__name__,
)
def test_unusual_and_bad_items(item):
    assert_read_alike([[["a"]], [["b"], item], [["c"]], [item]])


@pytest.mark.parametrize("x", [(["b"],), np.eye(1), "b"])
def test_unusual_sequences(x):
    assert_read_alike([[["a"]], x])


@pytest.mark.parametrize(
    "labels", [[1], [None], [{"x", "w"}], None, ("é",), ["\udcff"], [b"x"], [np.nan], [], "x"]
)
@pytest.mark.parametrize("last", ["c", 3])
@pytest.mark.parametrize("options", [{}, {"template": "words"}])
def test_unusual_labels_and_which_mistake_comes_first(labels, last, options):
    assert_read_alike([[["a"]], [["b"]], [[last]]], [["x"], labels, ["y"]], **options)


@pytest.mark.parametrize("weights", [[1, 0, 2], [0, 1, 2], [0, 0, 0], [1, 0], [1, 0, 1, 1]])
@pytest.mark.parametrize("y", [[["x"], ["y"], ["z"]], [["x"], ["y"], []], [["x"], ["y"]]])
def test_weights_and_lengths(weights, y):
    assert_read_alike([[["a"]], [None], [["c"]]], y, weights=np.array(weights, float))


@pytest.mark.parametrize("template", ["words", "characters"])
def test_templates(template):
    X = [[f"W{i * j % 97}é" for j in range(i % 30)] for i in range(900)]
    assert_read_alike(X if template == "words" else list(map("".join, X)), template=template)


def long_sequences():
    items = [{"a": str(j % 9999), "b" * 70: 1 + (j == 60_000)} for j in range(80_000)]
    return [[], items, [{}] * 70_000, [], items[::-1], []]


def test_batches_end_within_sequences():
    X = long_sequences()
    assert is_read_in_shares(X)
    assert_read_alike(X)


def test_statistics_do_not_depend_on_the_threads():
    X = [[[str(i * j % 999) for j in range(50)]] * 9 for i in range(2000)]
    y = [[str(i % 37)] * 8 + [{"0", "1"}] for i in range(2000)]
    with Team(3) as team:
        results = [read_training_set(X, y, None, CRF()._structure(), t) for t in (Team(1), team)]
    assert_equal(*(tuple(data.statistics) for data in results))


def test_tracing_memory_does_not_make_the_threads_wait_for_the_gil():
    X = long_sequences()
    tracemalloc.start()
    try:
        assert is_read_in_shares(X)
    finally:
        tracemalloc.stop()


def test_another_thread_may_change_the_data():
    X, done = long_sequences(), threading.Event()
    y = [["x"] * len(x) for x in X]

    def change():
        while not done.wait(1e-4):
            X[1][:] = [{"a": str(j)} for j in range(len(X[1]) // 2 or 80_000)]

    (changer := threading.Thread(target=change)).start()
    try:
        for _ in range(3):
            outcome(X, y, 3)
    finally:
        done.set()
        changer.join()
