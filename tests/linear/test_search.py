"""`CRFCV` against `GridSearchCV`, and against fits of each fold alone."""

import _thread
import itertools
import pickle
import threading
import time

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_score,
)

import fastcrf
from fastcrf import CRF, CRFCV, MEMM, ConvergenceWarning, Template, metrics
from fastcrf._linear.fitting import LinearTraining

GRID = {"c1": [8, 0, 0.2], "c2": [5, 0.1]}
SPLITS = list(KFold(3).split(range(41)))


def corpus():
    """Noisy tags; the last sequence alone has the word "rare" and the label B-Z."""
    rng, X, y = np.random.default_rng(0), [], []
    for length in [0, *rng.integers(1, 6, 39)]:
        spans = [["O"], ["B-X"], ["B-X", "I-X"], ["B-Y"]]
        y.append([tag for i in rng.integers(4, size=length) for tag in spans[i]])
        X.append([f"{tag if rng.random() < 0.7 else 'w'}{rng.integers(9)}" for tag in y[-1]])
    return [*X, ["rare", "rare"]], [*y, ["B-Z", "O"]]


WORDS, Y = corpus()
ITEMS = [[{"word": w, "head": w[:3], "size": len(w) / 4} for w in x] for x in WORDS]
VOCABULARY = sorted(set(itertools.chain(*WORDS)))
# The last column keeps labellings from tying, which rounding would decide.
ROWS = np.c_[np.eye(len(VOCABULARY)), np.sin(np.arange(len(VOCABULARY)))]
MATRICES = [ROWS[[VOCABULARY.index(w) for w in x]] for x in WORDS]
EMBEDDED = [[{"word": w, w[0]: np.array([len(w) - 3, 0.5])} for w in x] for x in WORDS]
PARTIAL = [
    [[t, None, {t, "O"}, t, t][(i + j) % 5] for j, t in enumerate(s)] for i, s in enumerate(Y)
]
EDGES = Template("U0:%x[0,0]\nU1:%x[-1,0]\nB\nB1:%x[0,0]")
WEIGHTS = np.arange(41) % 4 * 0.5


def take(sequences, indices):
    return [sequences[i] for i in indices]


def scores(search):
    return np.array([search.cv_results_[f"split{i}_test_score"] for i in range(search.n_splits_)])


@pytest.mark.parametrize(
    ("scoring", "metric", "cv"),
    [
        (None, metrics.span_f1, 3),
        ("accuracy", metrics.token_accuracy, ShuffleSplit(2, test_size=0.3, random_state=0)),
        ("sequence_accuracy", metrics.sequence_accuracy, SPLITS[:2]),
        (metrics.scorer(metrics.span_f1, strict=True), None, 4),
    ],
)
def test_it_agrees_with_grid_search(scoring, metric, cv):
    crf = CRF(tol=1e-10)
    ours = CRFCV(crf, **GRID, cv=cv, scoring=scoring).fit(ITEMS, Y)
    theirs = GridSearchCV(crf, GRID, cv=cv, scoring=metrics.scorer(metric) if metric else scoring)
    theirs.fit(ITEMS, Y)
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key, values in theirs.cv_results_.items():
        if key.startswith("param"):
            assert list(ours.cv_results_[key]) == list(values)
        elif key.endswith("test_score"):
            np.testing.assert_allclose(ours.cv_results_[key], values, atol=1e-12)
    assert ours.best_index_ == theirs.best_index_ != 0
    assert ours.best_params_ == theirs.best_params_
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    assert ours.best_estimator_.objective_ == theirs.best_estimator_.objective_
    assert ours.predict(ITEMS) == theirs.predict(ITEMS)
    assert ours.score(ITEMS, Y) == pytest.approx(theirs.score(ITEMS, Y))
    np.testing.assert_array_equal(ours.predict_proba(ITEMS)[1], theirs.predict_proba(ITEMS)[1])


@pytest.mark.parametrize(
    ("model", "X", "y", "weights"),
    [
        (CRF(min_count=3), ITEMS, Y, None),
        (CRF(min_count=0, all_states=True), ITEMS, Y, None),
        (CRF(edge_features=["head"], all_transitions=False), ITEMS, Y, None),
        (CRF(template="words", constraints="BIO"), WORDS, Y, None),
        (CRF(template=EDGES, boundaries=False, min_count=2), WORDS, Y, None),
        (CRF(min_count=2), ITEMS, Y, WEIGHTS),
        (CRF(), ITEMS, PARTIAL, WEIGHTS),
        (CRF(min_count=2), MATRICES, Y, None),
        (CRF(all_states=True), list(map(csr_array, MATRICES)), Y, None),
        (CRF(), EMBEDDED, Y, None),
        (CRF(algorithm="sgd", random_state=np.random.default_rng(1)), ITEMS, Y, None),
        (MEMM(constraints="BIO"), ITEMS, Y, None),
    ],
)
def test_each_fold_is_as_if_fitted_alone(model, X, y, weights):
    model, fitted = clone(model).set_params(tol=1e-10, n_jobs=1), {}

    def keep(estimator, X, y):
        fitted[len(fitted)] = estimator
        return len(fitted) - 1

    grid = {"c1": [0, 0.2], "c2": [0.1, 2]}
    kept = CRFCV(model, **grid, scoring=keep).fit(iter(X), iter(y), sample_weight=weights)
    named = CRFCV(model, **grid, scoring="accuracy").fit(iter(X), iter(y), sample_weight=weights)
    for (fold, index), key in np.ndenumerate(scores(kept)):
        ours, (train, test) = fitted[key], SPLITS[fold]
        own = [None if weights is None else weights[side] for side in (train, test)]
        alone = clone(model).set_params(**kept.cv_results_["params"][index])
        alone.fit(take(X, train), take(y, train), sample_weight=own[0])
        assert ours.classes_ == alone.classes_
        assert X is EMBEDDED or set(ours.attributes_) == set(alone.attributes_)
        assert ours.objective_ == pytest.approx(alone.objective_, rel=1e-6)
        marginals = [np.concatenate(side.predict_proba(X)) for side in (ours, alone)]
        np.testing.assert_allclose(*marginals, atol=1e-3)
        expected = alone.score(take(X, test), take(y, test), own[1])
        assert scores(named)[fold, index] == pytest.approx(expected)


@pytest.mark.parametrize("scoring", ["span_f1", "sequence_accuracy"])
def test_weights_count_as_repeats(scoring):
    counts = np.arange(41) % 3
    repeated = [[np.repeat(side, counts[side]) for side in split] for split in SPLITS]
    search = CRFCV(CRF(tol=1e-10), c1=0, scoring=scoring)
    weighted = clone(search).fit(ITEMS, Y, sample_weight=counts)
    np.testing.assert_allclose(
        scores(weighted), scores(search.set_params(cv=repeated).fit(ITEMS, Y))
    )


@pytest.mark.parametrize("y", [PARTIAL, [[tag.lower() for tag in tags] for tags in Y]])
def test_the_default_is_accuracy_without_whole_tags(y):
    search = CRFCV(CRF(), c1=0, c2=1).fit(ITEMS, y)
    assert search.scoring_ == "token_accuracy"
    assert search.score(ITEMS, y) == search.best_estimator_.score(ITEMS, y)


def test_groups_reach_the_splitter():
    groups = np.arange(41) % 5
    pairs = GroupKFold(2).split(ITEMS, Y, groups)
    search = CRFCV(CRF(), cv=GroupKFold(2)).fit(iter(ITEMS), Y, groups=groups)
    np.testing.assert_array_equal(scores(search), scores(CRFCV(CRF(), cv=pairs).fit(ITEMS, Y)))


def test_a_splitter_that_wants_one_label_for_each_sequence_is_explained():
    with pytest.raises(ValueError, match="StratifiedKFold needs one class for each sequence"):
        CRFCV(CRF(), cv=StratifiedKFold(2)).fit(ITEMS, Y)


def test_threads_change_nothing():
    def objective(estimator, X, y):
        return estimator.objective_

    one, many = (CRFCV(CRF(n_jobs=n), scoring=objective).fit(ITEMS, Y) for n in (1, 4))
    np.testing.assert_array_equal(scores(one), scores(many))


@pytest.mark.parametrize(("options", "n_warm"), [({}, 15), ({"max_iter": 1000}, 0)])
def test_fits_start_from_their_neighbours(options, n_warm, monkeypatch):
    starts, minimise = [], LinearTraining.minimise

    def spy(self, start, record):
        starts.append(start is not None)
        return minimise(self, start, record)

    monkeypatch.setattr(LinearTraining, "minimise", spy)
    CRFCV(CRF(**options), **GRID).fit(ITEMS, Y)
    assert (len(starts), sum(starts)) == (19, n_warm)


def test_an_interrupt_ends_every_thread(monkeypatch):
    def endless(self, start, record):
        deadline = time.monotonic() + 20
        while time.monotonic() < deadline:
            record.record("endless", 1, 1, list)
            time.sleep(0.001)

    monkeypatch.setattr(LinearTraining, "minimise", endless)
    search, started = CRFCV(CRF(n_jobs=3)), time.monotonic()
    threading.Timer(0.3, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        search.fit(ITEMS, Y)
    assert time.monotonic() - started < 10
    assert not hasattr(search, "best_estimator_")


def test_unfinished_fits_are_counted_in_one_warning():
    with pytest.warns(ConvergenceWarning) as caught:
        CRFCV(CRF(max_iter=1), c1=0).fit(ITEMS, Y)
    assert len(caught) == 2  # the other is the refit's
    assert "9 of the 9 fits" in str(caught[1].message)


def test_nan_ranks_last():
    search = CRFCV(CRF(), c1=0, scoring=lambda model, X, y: np.nan if model.c2 < 0.1 else 1)
    assert search.fit(ITEMS, Y).cv_results_["rank_test_score"].tolist() == [3, 1, 1]


def test_it_follows_scikit_learn(tmp_path):
    crf = CRF(template="words")
    search = clone(CRFCV(crf, c1=0)).set_params(cv=2, estimator__min_count=2)
    assert (search.get_params()["estimator__min_count"], crf.min_count) == (2, 1)
    with pytest.raises(ValueError, match="no option 'folds'"):
        search.set_params(folds=2)
    with pytest.raises(ValueError, match="not fitted"):
        search.predict(WORDS)
    assert len(cross_val_score(search, WORDS, Y, cv=2)) == 2
    expected = search.fit(WORDS, Y).predict(WORDS)
    assert not hasattr(search.estimator, "classes_")
    assert pickle.loads(pickle.dumps(search)).predict(WORDS) == expected
    search.best_estimator_.save(tmp_path / "model")
    assert fastcrf.load(tmp_path / "model").predict(WORDS) == expected


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({"estimator": fastcrf.MaxEnt()}, {}, "must be a CRF"),
        ({"estimator": CRF(algorithm="sdca"), "c2": [1, 0]}, {}, "needs c1 > 0 or c2 > 0"),
        ({"c1": []}, {}, "at least one"),
        ({"c2": [1, -1]}, {}, "c2 must be a number"),
        ({"cv": 1}, {}, "at least 2"),
        ({"cv": 42}, {}, "X has 41"),
        ({"cv": "3"}, {}, "number of folds"),
        ({"cv": []}, {}, "no splits"),
        ({"cv": [1, 2]}, {}, "pairs"),
        ({"cv": [([1], [41])]}, {}, "from 0 to 40"),
        ({"cv": [([1], [])]}, {}, "one or more"),
        ({"cv": [([0], [1])]}, {}, "in fold 0, there is no data to fit"),
        ({"cv": [([1], [0])]}, {}, "in fold 0, there is no data to score"),
        ({"cv": [([1], [4])]}, {"sample_weight": WEIGHTS}, "no data to score"),
        ({"cv": [([4], [1])]}, {"sample_weight": WEIGHTS}, "no data to fit"),
        ({"scoring": "f1"}, {}, "scoring must be"),
        ({"scoring": lambda *_: {}}, {}, "one number"),
        ({"scoring": "span_f1"}, {"y": PARTIAL}, "needs every label"),
        ({}, {"groups": range(41)}, "needs a splitter"),
        ({}, {"y": Y[1:]}, "items but"),
        ({}, {"X": [], "y": []}, "X has 0"),
    ],
)
def test_bad_input_is_refused(options, arguments, message):
    with pytest.raises(ValueError, match=message):
        CRFCV(**{"estimator": CRF()} | options).fit(**{"X": ITEMS, "y": Y} | arguments)
