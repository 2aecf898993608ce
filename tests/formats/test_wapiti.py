"""Wapiti's models and patterns, against Wapiti itself where it is installed."""

import gzip
import os
import pickle
import random
import warnings
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastcrf
from fastcrf import CRF, MEMM, Template, io

MODEL = (
    b"#mdl#2#4\n#rdr#2/0/0\n9:u:%x[0,0],\n1:*,\n#qrk#2\n1:N,\n1:V,\n"
    b"#qrk#3\n4:u:\xc3\xa9,\n1:*,\n3:u:b,\n1=0x1.8p+1\n2=0x1p-1\n5=-0x1p+0\n6=0x1p+1\n"
)
PATTERNS = r"""# every macro
U0:%x[0,0]/%X[-1,1]
u1:%x[ -7,0]%x[+6,1]%x[-010,0]
u2:%x[@1,0]/%x[@-1,1]/%x[@3,0]/%x[@-4,0]/%x[@0,0]  # a comment
u3:%t[0,0,"^\u"]%T[1,0,"\d\d*$"]
u4:%m[0,0,"^.?.?"]|%M[0,0,".?.?.?$"]
u5:%m[-1,0,"\A\w*\p"]
*6:%m[0,1,"."]
B7:%t[0,0,"\l$"]
*
b
"""
WORDS = ["Oslo", "is", "12", "B2b", "x-1", "Ås", "東京", "a.b", "ÉTÉ", "_x-1", "#", "No9"]


@pytest.fixture
def wapiti():
    if "libasan" in os.environ.get("LD_PRELOAD", ""):
        pytest.skip("its wrapper gives the sanitizer's memory to the C library's own free")
    with warnings.catch_warnings(action="ignore"):
        return pytest.importorskip("wapiti")


def corpus(seed, count):
    rng = random.Random(seed)
    X = [
        [(rng.choice(WORDS), rng.choice("nvA")) for _ in range(rng.randint(1, 9))]
        for _ in range(count)
    ]
    y = [["ZAM"[(len(w) + j + (rng.random() < 0.2)) % 3] for j, (w, _) in enumerate(x)] for x in X]
    return X, y


def trained(wapiti, path, patterns, X, y, **options):
    peer = wapiti.Model(patterns, nthread=1, **{"maxiter": 15, "rho1": 0.05, **options})
    for rows, labels in zip(X, y, strict=True):
        lines = (" ".join([*row, label]) for row, label in zip(rows, labels, strict=True))
        peer.add_training_sequence("\n".join(lines))
    peer.train()
    peer.save(str(path))
    return wapiti.Model(model=str(path))


def labels_of(peer, X):
    return [peer.label_sequence("\n".join(map(" ".join, x))).decode().split() for x in X]


@pytest.mark.parametrize(("kind", "ours"), [("crf", CRF), ("memm", MEMM), ("maxent", CRF)])
def test_labels_equal_wapitis_with_every_macro(wapiti, kind, ours, tmp_path):
    peer = trained(wapiti, tmp_path / "m", PATTERNS, *corpus(0, 60), type=kind)
    model, X = fastcrf.load(tmp_path / "m"), corpus(1, 200)[0]
    assert type(model) is ours
    assert model.predict(X) == labels_of(peer, X)
    model.save(saved := BytesIO())
    for copy in fastcrf.load(BytesIO(saved.getvalue())), pickle.loads(pickle.dumps(model)):
        assert copy.template == model.template
        assert copy.predict(X) == model.predict(X)


def test_labels_equal_wapitis_when_it_put_u_before_every_name(wapiti, tmp_path):
    patterns = PATTERNS[: PATTERNS.index("*6")]  # with --me, Wapiti crashes on b and * lines
    peer = trained(wapiti, tmp_path / "m", patterns, *corpus(0, 60), maxent=True, type="maxent")
    assert b"uu" in (tmp_path / "m").read_bytes()
    X = corpus(1, 100)[0]
    assert fastcrf.load(tmp_path / "m").predict(X) == labels_of(peer, X)


def test_a_small_model_with_u_before_every_name():
    data = b"#mdl#0#1\n#rdr#1/0/1\n9:u:%x[0,0],\n#qrk#2\n1:N,\n1:V,\n#qrk#1\n5:uu:go,\n1=0x1p+0\n"
    assert fastcrf.load(BytesIO(data)).predict([["go", "dog"]]) == [["V", "N"]]


def names_in(path):
    lines = path.read_bytes().rpartition(b"#qrk#")[2].split(b"\n")
    names = (line.partition(b":")[2][:-1] for line in lines[1 : 1 + int(lines[0])])
    return {name.decode("utf-8", "surrogateescape") for name in names}


def test_random_regular_expressions_spell_wapitis_names(wapiti, tmp_path):
    rng = random.Random(0)
    atoms = [*"..ab1-$^", *(f"\\{c}" for c in "adlpsuwADLPUW.*"), "é"]
    patterns = "\n".join(
        f'u{i}:%x[0,0]=%{rng.choice("mmMt")}[0,0,"{rng.choice(["", "^"])}'
        + "".join(rng.choice(atoms) + rng.choice(["", "?", "*"]) for _ in range(rng.randint(1, 4)))
        + f'{rng.choice(["", "$"])}"]'
        for i in range(400)
    ).replace('"^*', '"a*').replace('"^?', '"a?')  # fmt: skip
    X = [[("".join(rng.choices("aabAB1-.é*", k=rng.randint(1, 6))),) for _ in range(60)]]
    trained(wapiti, tmp_path / "m", patterns, X, [["A", "B"] * 30], maxiter=1)
    ours = {name for row in Template(patterns, dialect="wapiti").expand(X[0]) for name in row}
    assert ours == names_in(tmp_path / "m")


def test_training_on_patterns_reaches_wapitis_model(wapiti, tmp_path):
    X, y = corpus(2, 30)
    trained(wapiti, tmp_path / "m", PATTERNS, X, y, rho1=0, rho2=2, maxiter=300, stopeps=0)
    template = Template(PATTERNS, dialect="wapiti")
    assert {name for x in X for row in template.expand(x) for name in row} | {"b"} == names_in(
        tmp_path / "m"
    )
    ours = CRF(template=template, c2=1, all_states=True, boundaries=False, tol=1e-9).fit(X, y)
    theirs = fastcrf.load(tmp_path / "m")
    order = [theirs.classes_.index(label) for label in ours.classes_]
    assert_allclose(
        np.vstack(ours.predict_proba(X)), np.vstack(theirs.predict_proba(X))[:, order], atol=1e-3
    )


def test_a_model_without_patterns_takes_lists_of_names(wapiti, tmp_path):
    def named(X):
        return [[[f"u{word}", f"*{tag}", "b"] for word, tag in x] for x in X]

    X, y = corpus(3, 40)
    peer = trained(wapiti, tmp_path / "m", None, named(X), y)
    X = named(corpus(4, 50)[0])
    assert fastcrf.load(tmp_path / "m").predict(X) == labels_of(peer, X)
    bare = b"#mdl#0#1\n#rdr#0/0/1\n#qrk#2\n1:N,\n1:V,\n#qrk#1\n3:ugo,\n1=0x1p+0\n"
    assert fastcrf.load(BytesIO(bare)).predict([[["go"], ["ugo"]]]) == [["V", "N"]]


def test_marginals_of_grobids_date_model(corpora):
    folder = Path(os.environ["FASTCRF_DATA"], "grobid")
    crf = fastcrf.load(folder / "date.wapiti.gz")
    rows = np.vstack(crf.predict_proba(list(io.read_columns(folder / "date.test"))))
    lines = (folder / "date.out").read_text().splitlines()
    theirs = [line.split("\t")[1] for line in lines if "\t" in line]
    assert [f"{crf.classes_[row.argmax()]}/{row.max():.6f}" for row in rows] == theirs


@pytest.mark.parametrize(
    "data",
    [
        MODEL,
        gzip.compress(MODEL + b"\n"),
        b"\xef\xbb\xbf" + MODEL.replace(b"\n", b"\r\n"),
        MODEL.replace(b"#2#4", b"#4").replace(b"2/0/0", b"2/0"),
        MODEL.replace(b"0x1.8p+1", b"0x1,8p+1").replace(b"0x1p-1", b"0.5"),
    ],
    ids=range(5),
)
def test_a_small_model_in_every_form(data):
    crf = fastcrf.load(BytesIO(data))
    assert crf.transitions_.tolist() == [[0, -1], [2, 0]]
    assert [crf.top_features(label) for label in "NV"] == [[("*", 0.5)], [("u:é", 3)]]
    assert crf.predict([["é", "b"]]) == [["V", "N"]]


def test_another_encoding():
    data = MODEL.replace(b"4:u:\xc3\xa9", b"3:u:\xe9").replace(b"1:V", b"1:\xc5")
    assert fastcrf.load(BytesIO(data), encoding="latin-1").predict([["é"]]) == [["Å"]]
    with pytest.raises(ValueError, match="in its labels, it is not utf-8"):
        fastcrf.load(BytesIO(data))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"#2#4", b"#3#4", "#mdl# line"),
        (b"#2#4", b"#2#3", "goes on after"),
        (b"#qrk#3", b"#qrk#" + b"9" * 18, "not a string with its length"),
        (b"3:u:b", b"4:u:b", "not a string with its length"),
        (b"3:u:b", b"1:*", "repeated"),
        (b"6=", b"10=", "out of range"),
        (b"6=", b"5=", "out of order"),
        (b"6=", b"9" * 30 + b"=", ""),
        (b"0x1p-1", b"nan", "not a finite"),
        (b"0x1p-1", b"0xp", "not a weight"),
        (b"%x", b"%y", "is no macro"),
    ],
)
def test_a_damaged_model_is_named(old, new, message, tmp_path):
    (tmp_path / "broken").write_bytes(MODEL.replace(old, new))
    with pytest.raises(ValueError, match=f"broken is not a usable model: .*{message}"):
        fastcrf.load(tmp_path / "broken")


def test_a_model_cut_anywhere_is_refused():
    for size in range(len(MODEL)):
        with pytest.raises(ValueError, match="not a usable model"):
            fastcrf.load(BytesIO(MODEL[:size]))


@pytest.mark.parametrize(
    "line", ["x:%x[0,0]", "u%t[0,0]", 'u%x[0,0,"a"]', 'u%t[0,0,"*a"]', 'u%m[0,0,"a#"]', "u%x[08,0]"]
)
def test_a_wrong_pattern_is_named(line):
    with pytest.raises(ValueError, match="template line 2"):
        Template(f"b\n{line}", dialect="wapiti")


@pytest.mark.parametrize("pattern", [r"\d.*\d.*\p$", "1*" * 30 + r"\p", "1?" * 60 + r"\p"])
def test_a_regular_expression_that_backtracking_would_never_finish(pattern):
    template = Template(f'u%t[0,0,"{pattern}"]', dialect="wapiti")
    assert template.expand(["1" * 100_000, "1" * 100_000 + "!"]) == [["ufalse"], ["utrue"]]
