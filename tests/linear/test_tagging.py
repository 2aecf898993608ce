"""A model keeps what it learns about word types while it tags, and that changes no result."""

import copy
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastcrf import CRF, MEMM, Template

VECTORS = {f"w{i}": np.sin(i * np.arange(1, 6)) for i in range(0, 60, 2)}
LINES = """
Ubias
Uword:%x[0,0]
Uend:%suffix[0,0,1]/%shape[0,0]
Uend-2:%suffix[-2,0,1]
Upair:%lower[-1,0]/%x[0,0]
Ujoined:%x[0,1]%x[1,1]
Ufour:%x[-1,1]/%x[0,1]/%x[1,1]/%x[2,1]
Ulisted:%lower.lexicon[1,0,listed]
Uhigh:%test[0,0,"[5-9]"]
Uv0:%lower.vector[0,0]
Uv1:%vector[1,0]
Uv2:%lower.vector[1,0]
B
"""
RESOURCES = {"lexicons": {"listed": ["w1 w2", "w3"]}, "vectors": VECTORS}
TEMPLATES = {
    "every macro": Template(LINES, **RESOURCES),
    "edges": Template(f"{LINES}B1:%x[0,1]", **RESOURCES),
    "no macro": Template("U\nB"),
    "only pairs": Template("U\nU1:%x[0,0]/%x[1,0]\nB"),
    "wapiti": Template("u1:%x[@1,0]\nu2:%X[0,0]\nu3:%x[-7,1]/%x[@-1,1]\nb", dialect="wapiti"),
}


def text(seed, n_sentences, k=5):
    rng = np.random.default_rng(seed)
    numbers = [rng.zipf(1.4, n).tolist() for n in rng.integers(0, 16, n_sentences)]
    X = [[(f"{'wW'[i % 3 == 0]}{i}", "a" * (i % 3)) for i in own] for own in numbers]
    return X, [[int(i + rng.integers(2)) % k for i in own] for own in numbers]


def stacked(model, X):
    return np.vstack(model.predict_proba(X))


@pytest.mark.usefixtures("every_build")
@pytest.mark.parametrize(
    ("name", "kind", "k"),
    [*((name, CRF, 5) for name in TEMPLATES), ("every macro", MEMM, 5), ("every macro", CRF, 300)],
)
def test_a_warm_model_gives_the_bits_of_a_cold_one_and_the_scores_of_its_attributes(name, kind, k):
    X, y = text(0, 40, k)
    if k > 5:  # with so many labels, only some of a type's cells are summed
        X, y = [*X, [("w1", "")] * k], [*y, list(range(k))]
    model = kind(template=TEMPLATES[name], tol=0.3, n_jobs=1).fit(X, y)
    warm, cold, alone = (copy.deepcopy(model) for _ in range(3))
    new, _ = text(1, 40)
    warm.predict(text(2, 100)[0])
    expected = stacked(cold, new)
    assert_array_equal(stacked(warm, new), expected)
    assert_array_equal(np.vstack([stacked(alone, [x]) for x in new[::-1]][::-1]), expected)
    chain = cold.chain(new)  # which sums nothing beforehand
    assert_allclose(expected, chain.marginals(), atol=1e-12)
    labels = [label for own in warm.predict(new) for label in own]
    assert labels == [cold.classes_[i] for i in chain.viterbi().path]


def test_attributes_are_right_when_there_are_more_than_a_line_remembers():
    rng = np.random.default_rng(0)
    words = [f"w{i}" for i in rng.integers(0, 400, 90_000)]
    attributes = Template("U:%x[0,0]/%x[1,0]").expand(words)
    assert attributes == [[f"U:{a}/{b}"] for a, b in zip(words, [*words[1:], "_B+1"], strict=True)]


def test_threads_that_share_a_model_get_what_one_gets():
    model = CRF(template="words", tol=0.3).fit(*(words_of(*text(0, 60))))
    batches = [words_of(*text(seed, 30))[0] for seed in range(1, 25)]
    one, shared = copy.deepcopy(model), copy.deepcopy(model)
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda X: stacked(shared, X), batches))
    assert_array_equal(np.vstack(found), np.vstack([stacked(one, X) for X in batches]))


def words_of(X, y):
    return [[token[0] for token in x] for x in X], y


def test_the_cache_is_bounded_and_forgetting_changes_nothing():
    model = CRF(template="words", tol=0.3, n_jobs=1).fit(*words_of(*text(0, 300, 100)))
    known, _ = words_of(*text(1, 20))
    before = stacked(model, known)
    tracemalloc.start()
    try:  # these types would take 120 MB
        model.predict([f"{i}-{j}" for j in range(50)] for i in range(800))
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held < 50e6
    assert_array_equal(stacked(model, known), before)


def test_a_model_tags_as_before_after_a_refusal():
    X, y = words_of(*text(0, 60))
    model = CRF(template="words", constraints={(a, a) for a in range(5)}, tol=0.3)
    model.fit(X, [own[:1] * len(own) for own in y])
    before = stacked(model, X)
    with pytest.raises(ValueError, match="sequence 0, position 1"):
        model.predict([["unseen", None]])
    with pytest.raises(ValueError, match="sequence 0"):
        model.predict([["also", "unseen"]], allowed=[[0, 1]])
    assert_array_equal(stacked(model, X), before)
    assert model.predict([["unseen"]]) == copy.deepcopy(model).predict([["unseen"]])
