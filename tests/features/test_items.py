"""Every form of input gives the same model; bad input is named."""

import collections
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from fastcrf import CRF
from fastcrf._features import encoding
from tests.oracles import all_weights, flatten, toy_corpus

X, Y = toy_corpus()
NAMES = CRF().fit(X, Y).attributes_
MATRICES = [np.array([[flatten(item).get(name, 0) for name in NAMES] for item in x]) for x in X]


def attributes_of(item):
    return CRF().fit([[item]], [["x"]]).attributes_


@pytest.mark.parametrize(
    ("item", "names"),
    [
        (
            {"a": "b", "c": 2, "d": True, "e": np.float32(0.5), "f": ""},
            ["a:b", "c", "d", "e", "f:"],
        ),
        ({"a": False, "b": 0.0, "c": np.bool_(True)}, ["c"]),
        ({"a": {"b": "c", "d": {"e": 1}}, "f": ["g", b"h"]}, ["a:b:c", "a:d:e", "f:g", "f:h"]),
        ({"a": "b", "a:b": 1, b"c": {"e", "d"}}, ["a:b", "c:d", "c:e"]),
        ({"v": np.array([1, 0, 2])}, ["v:0", "v:1", "v:2"]),
        (collections.Counter("aab"), ["a", "b"]),
        (("a", np.str_("é"), "", "a\0b", "x" * 999), ["a", "é", "", "a\0b", "x" * 999]),
        (np.array(["a", "b"]), ["a", "b"]),
        ([b"\xff", "\udcff"], ["\udcff"]),
    ],
)
def test_items_are_named_as_crfsuite_names_them(item, names):
    assert attributes_of(item) == names


@pytest.mark.parametrize("positions", [8192, 7])
@pytest.mark.parametrize(
    "options", [{}, {"min_count": 3}, {"all_transitions": False, "edge": True}]
)
def test_dicts_arrays_sparse_matrices_and_embeddings_agree(positions, options, monkeypatch):
    monkeypatch.setattr(encoding, "PIECE_POSITIONS", positions)
    forms = [
        (X, "size"),
        (MATRICES, NAMES.index("size")),
        ([sparse.coo_matrix(x) for x in MATRICES], NAMES.index("size")),
        ([[{"v": row} for row in x] for x in MATRICES], f"v:{NAMES.index('size')}"),
    ]
    results = []
    for data, edge in forms:
        crf = CRF(tol=1e-13, edge_features=[edge] if "edge" in options else None)
        crf.set_params(**{k: v for k, v in options.items() if k != "edge"}).fit(iter(data), iter(Y))
        results.append(
            (crf.objective_, crf.state_weights_.nnz, np.concatenate(crf.predict_proba(data)))
        )
    for objective, n_weights, marginals in results[1:]:
        assert (objective, n_weights) == (pytest.approx(results[0][0], rel=1e-10), results[0][1])
        assert_allclose(marginals, results[0][2], atol=1e-5)


def test_dense_and_sparse_matrices_stand_in_for_each_other():
    forms = MATRICES, [sparse.csr_array(x) for x in MATRICES]
    for trained, asked in forms, forms[::-1]:
        crf = CRF().fit(trained, Y)
        assert crf.predict([[], *asked]) == [[], *crf.predict(trained)]


def test_embeddings_may_be_missing_late_or_spelled_out(monkeypatch):
    monkeypatch.setattr(encoding, "PIECE_POSITIONS", 7)
    rng = np.random.default_rng(0)
    keys = [["u"] * (i > 5) + ["v"] * (i > 20 and i % 2) for i in range(len(X))]
    arrays = [
        [{**t, **{key: rng.normal(size=2) for key in some}} for t in x]
        for x, some in zip(X, keys, strict=True)
    ]
    spelled = [
        [{k: dict(zip("01", v, strict=True)) if k in "uv" else v for k, v in t.items()} for t in x]
        for x in arrays
    ]
    models = [CRF(tol=1e-13).fit(data, Y) for data in (arrays, spelled)]
    assert_allclose(models[0].objective_, models[1].objective_, rtol=1e-10)
    for crf in models:
        assert_allclose(crf.chain(arrays).marginals(), crf.chain(spelled).marginals(), atol=1e-12)
        assert crf.predict(arrays[-1:]) == crf.predict(spelled)[-1:]


def test_a_repeated_attribute_counts_each_time():
    twice, doubled = ([[item, ["b"]]] for item in (["a", "a"], {"a": 2}))
    assert_allclose(
        *(all_weights(CRF(tol=1e-12).fit(X, [[0, 1]])) for X in (twice, doubled)), atol=1e-6
    )


def test_an_attribute_that_is_always_negative_is_learned():
    crf = CRF().fit([[{"a": -1.0}], [{}]] * 9, [["x"], ["y"]] * 9)
    assert crf.state_weights_[0, 0] < -0.5
    assert crf.predict([[{"a": -1.0}], [{}]]) == [["x"], ["y"]]


def test_options_decide_which_weights_exist():
    X, y = [[["a", "c"], ["b"], ["a"]]], [["x", "y", "y"]]
    assert CRF().fit(X, y).state_weights_.nnz == 4
    assert CRF(all_states=True).fit(X, y).state_weights_.nnz == 6
    assert CRF(min_count=2).fit(X, y).attributes_ == ["a"]
    crf = CRF(all_transitions=False, boundaries=False, edge_features=["a"]).fit(X, y)
    assert_array_equal(crf.transitions_ != 0, [[0, 1], [0, 1]])
    assert_array_equal(crf.edge_weights_["a"] != 0, [[0, 0], [0, 1], [0, 0]])
    assert not np.r_[crf.start_, crf.end_].any()


def test_edge_features_learn_what_state_features_cannot():
    flips = np.random.default_rng(0).integers(2, size=(80, 8))
    flips[:, 0] = 0
    X, y = [[{"flip": str(f)} for f in row] for row in flips], flips.cumsum(axis=1) % 2
    assert CRF().fit(X, y).score(X, y) < 0.8
    assert CRF(edge_features=["flip"]).fit(X, y).score(X, y) == 1


def test_generators_are_read_once_and_not_held():
    class Item(dict):
        pass

    alive = []

    def sequences():
        for x in X:
            assert sum(ref() is not None for ref in alive) <= 1
            items = [Item(item) for item in x]
            alive.append(weakref.ref(items[0]))
            yield items

    assert_array_equal(all_weights(CRF().fit(sequences(), iter(Y))), all_weights(CRF().fit(X, Y)))


def test_a_generator_may_refill_one_array():
    def refilled():
        buffer = np.empty((9, len(NAMES)))
        for x in MATRICES:
            buffer[: len(x)] = x
            yield buffer[: len(x)]

    assert CRF().fit(refilled(), Y).objective_ == CRF().fit(MATRICES, Y).objective_


def test_many_distinct_attributes_keep_their_order():
    names = [f"{i:x}" * (1 + i % 5) + "." * (i % 5) for i in range(150_000)]
    X = [[names[i : i + 50]] for i in range(0, len(names), 50)] * 2
    assert CRF().fit(X, [[i % 2] for i in range(len(X))]).attributes_ == names


def test_labels_come_back_as_they_went_in():
    crf = CRF().fit([[["a"], ["b"]]], [np.array([7, 3])])
    assert [(label, type(label)) for label in crf.classes_] == [(3, int), (7, int)]
    assert CRF().fit([[["a"], ["b"]]], [["z", 1]]).classes_ == ["z", 1]


def test_unknown_attributes_are_skipped_and_unknown_labels_are_errors():
    crf = CRF().fit([[["a"], ["b"]]] * 5, [["x", "y"]] * 5)
    assert crf.score([[["a", "new"], ["b"]]], [["x", "never seen"]]) == 0.5
    assert crf.predict([]) == crf.predict_proba([]) == crf.chain([]).nbest(1) == []
    assert crf.predict([[]]) == [[]]


def cyclic():
    item = {}
    item["again"] = item
    return item


@pytest.mark.parametrize(
    ("item", "message"),
    [
        ({"a": {"b": np.nan}}, "key 'a:b' is nan"),
        ({"a": -np.inf}, "key 'a' is -inf"),
        ({"a": 10**400}, "key 'a' is"),
        ({"a": 1j}, "key 'a' is 1j"),
        ({"a": [1.0, 2.0]}, "key 'a'"),
        ({"v": np.array([1, np.nan])}, "key 'v' is nan"),
        ({"v": np.ones(3)}, "key 'v' has 3 entries, not 2"),
        ({"v": np.ones((2, 2))}, "key 'v'"),
        ({3: "a"}, "names are strings"),
        ([0.5], "2-D array"),
        (["\ud800"], "not valid Unicode"),
        (["x" * (2**20 + 1)], "longer than"),
        ("word", "template="),
        (None, "not NoneType"),
        (cyclic(), "nest more than 32"),
    ],
)
def test_a_bad_item_is_named_with_its_place(item, message):
    good = {"v": np.ones(2)}
    X, y = [[good], [good, good, item]], [["x"], ["x", "y", "x"]]
    for call in CRF().fit, CRF().fit(X[:1], y[:1]).score:
        with pytest.raises(ValueError, match=f"sequence 1, position 2: .*{message}"):
            call(X, y)


def damaged(**parts):
    matrix = sparse.csr_array(np.eye(2))
    vars(matrix).update({name: np.array(part) for name, part in parts.items()})
    return [matrix]


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        ([], [], "no data"),
        ([[], []], [[], []], "no data"),
        (X[0], Y[0], r"pass \[x\] for a single"),
        ([["w=a"], ["w=b"]], ["x", "y"], r"pass \[sentence\]"),
        (["the", "cat"], [["x"] * 3] * 2, "template="),
        (MATRICES[0], Y[0], r"pass \[x\]"),
        (None, Y, "X is one NoneType"),
        (X, None, "y must hold"),
        (X, Y[:-1], "X has more sequences than y, which has 59"),
        (X[:-1], Y, "y has more sequences than X, which has 59"),
        ([[{}, {}]], [["x"]], "sequence 0 has 2 items but 1 labels"),
        ([[{}, {}]], ["xy"], r"y\[0\] is 'xy'"),
        ([[{}, {}]], [["x", set()]], r"sequence 0, position 1: set\(\) cannot be a label"),
        ([[{}, {}]], [["x", np.nan]], "position 1: nan"),
        ([[{}, {}]], [["x", ["y"]]], "position 1"),
        ([[{}] * 40_000], [range(40_000)], "more than 32,767 distinct labels"),
        ([np.eye(2), np.eye(3)], [[0, 1], [0, 1, 2]], "sequence 1 has 3 columns, not 2"),
        ([np.eye(2), [{}]], [[0, 1], [0]], "sequence 1 is a list of items"),
        ([[{}], np.eye(2)], [[0], [0, 1]], "sequence 1 is a matrix"),
        (
            [np.eye(2), np.diag([1, np.inf])],
            [[0, 1]] * 2,
            "sequence 1, position 1: .*column 1 is inf",
        ),
        (damaged(data=[1, np.nan]), [[0, 1]], "sequence 0, position 1: .*column 1"),
        (damaged(indices=[0, 9]), [[0, 1]], "column 9 of 2"),
        (damaged(indptr=[0, 9, 2]), [[0, 1]], "damaged"),
    ],
)
def test_bad_data_is_named(X, y, message):
    with pytest.raises(ValueError, match=message):
        CRF().fit(X, y)


def test_a_model_too_large_for_memory_is_refused_with_advice(monkeypatch):
    monkeypatch.setattr("fastcrf._core.limits.memory_size", lambda: 16e9)
    X, y = [[[f"w:{j}"] for j in range(30_000)]], [[j % 3000 for j in range(30_000)]]
    with pytest.raises(MemoryError, match=r"about [\d,.]+ GB.*edge_features"):
        CRF(edge_features=["w"]).fit(X, y)
