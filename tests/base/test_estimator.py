"""Options, and scikit-learn's tools."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from fastcrf import CRF, ConvergenceWarning
from tests.oracles import toy_corpus

X, Y = toy_corpus()


def test_clone_and_repr():
    crf = CRF(c1=0.5, edge_features=["shape"]).fit(X, Y)
    copy = clone(crf)
    assert repr(copy) == "CRF(c1=0.5, edge_features=['shape'])"
    assert copy.get_params() == crf.get_params()
    assert not hasattr(copy, "classes_")


def test_pipeline_in_a_grid_search():
    def features(sentences):
        return [[{"word": word} for word in words] for words in sentences]

    sentences = [[item["word"][:2] for item in x] for x in X]
    pipeline = make_pipeline(FunctionTransformer(features), CRF())
    search = GridSearchCV(pipeline, {"crf__c1": [1e4, 0.1]}, cv=3).fit(sentences, Y)
    assert search.best_params_ == {"crf__c1": 0.1}
    assert search.predict(sentences) == CRF(c1=0.1).fit(features(sentences), Y).predict(
        features(sentences)
    )


@pytest.mark.parametrize(
    "use",
    [lambda c: c.predict(X), lambda c: c.chain(X), lambda c: c.save("unwritten"), lambda c: c.gap_],
)
def test_use_before_fit(use):
    with pytest.raises(ValueError, match="not fitted"):
        use(CRF())


@pytest.mark.parametrize(
    "options",
    [
        {"algorithm": "newton"},
        {"algorithm": "sdca", "c2": 0},
        {"c1": -1},
        {"c2": np.nan},
        {"tol": "small"},
        {"max_iter": 0},
        {"min_count": 1.5},
        {"boundaries": "no"},
        {"edge_features": "shape"},
        {"edge_features": ["shap"]},
        {"edge_features": [0]},
        {"random_state": -1},
        {"n_jobs": 0},
        {"colour": 1},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        CRF().set_params(**options).fit(X, Y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sample_weight": [1] * 59}, "than sample_weight"),
        ({"sample_weight": [1] * 61}, "sample_weight has 61"),
        ({"sample_weight": [1, -1] * 30}, r"sample_weight\[1\] is -1"),
        ({"sample_weight": [0] * 60}, "no data"),
        ({"validation": X}, "validation must be a pair"),
        ({"validation": (X, Y[1:])}, "in validation"),
        ({"validation": ([[{}]], [["new"]])}, "in validation, no position"),
    ],
)
def test_a_failed_fit_is_named_and_leaves_the_last_model(arguments, message):
    crf = CRF().fit(X[:9], Y[:9])
    before = crf.predict(X)
    with pytest.raises(ValueError, match=message):
        crf.fit(X, Y, **arguments)
    assert crf.predict(X) == before


def test_score_takes_weights():
    crf = CRF().fit([[["a"]], [["b"]]], [["A"], ["B"]])
    X, y = [[["a"], ["a"]], [["a"]], [], [["b"]]], [["A", "A"], ["A"], [], ["A"]]
    assert crf.score(X, y, sample_weight=[1, 0, 1, 6]) == 0.25


def test_the_history_refuses_changes(tmp_path):
    crf = CRF(edge_features={"u": 1}.keys()).fit([[{"w": "x"}, {"u": 1}]], [["A", "B"]])
    for entries, key in (crf.history_, 0), (crf.history_[0], "objective"):
        with pytest.raises(ValueError, match="read-only"):
            entries[key] = 0
    crf.save(tmp_path / "model")  # whatever collection the option was


def test_a_warning_points_at_the_line_that_called_fit():
    with pytest.warns(ConvergenceWarning) as caught:
        CRF(max_iter=1).fit(X, Y)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_rough_solver_warns_only_of_a_max_iter_that_was_given():
    assert CRF(algorithm="perceptron").fit(X, Y).n_iter_ > 1
    with pytest.warns(ConvergenceWarning, match="max_iter=1 "):
        CRF(algorithm="perceptron", max_iter=1).fit(X, Y)


def test_a_warm_start_needs_the_same_columns():
    crf = CRF(warm_start=True).fit([np.eye(2)], [[0, 1]])
    with pytest.raises(ValueError, match="warm_start needs the same kind of X"):
        crf.fit([np.eye(3)], [[0, 1, 0]])


def test_top_features_are_positive_and_of_a_known_label():
    crf = CRF(c1=1, all_states=True).fit(X, Y)
    assert min(weight for _, weight in crf.top_features("L0", 1000)) > 0
    with pytest.raises(ValueError, match="'L9' is not among the labels"):
        crf.top_features("L9")


def test_edge_features_is_not_one_key():
    with pytest.raises(ValueError, match="edge_features must be a list"):
        CRF(edge_features="shape").fit(X, Y)
