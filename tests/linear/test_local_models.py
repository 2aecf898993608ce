"""MaxEnt and the MEMM: what they minimise, what they predict, and their input."""

import itertools
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import log_softmax
from sklearn.feature_extraction import DictVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import fastcrf
from bench.corpora import ppattach
from bench.synthetic import dense_sequences
from fastcrf import MEMM, Chain, MaxEnt
from tests.oracles import all_weights, case_of, toy_corpus

X, Y = toy_corpus(40, k=3, longest=6)
ITEMS, LABELS = (list(itertools.chain(*part)) for part in toy_corpus(600, k=3))


def local_chain(memm, items):
    """The MEMM by its definition, with a normalised table for each edge."""
    case = case_of(memm, items)
    tables = log_softmax(case.transitions + case.scores[1:, None], axis=2)
    return Chain(0 * case.scores, tables, log_softmax(case.start + case.scores[0]))


@pytest.mark.usefixtures("every_build")
@pytest.mark.parametrize(
    "options", [{}, {"edge_features": ["shape", "size"]}, {"boundaries": False, "c1": 0.2}]
)
def test_an_memm_is_its_definition(options):
    memm = MEMM(c2=0.1, tol=1e-9, **options).fit(X, Y)
    chains = [local_chain(memm, x) for x in X]
    paths = [list(map(memm.classes_.index, y)) for y in Y]
    w, loss = all_weights(memm), -sum(map(Chain.score, chains, paths))
    assert_allclose(memm.objective_, loss + 0.1 * w @ w + memm.c1 * abs(w).sum(), 1e-12)
    assert memm.gap_ < 1e-4
    assert not memm.end_.any()

    ours = memm.chain([[], *X])
    assert_allclose(ours.log_partition(), 0, atol=1e-12)
    assert_allclose(ours.filter(), ours.marginals(), atol=1e-12)
    assert_allclose(np.vstack(memm.predict_proba(X)), ours.marginals(), atol=1e-12)
    assert memm.predict(X) == [[memm.classes_[i] for i in c.viterbi().path] for c in chains]
    assert [best[0].path for best in memm.predict_nbest(X, 2)] == memm.predict(X)
    masks = [(np.arange(3 * len(x)) % 4 > 0).reshape(-1, 3) for x in X]
    limited = ours.constrain(np.vstack(masks)), list(map(Chain.constrain, chains, masks))
    for whole, parts in (ours, chains), limited:
        for method in "forward", "backward", "filter", "marginals", "pairwise_marginals":
            expected = np.concatenate([getattr(part, method)() for part in parts])
            assert_allclose(getattr(whole, method)(), expected, atol=1e-11, err_msg=method)


@pytest.mark.usefixtures("every_build")
def test_an_memm_is_maxent_given_the_previous_label():
    items = [
        item | {"previous": label}
        for x, y in zip(X, Y, strict=True)
        for item, label in zip(x, ["start", *y], strict=False)
    ]
    weights = 1 + np.arange(len(X)) % 3
    maxent = MaxEnt(all_states=True, fit_intercept=False, tol=1e-10).fit(
        items, itertools.chain(*Y), sample_weight=np.repeat(weights, list(map(len, X)))
    )
    memm = MEMM(all_states=True, tol=1e-10).fit(X, Y, sample_weight=weights)
    assert_allclose(memm.objective_, maxent.objective_, 1e-8)


@pytest.mark.usefixtures("every_build")
@pytest.mark.parametrize("form", ["dicts", "sparse", "dense"])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_maxent_is_logistic_regression(form, fit_intercept):
    matrix, weights = DictVectorizer().fit_transform(ITEMS), np.arange(len(ITEMS)) % 3
    peer = LogisticRegression(fit_intercept=fit_intercept, tol=1e-10, max_iter=1000)
    peer.fit(matrix.toarray(), LABELS, weights / (2 * 0.7))  # its default penalty is c2 = 1/2
    data = {"dicts": ITEMS, "sparse": scipy.sparse.coo_array(matrix), "dense": matrix.toarray()}[
        form
    ]
    maxent = MaxEnt(c2=0.7, all_states=True, fit_intercept=fit_intercept, tol=1e-12)
    maxent.fit(data, LABELS, sample_weight=weights)
    assert_allclose(maxent.intercept_, peer.intercept_, atol=1e-4)
    assert_allclose(maxent.predict_proba(data), peer.predict_proba(matrix), atol=1e-5)
    assert_array_equal(maxent.predict(data), peer.predict(matrix))
    assert_allclose(maxent.score(data, LABELS, weights), peer.score(matrix, LABELS, weights))


def test_the_intercept_learns_a_threshold_and_a_base_rate():
    x = np.random.default_rng(0).uniform(0, 10, (1000, 1))
    maxent = MaxEnt()
    assert maxent.fit(x, x[:, 0] > 5).score(x, x[:, 0] > 5) > 0.99
    maxent.fit([[f"w{i}"] for i in range(1000)], ["usual"] * 990 + ["rare"] * 10)
    assert maxent.predict([["new"]]).tolist() == ["usual"]


@pytest.mark.parametrize(
    "options",
    [{"c1": 1e9}, {"c2": 1e9}, {"algorithm": "gis", "c2": 1e9}, {"algorithm": "iis", "c2": 1e9}],
)
def test_the_intercept_has_no_penalty(options):
    maxent = MaxEnt(tol=1e-9, **options).fit([["a"]] * 10, list("xxxxxxxyyz"))
    logs = np.log([0.7, 0.2, 0.1])
    assert_allclose(maxent.intercept_, logs - logs.mean(), atol=1e-3)
    assert_allclose(maxent.objective_, -np.dot([7, 2, 1], logs), 1e-6)


def test_a_warm_start_matches_the_intercept_by_label_or_drops_it():
    maxent = MaxEnt(warm_start=True, tol=1e-9).fit([[]] * 10, list("bbbbbbbccd"))
    again = maxent.fit([[]] * 100, [*"bbbbbbbccd" * 9, *"bbbbbbbcca"]).history_[0]["objective"]
    assert (
        again
        < MaxEnt().fit([[]] * 100, [*"bbbbbbbccd" * 9, *"bbbbbbbcca"]).history_[0]["objective"]
    )
    assert not maxent.set_params(fit_intercept=False).fit([[]] * 3, list("bbc")).intercept_.any()


def test_a_file_from_before_the_intercept_has_none():
    maxent = fastcrf.load(Path(__file__).parents[1] / "released/v1/maxent.fastcrf")
    assert maxent.fit_intercept is False
    assert not maxent.intercept_.any()


def test_ppattach(corpora):
    maxent = MaxEnt(fit_intercept=False).fit(*ppattach("training"))
    assert maxent.score(*ppattach("devset")) >= 0.82


@pytest.mark.parametrize("algorithm", ["lbfgs", "gis", "iis"])
def test_without_information_maxent_is_uniform(algorithm):
    for item in {}, ["always"]:
        maxent = MaxEnt(algorithm=algorithm, c2=0).fit([item] * 6, list("abcabc"))
        assert_allclose(maxent.predict_proba([item, ["new"]]), 1 / 3)


def test_features_far_from_zero():
    rows, labels = dense_sequences(100, 10, 5, 3)
    shifted = np.add(rows, 3000)
    assert_allclose(*(MEMM(c2=0).fit(data, labels).objective_ for data in (rows, shifted)), 1e-4)
    plain, moved = (np.c_[np.vstack(data), np.ones(1000)] for data in (rows, shifted))
    assert_allclose(
        *(MaxEnt(c2=0).fit(x, np.hstack(labels)).objective_ for x in (plain, moved)), 1e-4
    )


def test_many_classes_need_no_table_of_pairs():
    maxent = MaxEnt(c2=0.01).fit([[f"w{i}"] for i in range(3000)], range(3000))
    assert maxent._model.weights.size < 10_000
    assert maxent.predict([["w7"], ["w2999"]]).tolist() == [7, 2999]


@pytest.mark.parametrize(("model", "data", "labels"), [(MEMM, X, Y), (MaxEnt, ITEMS, LABELS)])
def test_saving_warm_starts_and_validation(model, data, labels, tmp_path):
    fitted = model(c1=0.1, warm_start=True, tol=1e-7).fit(iter(data), iter(labels))
    fitted.save(tmp_path / "model")
    for copy in fastcrf.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted)):
        assert type(copy) is model
        assert_array_equal(
            np.vstack(copy.predict_proba(data)), np.vstack(fitted.predict_proba(data))
        )
        first = copy.fit(data[::-1], labels[::-1]).history_[0]["objective"]
        assert_allclose(first, fitted.objective_, 1e-6)
    stopped = model(c2=0, tol=0).fit(data[:20], labels[:20], validation=(data[20:], labels[20:]))
    assert stopped.converged_
    assert "validation_accuracy" in stopped.history_[0]


def test_scikit_learn():
    binary = [label == "L0" for label in LABELS]
    for scoring in None, "roc_auc", "neg_log_loss":
        search = GridSearchCV(MaxEnt(c1=0.1), {"c1": [1e4, 0.1]}, scoring=scoring, cv=2)
        assert search.fit(ITEMS, binary).best_params_ == {"c1": 0.1}
    assert make_pipeline(DictVectorizer(), MaxEnt()).fit(ITEMS, LABELS).score(ITEMS, LABELS) > 0.7
    assert GridSearchCV(MEMM(), {"c1": [1e4, 0.1]}, cv=2).fit(X, Y).best_params_ == {"c1": 0.1}


FITTED = MaxEnt().fit(ITEMS[:20], LABELS[:20])
BAD = [*ITEMS[:1500], {"size": np.nan}]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MaxEnt().fit(BAD, LABELS[:1501]), "sample 1500: .*'size'"),
        (
            lambda: MaxEnt().fit(BAD, LABELS[:1501], sample_weight=1 - np.arange(1501) % 2),
            "sample 1500",
        ),
        (lambda: FITTED.predict(BAD), "sample 1500"),
        (
            lambda: MaxEnt().fit(ITEMS, LABELS, validation=(BAD, LABELS[:1501])),
            "validation, sample 1500",
        ),
        (lambda: MaxEnt().fit(np.array([[1], [np.inf]]), [0, 1]), "sample 1: .*column 0"),
        (lambda: MaxEnt().fit(ITEMS[:2], ["a", np.nan]), "sample 1: nan"),
        (lambda: MaxEnt().fit(ITEMS[:1024], LABELS), "y has more samples than X, which has 1024"),
        (lambda: MaxEnt().fit(ITEMS[:9], LABELS), "y has more samples than X, which has 9"),
        (lambda: MaxEnt().fit(ITEMS, LABELS[:9]), "X has more samples than y, which has 9"),
        (lambda: MaxEnt().fit(ITEMS, LABELS, sample_weight=[1]), "sample_weight has 1"),
        (lambda: MaxEnt().fit(ITEMS, None), "y must hold"),
        (lambda: MaxEnt().fit([], []), "no data"),
        (lambda: MaxEnt().fit(["a", "b"], [0, 1]), "sample 0"),
        (lambda: MaxEnt().fit(X, Y), "sample 0"),
        (lambda: MaxEnt().fit(pd.DataFrame(ITEMS), LABELS), "to_dict"),
        (lambda: MaxEnt(algorithm="sdca").fit(ITEMS, LABELS), "lbfgs"),
        (lambda: MaxEnt(fit_intercept="no").fit(ITEMS, LABELS), "fit_intercept"),
        (lambda: MaxEnt().predict(ITEMS), "not fitted"),
        (lambda: FITTED.predict(ITEMS[0]), r"\[x\]"),
        (lambda: FITTED.predict(np.ones((2, 2))), "must be items"),
        (lambda: MEMM().fit([[{"a": 1j}]], [[0]]), "sequence 0, position 0"),
    ],
)
def test_bad_input_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_labels_come_back_as_they_went_in():
    labels = ["名", 3, ("N", "sg"), b"\0"]
    maxent = MaxEnt(c2=0.01).fit([[str(i)] for i in range(4)], labels)
    assert maxent.predict([[str(i)] for i in range(4)]).tolist() == labels
    assert maxent.score([["0"], ["1"]], ["名", "unseen"]) == 0.5
    assert maxent.predict_proba([]).shape == (0, 4)


def test_maxent_explains_one_row_at_a_time():
    with pytest.raises(ValueError, match="one sample, not 2"):
        MaxEnt().fit(np.eye(2), ["a", "b"]).explain(np.eye(2))
