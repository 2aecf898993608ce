"""Regular expressions, lexicons and vectors in templates; and the quick ways to tag tokens."""

import _thread
import pickle
import signal
import sys
from io import BytesIO

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastcrf
from fastcrf import CRF, MEMM, Template

X = [["in", "New", "York", "now"], ["Oslo", "is", "cold"], [], ["to", "Lima"]]
Y = [["O", "B", "I", "O"], ["B", "O", "O"], [], ["O", "B"]]
VECTORS = {"oslo": [1, 0.5], "lima": [1, -0.5], "quito": [1, 0], "is": [-1, 2]}
RICH = Template(
    'U0:%lower.lexicon[0,0,city]/%test[-1,0,"^[a-z]+$"]\nU1:%lower.vector[0,0]\nU2:%vector[1,0]\nB',
    lexicons={"city": ["Oslo", "New York", "Quito"]},
    vectors=VECTORS,
)


def column(text, tokens, **options):
    return [row[0][1:] for row in Template(f"U{text}", **options).expand(tokens)]


def test_regular_expressions():
    tokens = ["a12b3", '5"]%', "Ås"]
    assert column(r'%match[0,0,"\d+"]', tokens) == ["12", "5", ""]
    assert column(r'%test[0,0,"\"]%"]', tokens) == ["false", "true", "false"]
    assert column('%lower.test[1,0,"^å"]', tokens) == ["false", "true", "_B+1"]
    assert column(r'%match.shape[0,0,"\w{2}"]', tokens) == ["xd", "", "Xx"]


@given(st.lists(st.text("aZ9 _\0", max_size=20), max_size=5))
def test_ascii_functions_agree_with_the_general_ones(tokens):
    assert column("%lower[0,0]", tokens) == [token.lower() for token in tokens]
    assert column("%prefix[0,0,9]", tokens) == [token[:9] for token in tokens]
    assert column("%suffix[0,0,9]", tokens) == [token[-9:] for token in tokens]
    general = column("%shape[0,0]", [f"{token}§" for token in tokens])
    assert column("%shape[0,0]", tokens) == [shape[:-1] for shape in general]


@pytest.mark.parametrize(
    ("tokens", "marks"),
    [
        ("New York City Hall", "BIIO"),
        ("New York Times Square Garden", "BBIII"),
        ("New New York", "OBI"),
        ("NewYork York", "OO"),
        ("St . Louis St. Louis", "BIIBI"),
        ("北 京 北京", "BIB"),
    ],
)
def test_the_longest_entry_marks_a_token(tokens, marks):
    entries = ["New York", ("New", "York", "City"), "York Times Square Garden", "St. Louis", "北京"]
    assert "".join(column("%lexicon[0,0,a]", tokens.split(), lexicons={"a": entries})) == marks


def test_an_entry_ends_with_its_sequence_and_may_be_characters():
    options = {"lexicons": {"a": ["New York"]}}
    assert column("%lexicon[-1,0,a]", ["New York", "x"], **options) == ["_B-1", "B"]
    assert column("%lexicon[0,0,a]\n@characters", "ANewYork", **options) == [*"OBIIIIII"]
    crf = CRF(template=Template("U%lexicon[0,0,a]", **options))
    assert crf.fit([["New"], ["York"]], [["A"], ["B"]]).attributes_ == ["UO"]


@pytest.mark.parametrize("kind", [CRF, MEMM])
def test_vectors_are_dense_attributes(kind):
    def items(x):
        own = [np.array(VECTORS.get(token.lower(), [0, 0]), float) for token in x]
        ahead = [np.array(VECTORS.get(token, [0, 0]), float) for token in [*x[1:], ""]]
        return [
            {row[0]: 1, "a": a, "b": b}
            for row, a, b in zip(RICH.expand(x), own, ahead, strict=False)
        ]

    ours, plain = kind(template=RICH, tol=1e-9).fit(X, Y), kind(tol=1e-9).fit(map(items, X), Y)
    assert ours.objective_ == pytest.approx(plain.objective_)
    new = ["Quito", "is", "near"]
    assert_allclose(ours.predict_proba([new]), plain.predict_proba([items(new)]), atol=1e-4)
    assert "U1:%lower.vector[0,0]:0" in dict(ours.explain(new)[0].features)
    only = kind(template=Template("U%lower.vector[0,0]", vectors=VECTORS), c2=0.01).fit(X, Y)
    assert only.predict([["Quito"], []]) == [["B"], []]


@pytest.mark.parametrize("c1", [0, 0.1])
def test_lexicons_and_vectors_travel_with_the_model(c1, tmp_path):
    crf = clone(CRF(template=RICH, c1=c1)).fit(X, Y, checkpoint=tmp_path / "progress")
    crf.save(saved := BytesIO())
    resumed = clone(crf).fit(X, Y, checkpoint=tmp_path / "progress")
    for copy in fastcrf.load(BytesIO(saved.getvalue())), pickle.loads(pickle.dumps(crf)), resumed:
        assert copy.template == RICH
        assert_allclose(copy.predict_proba([["Quito", "is"]]), crf.predict_proba([["Quito", "is"]]))
    other = Template(RICH.text, lexicons={"city": ["Oslo"]}, vectors=VECTORS)
    assert other != RICH
    with pytest.raises(ValueError, match="not a checkpoint of"):
        CRF(template=other, c1=c1).fit(X, Y, checkpoint=tmp_path / "progress")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ('U%test[0,0,"("]', {}, "line 1.*regular expression is wrong"),
        ("U%test[0,0]", {}, "is no macro"),
        ('U%prefix.test[0,0,"a"]', {}, "is no macro"),
        ("U%lexicon.lower[0,0,a]", {}, "must be the last"),
        ("U%lexicon[0,0,a]", {"lexicons": {"b": []}}, "lexicon 'a'"),
        ("U", {"lexicons": {"a": "Oslo"}}, "list of entries"),
        ("U", {"lexicons": {"a": [1]}}, "hold strings"),
        ("U", {"lexicons": {"a": ["a " * 501]}}, "over 1000 characters"),
        ("U", {"lexicons": ["Oslo"]}, "must map names"),
        ("U%vector[0,0]", {}, "no vectors"),
        ("B%vector[0,0]", {"vectors": VECTORS}, "only macro of a U line"),
        ("U", {"vectors": {"a": [1], "b": [1, 2]}}, "'b' has 2 entries"),
        ("U", {"vectors": {"a": [np.nan]}}, "'a' must be finite"),
        ("U", {"vectors": {"a": "x"}}, "real numbers"),
        ("U", {"dialect": "crfpp"}, "dialect must be"),
    ],
)
def test_mistakes(text, options, message):
    with pytest.raises(ValueError, match=message):
        Template(text, **options)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a timer signal")
def test_a_slow_regular_expression_yields_to_ctrl_c():
    template = Template('U%test[0,0,"(a+)+b"]')
    many = [["b"] * 10] * 3000 + [["a" * 60] * 10]
    crf = CRF(template=template, n_jobs=2).fit([["b"]], [["A"]])
    before = signal.signal(signal.SIGVTALRM, lambda *_: _thread.interrupt_main())
    try:
        for work in lambda: crf.predict(many), lambda: clone(crf).fit(many, [[*"AB"] * 5] * 3001):
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
            with pytest.raises(KeyboardInterrupt):
                work()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


@pytest.mark.usefixtures("every_build")
@pytest.mark.parametrize("kind", [CRF, MEMM])
def test_every_way_to_tag_gives_the_same_bits(kind):
    rng = np.random.default_rng(0)
    words = [[f"w{i}" for i in rng.zipf(1.5, n)] for n in [0, 1, 200, *rng.integers(0, 30, 120)]]
    tags = [[int(word[1:]) % 19 for word in x] for x in words]
    crf = kind(template="words", tol=0.1, n_jobs=2).fit(words[:60], tags[:60])
    shared = np.vstack(crf.predict_proba(words))
    assert_array_equal(np.vstack(crf.predict_proba(iter(words))), shared)
    assert_array_equal(np.vstack([crf.predict_proba([x])[0] for x in words]), shared)
    assert [crf.predict([x])[0] for x in words] == crf.predict(words)

    assert_allclose(crf.chain(words).marginals(), shared, atol=1e-12)

    words[5], words[-1] = [None], [None]
    with pytest.raises(ValueError, match="sequence 5, position 0"):
        crf.predict(words)
