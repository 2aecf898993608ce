"""Estimators among other libraries: Dask's graphs, scikit-learn's tools, and tables."""

import multiprocessing
import pickle
import subprocess
import sys
import warnings

import dask.bag
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
import sklearn.exceptions
from dask.base import tokenize
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import KFold, cross_val_predict, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import fastcrf
from fastcrf import CRF, CRFCV, MEMM, CategoricalHMM, MaxEnt, compat, metrics
from fastcrf.compat import sklearn_crfsuite

X = [["in", "Oslo"], ["Lima"], ["to", "New", "York"], ["in", "Lima"]] * 2
Y = [["O", "B-C"], ["B-C"], ["O", "B-C", "I-C"], ["O", "B-C"]] * 2
ITEMS = [[[word] for word in x] for x in X]
STRINGS = np.dtypes.StringDType()


@pytest.mark.parametrize(
    "model", [CRF(), MEMM(), sklearn_crfsuite.CRF(), CRFCV(CRF(), c1=0, c2=1, cv=2), MaxEnt()]
)
def test_dask_tells_fitted_models_apart(model):
    x = X if isinstance(model, MaxEnt) else ITEMS
    ys = [[label if x is X else [label] * len(own) for own in x] for label in "ab"]
    models = [clone(model).fit(x, y) for y in ys]
    bag = dask.bag.from_sequence(x, npartitions=2)
    found = dask.compute(*(bag.map_partitions(own.predict) for own in models), scheduler="sync")
    assert list(found) == ys
    assert tokenize(models[0]) == tokenize(models[0]) != tokenize(models[1])


@pytest.mark.slow
def test_scattered_models_and_a_fit_inside_a_task():
    import distributed

    def fit():
        pairs = dask.bag.from_sequence(zip(X, Y, strict=True), npartitions=2)
        return fastcrf.dask.fit(CategoricalHMM(), pairs).predict(X)

    options = fastcrf.dask._PRIVATE_CLUSTER | {"n_workers": 1, "threads_per_worker": 1}
    with distributed.Client(**options) as client:
        sent = [client.scatter(MaxEnt().fit([["w"]], [label])) for label in "ab"]
        assert [own.result().classes_[0] for own in sent] == ["a", "b"]
        assert client.submit(fit).result(timeout=60) == Y


@pytest.mark.slow
def test_a_spawned_worker_installs_the_stand_ins_by_its_initializer():
    with multiprocessing.get_context("spawn").Pool(1, initializer=compat.install) as pool:
        name = pool.apply(eval, ["__import__('pycrfsuite').__name__"])
    assert name == "fastcrf.compat.pycrfsuite"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.slow
def test_maxent_passes_scikit_learns_checks():
    reason = "two fits agree to within tol, and the check asks for 1e-7"
    declared = {f"check_sample_weight_equivalence_on_{x}_data": reason for x in ("dense", "sparse")}
    check_estimator(MaxEnt(), expected_failed_checks=declared)


def test_scikit_learns_error_and_warning_cover_ours():
    with pytest.raises(sklearn.exceptions.NotFittedError) as caught:
        CRF().predict([])
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), copy.args) == (caught.type, caught.value.args)
    assert isinstance(copy, fastcrf.NotFittedError)
    for category in fastcrf.ConvergenceWarning, sklearn.exceptions.ConvergenceWarning:
        with pytest.warns(category):
            MEMM(max_iter=1).fit(ITEMS, Y)
        with warnings.catch_warnings(action="ignore", category=category):
            MEMM(max_iter=1).fit(ITEMS, Y)


@pytest.mark.slow
def test_the_first_warning_of_a_process_is_already_scikit_learns():
    program = (
        "import sys, warnings, fastcrf; fastcrf.NotFittedError()\n"
        "assert 'sklearn' not in sys.modules\n"
        "from sklearn.exceptions import ConvergenceWarning\n"
        "warnings.simplefilter('error'); warnings.simplefilter('ignore', ConvergenceWarning)\n"
        "fastcrf.MaxEnt(max_iter=1, tol=0).fit([['a'], ['b'], ['a', 'b']], [0, 1, 1])"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_cross_val_predict_gives_each_sequence_its_labels():
    found = cross_val_predict(CRF(template="words", c2=0.01), X, Y, cv=KFold(2))
    assert found.tolist() == Y
    assert cross_val_predict(CategoricalHMM(), X, Y, cv=KFold(2)).tolist() == Y
    assert cross_val_predict(CRF(template="words", c2=0.01), X, Y, cv=KFold(8)).tolist() == Y


def test_cross_val_predict_gives_each_sequence_its_probabilities_or_spans():
    y, options = [["A-C", "B-C"], *Y[1:]], {"cv": KFold(2), "method": "predict_proba"}
    for model in CRF(template="words"), CategoricalHMM():
        found = cross_val_predict(model, X, params={"y": y}, **options)
        knows, lacks = clone(model).fit(X[:4], y[:4]), clone(model).fit(X[4:], y[4:])
        assert knows.classes_ == ["A-C", *lacks.classes_]
        widened = [np.insert(rows, 0, 0, axis=1) for rows in lacks.predict_proba(X[:4])]
        for pair in zip(found, widened + knows.predict_proba(X[4:]), strict=True):
            assert_array_equal(*pair)
    found = cross_val_predict(CategoricalHMM(1), X, **options)
    assert [rows.shape for rows in found] == [(len(x), 1) for x in X]
    texts, spans = ["in Oslo", "to Lima or Oslo"], [[(3, 7, "C")], [(3, 7, "C"), (11, 15, "C")]]
    found = cross_val_predict(fastcrf.SpanTagger(), texts * 2, spans * 2, cv=KFold(2))
    assert [[span[:3] for span in own] for own in found] == spans * 2


def test_predictions_are_lists_to_numpy_and_can_be_joined_after_pickling():
    crf = CRF(template="words", c2=0.01).fit(X, Y)
    found, pairs = crf.predict(X), crf.predict(X[:1] * 2)
    assert np.concatenate(found).tolist() == [label for y in Y for label in y]
    assert np.shape(pairs) == np.array(pairs).shape == (2, 2)
    assert np.concatenate([pairs, pairs], axis=1).shape == (2, 4)
    assert np.concatenate(pickle.loads(pickle.dumps([found, pairs]))).tolist() == Y + Y[:1] * 2


def test_sample_weights_are_routed():
    weights = np.arange(1.0, 9)
    with sklearn.config_context(enable_metadata_routing=True):
        options = {"cv": KFold(2), "params": {"sample_weight": weights}, "return_estimator": True}
        with pytest.raises(ValueError, match="set_fit_request"):
            cross_validate(CRF(), ITEMS, Y, **options)
        crf = CRF().set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        fitted = cross_validate(clone(crf), ITEMS, Y, **options)["estimator"][0]
        search = CRFCV(CRF(), c1=0, c2=1, cv=2).set_fit_request(sample_weight=True)
        best = cross_validate(search, ITEMS, Y, **options)["estimator"][0].best_estimator_
    assert fitted.objective_ == CRF().fit(ITEMS[4:], Y[4:], sample_weight=weights[4:]).objective_
    assert best.objective_ == pytest.approx(fitted.objective_, rel=1e-4)


@pytest.mark.parametrize(
    "form",
    [
        pd.Series,
        pl.Series,
        pa.array,
        lambda rows: pa.chunked_array([rows]),
        lambda rows: [pa.array(row) for row in rows],
        lambda rows: [pl.Series(row) for row in rows],
        lambda rows: [np.array(row, STRINGS) for row in rows],
    ],
)
def test_a_column_of_lists_is_read_as_the_lists(form):
    for model, x in (CRF(template="words"), X), (MEMM(), ITEMS):
        expected = clone(model).fit(x, Y)
        assert model.fit(form(x), form(Y)).objective_ == expected.objective_
        assert model.predict(form(x), allowed=form(Y)) == Y
    assert metrics.span_f1(form(Y), form(Y)) == 1
    assert (
        sklearn_crfsuite.CRF(c2=0.01).fit(form(ITEMS), form(Y)).predict(form(ITEMS)).tolist() == Y
    )
    labels = [y[0] for y in Y]
    column = form([labels])[0]
    assert MaxEnt().fit(form(X), column).objective_ == MaxEnt().fit(X, labels).objective_


@pytest.mark.parametrize("table", [pd.DataFrame, pl.DataFrame, pa.table])
def test_maxent_takes_a_table_of_numbers(table, tmp_path):
    columns, y = {"a": [0.5, 1.0, 2.0], "b": [True, False, True]}, [0, 1, 1]
    matrix = np.array(list(columns.values())).T
    MaxEnt().fit(table(columns), table({"y": y})["y"]).save(tmp_path / "model")
    model = fastcrf.load(tmp_path / "model")
    assert (model.n_features_in_, model.feature_names_in_.tolist()) == (2, ["a", "b"])
    expected = MaxEnt().fit(matrix, y).predict_proba(matrix)
    assert_array_equal(model.predict_proba(table(columns)), expected)
    with pytest.raises(ValueError, match="in fit they were"):
        model.predict(table(dict(reversed(columns.items()))))
    with pytest.raises(ValueError, match="to_dicts"):
        model.fit(table({"word": ["1", "2", "3"]}), y)


def refilled(values):
    one = values[0].copy()
    for value in values:
        if isinstance(one, dict):
            one["word"], one["vector"][:] = value["word"], value["vector"]
        else:
            one[:] = value
        yield one


@pytest.mark.parametrize(
    "make",
    [
        lambda i: {"word": str(i), "vector": np.array([i, 1.0])},
        lambda i: np.array([i, 1.0]),
        lambda i: [str(i)],
    ],
)
def test_a_generator_may_refill_one_object(make):
    def rows():
        return [make(i) for i in range(4)]

    y = [0, 0, 1, 1]
    expected = MaxEnt().fit(rows(), y).predict_proba(rows())
    assert_array_equal(MaxEnt().fit(refilled(rows()), y).predict_proba(refilled(rows())), expected)
    if not isinstance(make(0), np.ndarray):
        assert CRF().fit([refilled(rows())], [y]).objective_ == CRF().fit([rows()], [y]).objective_
    assert metrics.token_accuracy(refilled([["a"], ["b"]]), [["a"], ["b"]]) == 1


def test_the_stand_in_reads_a_refilled_item_as_crfsuite_does():
    def items():
        return refilled([["in"], ["Oslo"]])

    crf = sklearn_crfsuite.CRF().fit([items()], [["O", "B-C"]])
    assert crf.attributes_ == ["Oslo", "in"]
    assert crf.predict([items()]).tolist() == [["O", "B-C"]]


def test_only_a_continuous_target_is_refused():
    rows = np.eye(60)
    assert len(MaxEnt().fit(rows, np.arange(60) % 4 / 2).classes_) == 4
    with pytest.raises(ValueError, match="continuous"):
        MaxEnt().fit(rows, np.arange(60) + 0.5)


def test_a_pipeline_routes_lengths_and_allowed_labels():
    rows, lengths = np.array([[0], [0], [1], [2], [2], [1]]), [3, 3]
    hmm = CategoricalHMM.from_params(
        startprob=[0.99, 0.01],
        transmat=[[0.6, 0.4], [0.01, 0.99]],
        emissionprob=[[0.6, 0.1, 0.3], [0.1, 0.5, 0.4]],
    )
    assert hmm.predict(rows).tolist() != hmm.predict(rows, lengths).tolist()
    with sklearn.config_context(enable_metadata_routing=True):
        for method in "predict", "predict_proba", "score":
            found = getattr(make_pipeline("passthrough", hmm), method)(rows, lengths=lengths)
            assert_array_equal(found, getattr(hmm, method)(rows, lengths=lengths))
        fitted = make_pipeline("passthrough", clone(hmm)).fit(rows, lengths=lengths)[-1]
        assert_array_equal(fitted.startprob_, clone(hmm).fit(rows, lengths=lengths).startprob_)

        crf = CRF().set_predict_request(allowed=True).set_predict_proba_request(allowed="known")
        pipeline, forced = make_pipeline("passthrough", crf).fit(ITEMS, Y), [["I-C", "I-C"]]
        assert pipeline.predict(ITEMS[:1], allowed=forced) == forced
        (probabilities,) = pipeline.predict_proba(ITEMS[:1], known=forced)
        assert probabilities[:, crf.classes_.index("I-C")] == pytest.approx(1)


@pytest.mark.parametrize("library", [np.array, pd.Series, pl.Series])
def test_a_generator_may_refill_one_series(library):
    def series():
        one = library([0, 0, 0])
        for count in 2, 9:
            one[[0, 1, 2]] = count
            yield one

    models = fastcrf.PoissonHMM(1).fit_each(series())
    assert [round(model.lambdas_.item()) for model in models] == [2, 9]
