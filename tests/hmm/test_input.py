"""The forms of input and output, bad input, saving, and families written in Python."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcrf
from fastcrf import HMM, CategoricalHMM, GaussianHMM, PoissonHMM
from tests.hmm_oracles import (
    KINDS,
    Plain,
    assert_same_params,
    draw,
    params_of,
    quiet_fit,
    random_model,
)
from tests.oracles import sent

LETTERS = random_model("symbols", symbols="ACGTé")
PLANE = random_model("full")
(ROWS,) = draw(PLANE, [8])


@pytest.mark.parametrize(
    "text",
    [
        "ACéGTN",
        ("A", "C", "é", "G", "T", np.nan),
        iter(["A", "C", "é", "G", "T", pd.NA]),
        np.array(list("ACéGT?"))[:, None],
        np.ma.masked_equal(list("ACéGTx"), "x"),
        pd.Series([*"ACéGT", None], dtype="category"),
        pd.DataFrame({"base": [*"ACéGT", None]}, dtype="string"),
    ],
)
def test_forms_of_symbols(text):
    hmm = sent(LETTERS).set_params(unseen="missing")
    assert hmm.score(text) == hmm.score([*"ACéGT", None])


@pytest.mark.parametrize(
    "symbols",
    [
        np.array([-128, 127, 5], np.int8),
        np.array([2**64 - 1, 2**64 - 3, 2**64 - 9], np.uint64),
        np.array([7, 10**12, -3], ">i8"),
        np.arange(1000, 1400),
        b"xyz",
        [True, False],
        [("N", 1), b"\0", "a\0", 2.5, 10**30],
        pd.Series([4, 9, 7], dtype="Int64"),
    ],
)
def test_symbols_and_labels_come_back_as_they_went_in(symbols, tmp_path):
    plain = symbols.tolist() if hasattr(symbols, "tolist") else list(symbols)
    CategoricalHMM().fit(symbols, plain).save(tmp_path / "hmm")
    hmm = fastcrf.load(tmp_path / "hmm")
    assert set(map(repr, hmm.symbols_)) == set(map(repr, hmm.classes_)) == set(map(repr, plain))
    assert repr(hmm.predict(plain)) == repr(plain)
    assert set(hmm.sample(5, 0)[0].tolist()) <= set(plain)


def test_gaps_in_the_alphabet_and_unseen_symbols_are_rare():
    X = np.array([0, 0, 0, 5, 5, 5, 0, 0, 2, 5, 5] * 5)
    for options, symbols in ({}, [0, 2, 5]), ({"symbols": range(7)}, list(range(7))):
        hmm = CategoricalHMM(2, **options).fit(X)
        assert hmm.symbols_ == symbols
        assert hmm.score([0, 1, 5]) == hmm.score([0, 99, 5])
        assert_allclose(hmm.score([0, 1, 5]), hmm.score([0, None, 5]) + np.log(1e-10))


def test_forms_of_numbers():
    clean = ROWS.copy()
    clean[2, 1] = np.nan
    objects = np.where(np.isnan(clean), pd.NA, clean)
    for X in (
        np.asfortranarray(clean).astype(">f8"),
        np.ma.masked_invalid(np.nan_to_num(clean, nan=np.inf)),
        objects,
        [np.where(np.isnan(clean), None, clean).tolist()],
        [[], pd.DataFrame(objects)],
        pd.DataFrame(clean).astype("Float64"),
    ):
        assert PLANE.score(X) == PLANE.score(clean)


def test_results_take_the_form_of_the_input():
    path, frame = PLANE.predict(ROWS), pd.DataFrame(ROWS, list("abcdefgh"), ["u", "v"])
    pd.testing.assert_series_equal(PLANE.predict(frame), pd.Series(path, frame.index))
    assert PLANE.filter(frame, lengths=[3, 5]).index.equals(frame.index)
    assert PLANE.predict_nbest(frame, 1, [3, 5])[1][0].path.index.equals(frame.index[3:])
    listed, array, series = PLANE.predict([ROWS.tolist(), ROWS, frame])
    assert (type(listed), type(array), type(series)) == (list, np.ndarray, pd.Series)
    assert listed == path.tolist()
    assert [rows.shape for rows in PLANE.predict_proba([ROWS, [], ROWS[:1]])] == [
        (8, 3),
        (0, 3),
        (1, 3),
    ]
    assert (PLANE.predict([]), PLANE.score([]), LETTERS.predict([[], []])) == ([], 0, [[], []])


def test_columns_are_checked_by_name():
    frame = pd.DataFrame(draw(PLANE, [80])[0], columns=["u", "v"])
    hmm = pickle.loads(pickle.dumps(GaussianHMM(2).fit(frame)))
    assert_allclose(hmm.stream().update(frame.iloc[0]), hmm.filter(frame).iloc[0])
    swapped = frame[["v", "u"]]
    assert hmm.score(swapped.assign(more=1)) == hmm.score(dict(swapped)) == hmm.score(frame)
    assert_array_equal(hmm.stream().update(swapped.iloc[0]), hmm.stream().update(frame.iloc[0]))
    with pytest.raises(ValueError, match=r"\['v', 'u'\]"):
        hmm.fit([frame, swapped])
    with pytest.raises(ValueError, match="no column 'u'"):
        hmm.predict(frame.rename(columns={"u": "w"}))
    hmm.set_params(warm_start=True)
    assert_same_params(quiet_fit(sent(hmm), swapped), quiet_fit(hmm, frame), 0)


def test_a_model_too_large_is_refused_at_once():
    with pytest.raises(MemoryError, match="diag"):
        GaussianHMM(2, covariance_type="full").fit(np.zeros((2, 300_000)))


@pytest.mark.parametrize("kind", KINDS)
def test_parameters_are_read_set_saved_and_pickled(kind, tmp_path):
    hmm = random_model(kind, max_iter=2, tol=-np.inf, transmat_prior=np.full((3, 3), 2))
    X = draw(hmm, [50, 40])
    before = params_of(quiet_fit(hmm, X))
    for name, value in before.items():
        setattr(hmm, f"{name}_", value)
        with pytest.raises(ValueError, match="read-only"):
            value[...] = 0
    hmm.save(tmp_path / "hmm")
    for copy in hmm, fastcrf.load(tmp_path / "hmm"), sent(hmm):
        assert_same_params(copy, before, 0)
        assert (copy.history_, copy.score(X)) == (hmm.history_, hmm.score(X))
        assert_same_params(quiet_fit(clone(copy), X), before, 0)


def test_a_family_in_python_is_the_built_in_one(tmp_path):
    builtin = random_model("counts", max_iter=5, algorithm="baum-welch")
    X = draw(builtin, [90, 60])
    X[0][::7] = np.nan
    plain = Plain.from_params(**builtin.init, max_iter=5, startprob_prior=1)
    assert_array_equal(plain.sample(9, 0)[0], builtin.sample(9, 0)[0])
    assert_allclose(plain.stream().update([3, 4]), builtin.stream().update([3, 4]))
    y = [None, [0, {1, 2}, None] * 20]
    for hmm in plain, builtin:
        quiet_fit(hmm, X, y, sample_weight=[1, 2])
    plain.save(tmp_path / "plain")
    assert_same_params(fastcrf.load(tmp_path / "plain"), builtin)
    assert_allclose(Plain(2).fit(X).bic(X), PoissonHMM(2).fit(X).bic(X), 1e-6)


def test_mistakes_in_a_family_are_named():
    class Broken(Plain):
        def log_density(self, X, lambdas):
            return np.full((len(X), 2), np.nan)

    with pytest.raises(ValueError, match=r"log_density\(X\)\[0, 0\] is nan"):
        Broken(2).fit(ROWS)
    with pytest.raises(TypeError, match="must define log_density"):
        HMM(2).fit(ROWS)
    with pytest.raises(TypeError, match="direct subclass"):
        type("Ignored", (PoissonHMM,), {"estimate": Plain.estimate})


def test_scikit_learn():
    X = draw(random_model("diag", 2, seed=3), [150] * 6)
    hmm = GaussianHMM(startprob_prior=2)
    search = GridSearchCV(hmm, {"n_components": [1, 2]}, cv=KFold(2)).fit(X)
    assert search.best_params_ == {"n_components": 2}
    pipeline = make_pipeline(StandardScaler(), GaussianHMM(2)).fit(X[0])
    assert_array_equal(pipeline.predict(X[0]), GaussianHMM(2).fit(X[0]).predict(X[0]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GaussianHMM().fit(ROWS), "pass n_components"),
        (lambda: GaussianHMM(2).fit(ROWS, validation=(ROWS,)), r"must be a tuple \(X, y\)"),
        (lambda: CategoricalHMM().fit([[0], [1]], [["a"]] * 3), "X has 2 sequences but y has 3"),
        (lambda: Plain(2).fit(np.array([[1, np.nan], [np.nan, 2]])), "every row of X has a miss"),
        (lambda: PoissonHMM(2, init={"lambdas": [0, -1]}).fit([1, 2]), r"lambdas\[1\] is -1"),
        (
            lambda: GaussianHMM(1, covariance_type="full", covars_prior=1 - np.eye(2)).fit(
                np.eye(2)
            ),
            "covars_prior must be positive semidefinite",
        ),
    ],
)
def test_a_fit_that_cannot_begin_says_why(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_stream_takes_a_row_as_a_series_or_as_a_frame():
    frame = pd.DataFrame(ROWS[:1])
    for row in (frame, frame.iloc[0]):
        assert_allclose(PLANE.stream().update(row), PLANE.filter(ROWS)[0])


def test_integer_symbols_far_apart_on_both_sides_of_zero():
    symbols = np.array([-(2**40), 2**40])
    assert list(CategoricalHMM().fit(symbols, ["a", "b"]).symbols_) == symbols.tolist()


@pytest.mark.filterwarnings("ignore::fastcrf.ConvergenceWarning")
@pytest.mark.parametrize("n", [300, 30_000])
def test_a_fit_may_take_other_letters_for_missing(n):
    dna = "".join(np.random.default_rng(0).choice(list("ACGTN"), n))
    found = CategoricalHMM(2, symbols="ACGT", unseen="missing", max_iter=5).fit(dna)
    gaps = [None if letter == "N" else letter for letter in dna]
    expected = CategoricalHMM(2, symbols="ACGT", max_iter=5).fit(gaps)
    np.testing.assert_allclose(found.emissionprob_, expected.emissionprob_)
    with pytest.raises(ValueError, match='unseen="missing"'):
        CategoricalHMM(2, symbols="ACGT").fit(dna)


def test_dna_in_both_cases_is_refused_unless_the_alphabet_is_given():
    dna = "ACGT" * 30 + "acgt" * 30
    with pytest.raises(ValueError, match="repeats are in lower case"):
        CategoricalHMM(2).fit(dna)
    assert len(CategoricalHMM(1, symbols="ACGTacgt").fit(dna).symbols_) == 8


def test_a_model_of_bases_reads_soft_masked_ones_as_the_same():
    masked = "AACGT" * 30 + "accgt" * 30 + "Nn"
    options = {"symbols": "ACGT", "unseen": "missing"}
    hmm, plain = (CategoricalHMM(2, **options).fit(dna) for dna in (masked, masked.upper()))
    assert hmm.score(masked) == pytest.approx(plain.score(masked.upper()))
    assert hmm.stream().update("c").tolist() == hmm.stream().update("C").tolist()
    assert hmm.set_params(warm_start=True).fit(masked).symbols_ == plain.symbols_


def test_the_records_of_a_genome_are_never_taken_for_symbols():
    records = {"chromosome": "ACGGT" * 500, "scaffold": "AC", "empty": ""}
    hmm = CategoricalHMM(1, symbols="ACGT")
    assert hmm.fit(records.values()).score(records.values()) == hmm.score(list(records.values()))
    for model, X in (CategoricalHMM(1), list(records.values())), (hmm, records.items()):
        with pytest.raises(ValueError, match="may be a sequence of letters"):
            model.fit(X)
