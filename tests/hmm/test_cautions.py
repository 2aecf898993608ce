"""Input that is easily misread, and results that are right but surprising."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastcrf import CategoricalHMM, GaussianHMM, InfeasibleError, PoissonHMM, load
from tests.hmm_oracles import assert_same_params, draw, quiet_fit, random_model


@pytest.fixture(autouse=True)
def only_expected_warnings():
    with warnings.catch_warnings(action="error"):
        yield


def refilling(buffer, parts):
    for part in parts:
        buffer[:] = part
        yield buffer


@pytest.mark.parametrize("buffer", [np.zeros((40, 2)), [], pd.DataFrame(np.zeros((40, 2)))])
def test_a_generator_may_refill_what_it_yields(buffer):
    X = draw(random_model("diag"), [40, 40, 40])
    parts = [x.tolist() for x in X] if isinstance(buffer, list) else X
    hmm = quiet_fit(random_model("diag", max_iter=3), refilling(buffer, parts))
    assert_same_params(hmm, quiet_fit(random_model("diag", max_iter=3), X))
    assert_allclose(hmm.score_sequences(refilling(buffer, parts)), hmm.score_sequences(X))


def test_a_generator_of_labels_may_refill_too():
    X, y = [list("abb"), list("bab")], [list("XYY"), list("YXY")]
    hmm = CategoricalHMM().fit(refilling([], X), refilling([], y))
    assert_same_params(hmm, CategoricalHMM().fit(X, y), 0)


@pytest.mark.parametrize("kind", [GaussianHMM, PoissonHMM])
def test_a_list_of_rows_gets_a_warning_that_names_both_readings(kind):
    rows = np.random.default_rng(0).poisson(9, (30, 2)).tolist()
    with pytest.warns(UserWarning, match=r"30 sequences of 2 .* np.array\(X\).* lengths=") as seen:
        as_read = quiet_fit(kind(2), rows)
    assert seen[0].filename != kind.fit.__code__.co_filename
    assert_same_params(as_read, quiet_fit(kind(2), np.concatenate(rows), lengths=[2] * 30))
    assert quiet_fit(kind(2), np.array(rows)).predict(np.array(rows)).shape == (30,)
    quiet_fit(kind(2), [*rows, [1, 2, 3]])  # rows would be equally long


@pytest.mark.parametrize("wrap", [str, lambda bases: ("a record's name", bases)])
def test_a_list_of_long_strings_gets_a_warning(wrap):
    X = [wrap(bases * 30) for bases in ("ACG", "GGT", "TAC")]
    with pytest.warns(UserWarning, match=r"one sequence of 3 symbols.*lengths="):
        quiet_fit(CategoricalHMM(2), X)
    quiet_fit(CategoricalHMM(2), [X])
    quiet_fit(CategoricalHMM(2), [*X, "word"])


def coins(**options):
    chain = {"startprob": [0.5, 0.5], "transmat": [[0.9, 0.1], [0.1, 0.9]]}
    emissions = {"emissionprob": [[0.9, 0.1, 0], [0.2, 0.8, 0]], "symbols": ["h", "t", "edge"]}
    return CategoricalHMM.from_params(**chain, **emissions, **options)


@pytest.mark.parametrize("method", ["score", "score_sequences", "aic", "bic"])
def test_scores_count_the_unseen_symbols_in_a_warning(method):
    with pytest.warns(UserWarning, match="3 symbol.*unseen="):
        getattr(coins(), method)(["h", "?", "t", "edge", None, "?"])


def test_unseen_symbols_count_as_missing_by_default():
    with pytest.warns(UserWarning, match="2 symbol"):
        assert coins().score(["h", "?", "edge"]) == coins().score(["h", None, None])
    assert coins().predict(["h", "?"]) == [0, 0]


@pytest.mark.parametrize("symbol", ["?", "edge"])
def test_unseen_symbols_may_be_impossible_or_an_error(symbol, tmp_path):
    coins(unseen="impossible").save(tmp_path / "model")
    X, hmm = [["h", None], ["t", symbol]], load(tmp_path / "model")
    assert hmm.score_sequences(X).tolist() == [coins().score(X[0]), -np.inf]
    with pytest.raises(InfeasibleError, match=r"sequence 1 .* position 1"):
        hmm.predict(X)
    stream = hmm.stream()
    stream.update("h")
    with pytest.raises(InfeasibleError, match="position 1"):
        stream.update(symbol)
    for method in coins(unseen="error").score, coins(unseen="error").predict:
        with pytest.raises(ValueError, match=r"sequence 1, position 1: no state emits"):
            method(X)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("DVN", "position 1: training never saw 'V' follow 'D'.*transmat_prior"),
        ("NVD", "position 0: no training sequence began in state 'N'.*startprob_prior"),
    ],
)
def test_impossible_labels_name_the_prior_to_set(labels, message):
    X, y = [list("abca")] * 2, [list("DNVD")] * 2
    with pytest.warns(UserWarning, match=message):
        assert CategoricalHMM().fit(X, y).score(list("abc"), list(labels)) == -np.inf
    smoothed = CategoricalHMM(startprob_prior=1.1, transmat_prior=1.1).fit(X, y)
    assert smoothed.score(list("abc"), list(labels)) > -np.inf


def test_a_start_learned_from_one_sequence_warns_where_it_misleads():
    x = np.random.default_rng(0).normal(np.repeat([0, 6, 0, 6], 50))
    hmm = GaussianHMM(2).fit(x)
    for ask in hmm.predict, hmm.score, hmm.filter, lambda x: hmm.stream().update(x[0]):
        ask(x)
        with pytest.warns(UserWarning, match="forces state.*startprob_prior=2"):
            ask(x[50:])
    GaussianHMM(2, startprob_prior=2).fit(x).predict(x[50:])
    GaussianHMM(2, init={"startprob": [1, 0]}).fit(x).predict(x[50:])
    hmm.startprob_ = hmm.stationary_distribution()
    hmm.predict(x[50:])


def column(library, values):
    if library == "pandas":
        return pd.Series(values)
    module = pytest.importorskip(library)
    return module.Series(values) if library == "polars" else module.chunked_array([values])


def table(library, columns):
    module = pytest.importorskip(library)
    return module.DataFrame(columns) if library == "polars" else module.table(columns)


@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_tables_are_read_as_pandas_frames_are(library):
    rng = np.random.default_rng(0)
    columns = {"a": [None, *rng.normal(size=59)], "b": [*rng.poisson(9, 59).tolist(), None]}
    frame, X = pd.DataFrame(columns), table(library, columns)
    hmm = quiet_fit(GaussianHMM(2, startprob_prior=2), X)
    assert_same_params(hmm, quiet_fit(GaussianHMM(2, startprob_prior=2), frame), 0)
    assert_array_equal(hmm.predict(X), hmm.predict(frame))
    assert_allclose(hmm.score([X, X]), 2 * hmm.score(frame))
    with pytest.raises(ValueError, match=r"has columns \['b', 'a'\]"):
        hmm.predict(table(library, {"b": columns["b"], "a": columns["a"]}))
    with pytest.raises(ValueError, match="position 0, column 1"):
        hmm.predict(table(library, {"a": [1.0], "b": ["x"]}))


@pytest.mark.parametrize("symbols", [["a", None, "b", "b", "a"], [7, None, 8, 8, 7]])
@pytest.mark.parametrize("library", ["polars", "pyarrow"])
def test_columns_of_symbols_are_read_as_lists_are(library, symbols):
    y = ["X", "X", "Y", None, "X"]
    expected = CategoricalHMM().fit(symbols, y)
    for X in column(library, symbols), table(library, {"word": symbols}):
        hmm = CategoricalHMM().fit(X, column(library, y))
        assert repr(hmm.symbols_) == repr(expected.symbols_)
        assert_same_params(hmm, expected, 0)


@pytest.mark.parametrize("library", ["pandas", "polars", "pyarrow"])
def test_a_column_of_lists_is_several_sequences(library):
    X, y = [["a", "b"], ["b", "a", None], []], [["X", "Y"], ["Y", "X", "Y"], []]
    hmm = CategoricalHMM().fit(column(library, X), column(library, y))
    assert_same_params(hmm, CategoricalHMM().fit(X, y), 0)
    assert hmm.predict(column(library, X)) == y
    numbers, model = [[0.5, 1.5], [2.5]], random_model("diag", d=1)
    assert model.score(column(library, numbers)) == model.score(numbers)


@pytest.mark.skipif(not hasattr(np.dtypes, "StringDType"), reason="needs NumPy 2")
@pytest.mark.parametrize("missing", [None, np.nan])
def test_numpys_variable_width_strings_are_symbols(missing):
    X, y = ["a", missing, "bb", "a"], ["X", "X", "Y", missing]
    kind = np.dtypes.StringDType(na_object=missing)
    hmm = CategoricalHMM().fit(np.array(X, kind), np.array(y, kind))
    assert (hmm.symbols_, hmm.classes_) == (["a", "bb"], ["X", "Y"])
    assert_same_params(hmm, CategoricalHMM().fit(X, y), 0)
    with pytest.raises(ValueError, match="position 0, column 0"):
        GaussianHMM(2).fit(np.array(X, kind))
