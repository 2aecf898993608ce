"""Templates give the attributes that plain Python would, and the model that CRF++ does."""

import os
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import fastcrf
from fastcrf import CRF, MEMM, Template, io

SENTENCES = [["The", "cat", "sat"], [], ["A", "dog", "ran", "off"], ["Run"]]
TAGS = [["D", "N", "V"], [], ["D", "N", "V", "P"], ["V"]]


def expand(lines, tokens):
    def cell(j, match):
        at, tokens_left = j + int(match[1]), len(tokens)
        if 0 <= at < tokens_left:
            return tokens[at][int(match[2])]
        return f"_B{at if at < 0 else at - tokens_left + 1:+}"

    return [
        [re.sub(r"%x\[(-?\d+),(\d)\]", lambda match, j=j: cell(j, match), line) for line in lines]
        for j in range(len(tokens))
    ]


texts = st.sampled_from(["", "a", "b", "a/", "/b", "é", "名前", "_B-1", "1234567", "12345678" * 3])
macros = st.builds("%x[{},{}]".format, st.integers(-4, 4), st.integers(0, 2))
lines = st.lists(macros | texts, max_size=4).map(lambda parts: "U" + "".join(parts))


@given(st.lists(lines, min_size=1, max_size=5), st.lists(st.tuples(texts, texts, texts)))
def test_expansion_agrees_with_string_substitution(lines, tokens):
    assert Template("\n".join(lines) + "\n").expand(tokens) == expand(lines, tokens)


@pytest.mark.parametrize("kind", [CRF, MEMM])
def test_a_template_and_python_features_give_the_same_model(kind):
    rng = np.random.default_rng(0)
    X = [
        [(f"w{rng.zipf(1.3) % 999}", "abc"[rng.integers(3)]) for _ in range(n % 30)]
        for n in range(1500)
    ]
    y = [[len(word) % 2 + (tag == "a") for word, tag in x] for x in X]
    lines = ["Ub", "U:%x[0,0]", "U:%x[-1,0]", "Up:%x[0,0]/%x[1,0]", "Ut:%x[-2,1]%x[0,1]%x[3,1]"]
    built = [expand(lines, x) for x in X]
    ours, theirs = kind(template=Template("\n".join([*lines, "B"]))).fit(X, y), kind().fit(built, y)
    assert ours.attributes_ == theirs.attributes_
    assert_array_equal(ours.state_weights_.toarray(), theirs.state_weights_.toarray())
    assert ours.predict(X) == theirs.predict(built)


@pytest.mark.parametrize(
    ("macro", "token", "expected"),
    [
        ("lower[0,0]", "ΟΔΟΣ", "οδος"),
        ("lower.suffix[0,0,2]", "ŽĄSĮ", "sį"),
        ("prefix[0,0,9]", "ab", "ab"),
        ("prefix[0,0,1]", "e\u0301te\u0301", "e\u0301"),
        ("suffix[0,0,1]", "हिन्दी", "दी"),
        ("suffix[0,0,2]", "", ""),
        ("shape[0,0]", "Mc2-Ёжик", "Xxd-Xx"),
        ("shape[0,0]", "e\u0301te\u0301٣", "xd"),
        ("shape[0,0]", "東京タワー三", "(CJK)(KATAKANA)(KATAKANA-HIRAGANA)n"),
        ("shape[0,0]", "大陸两½", "(CJK)n"),
        ("shape[-1,0]", "x", "_B-1"),
    ],
)
def test_macros_know_every_script(macro, token, expected):
    assert Template(f"U%{macro}").expand([token]) == [[f"U{expected}"]]


@pytest.mark.parametrize(
    "line",
    [
        "u:%x[0,0]",
        "U%x[0]",
        "U%x[0, 0]",
        "U50%",
        "U%up[0,0]",
        "U%suffix[0,0]",
        "U%x[0,0,1]",
        "U%x[1001,0]",
        "U%prefix[0,0,0]",
        "U" + "%x[0,0]" * 33,
    ],
)
def test_a_wrong_line_is_named(line):
    with pytest.raises(ValueError, match="template line 3"):
        Template(f"\ufeff# a comment\r\n\r\n{line}\r\nB")


@pytest.mark.parametrize(
    ("template", "X", "message"),
    [
        ("word", [["a"]], "template must be"),
        ("words", ["a"], "pass \\[x\\]"),
        ("words", [[{"a": 1}]], "position 0: with a template"),
        ("words", [[["a", "b"], ["c"]]], "list of lists of tokens"),
        ("words", [[(1,)]], "position 0: a token's columns are strings"),
        ("words", [["\ud800"]], "position 0"),
        ("words", [["a" * 2**21]], "longer than"),
        ("words", [np.ones((1, 1))], "a template takes tokens"),
        (Template("U%x[0,1]"), [["a"]], "reads column 1"),
    ],
)
def test_bad_tokens(template, X, message):
    with pytest.raises(ValueError, match=message):
        CRF(template=template).fit(X, [["x"]])


def test_tokens_in_any_container_agree():
    crf = CRF(template="words").fit(SENTENCES, TAGS)
    words = SENTENCES[0]
    forms = [tuple(words), np.array(words), [[w, 1] for w in words], np.array([words, words]).T]
    assert crf.predict([*forms, [w.encode() for w in words]]) == [TAGS[0]] * 5
    assert CRF(template="characters").fit(["ab"], [[0, 1]]).predict(["ab", ""]) == [[0, 1], []]


def test_b_lines_decide_the_transitions():
    def fit(text, **options):
        return CRF(template=Template(text), **options).fit(SENTENCES, TAGS)

    assert not fit("U%x[0,0]").transitions_.any()
    assert fit("B").transitions_.any()
    edged = fit("B%x[0,0]", boundaries=False)
    assert list(edged.edge_weights_) == ["Bcat", "Bsat", "Bdog", "Bran", "Boff"]
    assert not edged.state_weights_.nnz
    assert fit("B%x[0,0]", c2=0.01).predict(SENTENCES) == TAGS


@pytest.mark.parametrize("template", ["words", Template("U%x[0,0]\nB%shape[0,0]")])
def test_the_template_travels_with_the_model(template, tmp_path):
    crf = clone(CRF(template=template)).fit(SENTENCES, TAGS)
    crf.save(tmp_path / "model")
    for copy in fastcrf.load(tmp_path / "model"), pickle.loads(pickle.dumps(crf)):
        assert copy.template == template
        assert_allclose(copy.predict_proba([["A", "cow"]]), crf.predict_proba([["A", "cow"]]))


@pytest.fixture
def reference(corpora):
    return Path(os.environ["FASTCRF_DATA"], "crfpp-reference")


def test_training_reaches_the_model_of_crfpp(reference):
    X = list(io.read_columns(reference / "train.txt"))
    template = Template((reference / "template").read_text())
    crf = CRF(template=template, min_count=3, c2=0.25, all_states=True, boundaries=False, tol=1e-9)
    crf.fit(X, [[row[2] for row in x] for x in X])
    tables = [crf.transitions_, *crf.edge_weights_.values()]
    assert crf.state_weights_.nnz + sum(map(np.count_nonzero, tables)) == 17_835
    assert crf.objective_ == pytest.approx(408.7236, abs=1e-4)


def test_a_crfpp_model_tags_as_crfpp_does(reference):
    def blocks(name):
        for block in (reference / name).read_text().strip().split("\n\n"):
            head, *rows = block.split("\n")
            yield float(head.split()[-1]), [row.split("\t")[3:] for row in rows]

    crf, X = fastcrf.load(reference / "model.txt.gz"), list(io.read_columns(reference / "test.txt"))
    for (_, rows), labels, shares in zip(
        blocks("test.v2.out"), crf.predict(X), crf.predict_proba(X), strict=True
    ):
        assert [row[0].split("/")[0] for row in rows] == labels
        assert_allclose(
            [[float(cell.split("/")[1]) for cell in row[1:]] for row in rows], shares, atol=1e-4
        )
    found = [decoding for best in crf.predict_nbest(X, 3) for decoding in best]
    for (probability, rows), (path, score) in zip(blocks("test.n3.out"), found, strict=True):
        assert [row[0] for row in rows] == path
        assert np.exp(score) == pytest.approx(probability, abs=1e-4)


CRFPP = "version: 100\ncost-factor: 2\nmaxid: 6\nxsize: 1\n\nN\nV\n\nU:%x[0,0]\nB\n\n0 B\n4 U:é\n\n"


def test_crfpp_models_whole_and_damaged(tmp_path):
    path, text = tmp_path / "model.txt", CRFPP + "0\n1\n2\n3\n4\n5\n"
    path.write_text(text, "latin-1", newline="\r\n")
    crf = fastcrf.load(path, encoding="latin-1")
    assert crf.transitions_.tolist() == [[0, 2], [4, 6]]
    assert crf.top_features("V") == [("U:é", 10)]
    for old, new in [("5\n", ""), ("4 U", "5 U"), ("4 U", "-1 U"), ("3\n", "nan\n"), ("100", "1")]:
        path.write_text(text.replace(old, new), "utf-8")
        with pytest.raises(ValueError, match=r"model\.txt is not a usable"):
            fastcrf.load(path)


def test_a_crfpp_model_may_have_no_transitions(tmp_path):
    text = "version: 100\ncost-factor: 1\nmaxid: 2\nxsize: 1\n\n"
    text += "N\nV\n\nU:%x[0,0]\n\n0 U:a\n\n0\n1\n"
    (tmp_path / "model.txt").write_text(text)
    crf = fastcrf.load(tmp_path / "model.txt")
    assert not crf.transitions_.any()
    assert crf.predict([["a"]]) == [["V"]]


def test_a_template_is_not_made_from_a_path():
    with pytest.raises(ValueError, match="made from its text"):
        Template(Path("template"))


def test_explain_tells_a_row_of_columns_from_a_list_of_sequences():
    crf = CRF(template=Template("U%x[0,0]/%x[0,1]")).fit([[["a", "x"], ["b", "y"]]], [["A", "B"]])
    assert [one.label for one in crf.explain([["b", "y"]])] == ["B"]
    with pytest.raises(ValueError, match="one sequence, not a list"):
        crf.explain([["a", "b", "a"]])
