"""Lists, tables and generators that could be misread."""

from collections import namedtuple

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


ONE_COLUMN = [
    pd.DataFrame,
    lambda strings: {"r": strings},
    lambda strings: pa.table({"r": strings}),
    lambda strings: np.array(strings)[:, None],
]


@pytest.mark.parametrize("form", [list, tuple, iter, np.array, pd.Series, *ONE_COLUMN])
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


@pytest.mark.parametrize("form", [list, np.array, *ONE_COLUMN])
def test_fit_refuses_reads_as_bytes_too(form):
    with pytest.raises(ValueError, match=r"seldom repeat.*decode"):
        CategoricalHMM(2).fit(form([read.encode() for read in READS]))


def test_a_string_in_a_streams_row_is_one_symbol():
    stream = CategoricalHMM(1).fit({"r": list("ACGT")}).stream()
    stream.update({"r": "ACG"})
    assert_allclose(stream.log_likelihood, np.log(1e-10))


def test_only_long_strings_that_seldom_repeat_are_refused():
    with pytest.raises(ValueError, match="seldom repeat"):
        CategoricalHMM(2).fit([("a record's name", read) for read in READS])
    for X in [READS], READS[:3] * 9:
        assert set(quiet_fit(CategoricalHMM(2), X).symbols_) <= set(READS)


@pytest.mark.parametrize("convert", [pd.DataFrame, pa.table])
def test_the_codes_of_a_category_are_never_taken_as_numbers(convert):
    frame = pd.DataFrame({"y": ROWS[:, 0], "site": pd.Categorical(np.arange(30) % 3 + 1)})
    regression = HMM(1, emissions={"y": e.Poisson(covariates=["site"])})
    for hmm in regression, PoissonHMM(2, transition_covariates=["site"]):
        *_, coef = (v for n, v in quiet_fit(hmm, convert(frame)).params_.items() if "coef" in n)
        assert coef.shape[-1] == 3
        with pytest.raises(ValueError, match="'site' is a category"):
            quiet_fit(hmm, frame.astype({"site": int})).score(convert(frame))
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


FRAME = pd.DataFrame(ROWS * [1, 3], columns=["a", "b"])


@pytest.mark.parametrize("index", [False, True])
def test_named_tuples_are_rows_whose_fields_name_the_columns(index):
    hmm, rows = PoissonHMM(2).fit(FRAME), list(FRAME[["b", "a"]].itertuples(index))
    stream = hmm.stream()
    assert_allclose([stream.update(row) for row in rows], hmm.filter(FRAME))
    scores = stream.log_likelihood, hmm.score(rows), hmm.score([[], rows, rows]) / 2
    assert_allclose(scores, hmm.score(FRAME))
    assert_same_params(PoissonHMM(2).fit(FRAME.itertuples(index)), hmm)
    with pytest.raises(ValueError, match=r"X\[30\] is .* not a row of"):
        hmm.score([*rows, *FRAME.itertuples(index)])


def test_named_tuples_may_hold_ids_and_the_covariates_to_come():
    frame = FRAME.assign(id=np.arange(30) // 10)
    hmm = HMM(1, emissions={"a": e.Poisson(covariates=["b"])}, sequence_column="id").fit(frame)
    assert_allclose(hmm.score_sequences(frame.itertuples()), hmm.score_sequences(frame))
    assert hmm.sample(30, 0, future=frame.itertuples())[0].equals(
        hmm.sample(30, 0, future=frame)[0]
    )
    rows, stream = list(frame.itertuples()), hmm.stream()
    stream.update(rows[0])
    with pytest.raises(ValueError, match="follows the id 0"):
        stream.update(rows[10])


def test_a_named_tuple_is_a_symbol_unless_a_field_names_the_models_column():
    Token = namedtuple("Token", "word tag")
    tokens = [Token("a", "D"), Token("dog", "N"), Token("a", "D")]
    whole, words = CategoricalHMM(1).fit(tokens), CategoricalHMM(1).fit({"word": ["a", "dog", "a"]})
    assert whole.symbols_ == tokens[:2]
    for hmm in whole, words:
        stream = hmm.stream()
        stream.update(tokens[1])
        assert_allclose([stream.log_likelihood, hmm.score(tokens[1:2])], np.log(1 / 3))


def test_a_generator_of_rows_is_as_ambiguous_as_a_list():
    with pytest.raises(ValueError, match="30 rows of 2"):
        PoissonHMM(2).fit(FRAME.itertuples(index=False, name=None))


@pytest.mark.parametrize("hmm", [PoissonHMM(2), HMM(2, emissions=e.Poisson())])
def test_a_warm_start_takes_its_columns_in_any_order_and_refuses_new_ones(hmm):
    score = hmm.fit(FRAME).score(FRAME)
    hmm.set_params(warm_start=True).fit(FRAME[["b", "a"]])
    assert_allclose(hmm.score(FRAME), score)
    with pytest.raises(ValueError, match=r"\['c'\], which the last fit had not"):
        hmm.fit(FRAME.assign(c=1))


@pytest.mark.parametrize("form", [dict, pd.DataFrame, pa.table])
def test_the_columns_of_a_wide_table_are_found_by_name(form):
    X = np.random.default_rng(0).gamma(2, np.arange(1, 41), (20, 40))
    columns = [(f"c{i}", x) for i, x in enumerate(X.T)]
    hmm = HMM(1, emissions=e.Gamma()).fit(form(dict(columns)))
    assert_allclose(hmm.score(form(dict(reversed(columns)))), hmm.score(X))
