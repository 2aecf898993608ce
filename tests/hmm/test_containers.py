"""Lists, tables and generators that could be misread."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastcrf import HMM, CategoricalHMM, GaussianHMM, PoissonHMM
from fastcrf import emissions as e
from tests.hmm_oracles import assert_same_params, draw, quiet_fit, random_model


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


ROWS = np.random.default_rng(0).poisson(np.repeat([2, 15, 2], 10)[:, None], (30, 2))


@pytest.mark.parametrize("width", [1, 2])
@pytest.mark.parametrize("hmm", [GaussianHMM(2), PoissonHMM(2), HMM(2, emissions=e.Poisson())])
def test_a_list_of_rows_is_refused_by_fit_and_read_by_a_model(hmm, width):
    X = ROWS[:, :width]
    with pytest.raises(ValueError, match=r"30 rows of.*np.array\(X\).*list\(np.array\(X\)\)"):
        hmm.fit(X.tolist())
    assert len(quiet_fit(hmm, list(X)).score_sequences(list(X))) == 30
    score = hmm.fit(X, lengths=[20, 10]).score(X)
    hmm.fit(X.tolist(), lengths=[20, 10])
    for rows in X.tolist(), list(map(tuple, X.tolist())):
        assert hmm.score(rows) == score
        assert_array_equal(hmm.predict(rows), hmm.predict(X))


def test_short_lists_stay_sequences_where_something_says_so():
    X, y = ROWS.tolist(), (ROWS > 7).tolist()
    for hmm in PoissonHMM().fit(X, y), quiet_fit(PoissonHMM(2), X, sample_weight=[1] * 30):
        assert hmm.lambdas_.shape == (2, 1)
        assert np.shape(hmm.predict(X)) == (30, 2)
    tagger = CategoricalHMM().fit([["Hi", "there"], ["Bye"]], [["A", "B"], ["A"]])
    assert tagger.predict([["Hi"], ["Bye"]]) == [["A"], ["A"]]


def test_a_column_of_integer_symbols_in_a_list_is_one_sequence():
    X = (ROWS[:, :1] > 7) * 1
    with pytest.raises(ValueError, match="30 rows of 1"):
        CategoricalHMM(2).fit(X.tolist())
    hmm = CategoricalHMM(2).fit(X)
    assert hmm.score(X.tolist()) == hmm.score(X)


READS = ["".join(np.random.default_rng(s).choice(list("ACGT"), 20 + s)) for s in range(12)]
STACKED = {"X": "".join(READS), "lengths": list(map(len, READS))}


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series])
@pytest.mark.parametrize("kind", [CategoricalHMM, lambda k: HMM(k, emissions=e.Categorical())])
def test_a_model_of_letters_reads_strings_as_sequences_and_fit_refuses_them(kind, form):
    with pytest.raises(ValueError, match=r"sequence of letters or one symbol.*lengths="):
        kind(2).fit(form(READS))
    hmm = quiet_fit(kind(2), **STACKED)
    assert_allclose(hmm.score_sequences(form(READS)), hmm.score_sequences(**STACKED))
    assert list(map(len, hmm.predict(form(READS)))) == STACKED["lengths"]
    assert len(hmm.predict(form(["A", "<unk>", "C"]))) == 3


def test_fit_reads_strings_as_sequences_if_the_alphabet_is_of_letters():
    labels = [read.replace("T", "A").replace("G", "C") for read in READS]
    hmm = CategoricalHMM(symbols="ACGT").fit(READS, labels)
    assert_same_params(hmm, CategoricalHMM().fit(y="".join(labels), **STACKED))
    assert list(map("".join, hmm.predict(READS))) == labels


def test_only_long_strings_that_seldom_repeat_are_refused():
    with pytest.raises(ValueError, match="seldom repeat"):
        CategoricalHMM(2).fit([("a record's name", read) for read in READS])
    for X in [READS], READS[:3] * 9:
        assert set(quiet_fit(CategoricalHMM(2), X).symbols_) <= set(READS)


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table])
def test_a_category_is_no_covariate_unless_it_is_an_indicator(convert):
    frame = pd.DataFrame({"y": ROWS[:, 0], "site": pd.Categorical(np.arange(30) % 3 + 1)})
    regression = HMM(1, emissions={"y": e.Poisson(covariates=["site"])})
    for hmm in regression, PoissonHMM(2, transition_covariates=["site"]):
        with pytest.raises(ValueError, match=r"'site' is a category.*get_dummies"):
            hmm.fit(convert(frame))
    flags = frame.assign(site=np.arange(30) % 2)
    expected = regression.fit(flags).score(flags)
    assert regression.fit(convert(flags.astype({"site": "category"}))).score(flags) == expected


@pytest.mark.parametrize("name", [None, "day"])
@pytest.mark.parametrize("hmm", [PoissonHMM(2), HMM(2, emissions=e.Poisson())])
def test_the_index_that_an_arrow_table_keeps_is_no_response(hmm, name):
    frame = pd.DataFrame({"y": ROWS[:, 0]}, pd.Index(np.arange(30) ** 2, name=name))
    expected = hmm.fit(frame).score(frame)
    assert hmm.score(pa.table(frame)) == hmm.fit([pa.table(frame)]).score(frame) == expected


def test_an_arrow_index_that_the_model_names_is_read():
    frame = pd.DataFrame({"id": np.arange(30) // 10, "y": ROWS[:, 0]})
    hmm = PoissonHMM(2, sequence_column="id").fit(frame)
    assert hmm.score(pa.table(frame.set_index("id"))) == hmm.score(frame)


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
    hmm = quiet_fit(GaussianHMM(2), X)
    assert_same_params(hmm, quiet_fit(GaussianHMM(2), frame), 0)
    assert_array_equal(hmm.predict(X), hmm.predict(frame))
    assert_allclose(hmm.score([X, X]), 2 * hmm.score(frame))
    assert hmm.score(table(library, {"b": columns["b"], "a": columns["a"]})) == hmm.score(X)
    with pytest.raises(ValueError, match="position 0, column 'b'"):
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
