"""CRFsuite's binary models, against the real thing, and every parser against damage."""

import contextlib
import gzip
from io import BytesIO
from pathlib import Path

import numpy as np
import pycrfsuite
import pytest
import usaddress
from numpy.testing import assert_allclose

import fastcrf
from fastcrf import CRF, Template, io
from fastcrf._features.names import Names
from fastcrf._formats.crfsuite_model import Contents
from fastcrf._formats.crfsuite_tables import hashes
from tests.features.test_template import CRFPP
from tests.oracles import toy_corpus

X, Y = toy_corpus()


def test_the_hash_is_lookup3():
    texts = [b"", b"B-NP", b"hello world", b"word.lower():the"]
    assert hashes(Names.of(texts)).tolist() == [0x8BA9414B, 0xE10BA755, 0x14973B58, 0xBB5C470E]


def test_a_shipped_model_is_rewritten_byte_for_byte():
    data = Path(usaddress.MODEL_PATH).read_bytes()
    assert Contents.from_bytes(data).to_bytes() == data


@pytest.mark.parametrize("c1", [0, 1, 1e6])
def test_crfsuite_tags_as_the_model_that_we_saved(c1, tmp_path):
    odd = [[{**item, "é\n": "", "": 1} for item in x] for x in X]
    crf = CRF(boundaries=False, c1=c1).fit(odd, Y)
    crf.save_crfsuite(tmp_path / "model")
    loaded = fastcrf.load(tmp_path / "model")
    with pycrfsuite.Tagger().open(str(tmp_path / "model")) as tagger:
        assert tagger.labels() == crf.classes_ == loaded.classes_
        for x, labels, rows in zip(odd, crf.predict(odd), loaded.predict_proba(odd), strict=True):
            assert tagger.tag(x) == labels
            theirs = [[tagger.marginal(label, j) for label in crf.classes_] for j in range(len(x))]
            assert_allclose(rows, theirs, atol=1e-12)
    loaded.save(tmp_path / "own")
    assert fastcrf.load(tmp_path / "own").predict_spans(odd, "runs") == loaded.predict_spans(
        odd, "runs"
    )


@pytest.mark.parametrize(
    ("options", "x", "labels", "message"),
    [
        ({"boundaries": True}, [["a"], ["b"]], "AB", "boundaries=False"),
        ({"edge_features": ["b"]}, [["a"], ["b"]], "AB", "edge_features"),
        ({"constraints": "BIO"}, [["a"], ["b"]], "BI", "constraints"),
        ({"template": "words"}, ["a", "b"], "AB", "template"),
        ({}, np.eye(2), "AB", "matrices"),
        ({}, [["a"], ["b"]], [0, 1], "label 0"),
        ({}, [["a\0"], ["b"]], "AB", "NUL"),
    ],
)
def test_a_model_that_does_not_fit_says_why(options, x, labels, message, tmp_path):
    crf = CRF(**{"boundaries": False} | options).fit([x], [list(labels)])
    with pytest.raises(ValueError, match=message):
        crf.save_crfsuite(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def mutants(data, count):
    """Cuts, and splices of numbers and punctuation that parsers care about."""
    rng = np.random.default_rng(0)
    pieces = [
        b"\xff\xff\xff\xff",
        b"\0\0\0\0",
        b"\xff\xff\xff\x7f",
        b"\1",
        b"\n",
        b"\t",
        b'"',
        b"%",
        b"9" * 30,
    ]
    busy = np.flatnonzero(np.frombuffer(data, np.uint8))
    for _ in range(count):
        at, piece = int(rng.choice(busy)), pieces[rng.integers(len(pieces))]
        rest = [
            b"",
            piece + data[at + len(piece) :],
            piece + data[at:],
            rng.bytes(1) + data[at + 1 :],
        ]
        yield data[:at] + rest[rng.choice(4, p=[0.1, 0.5, 0.1, 0.3])]


@pytest.mark.parametrize("kind", ["crfsuite", "crfpp", "fastcrf"])
@pytest.mark.slow
def test_a_damaged_model_is_refused_or_still_works(kind, tmp_path):
    path, crf = tmp_path / "model", CRF(boundaries=False).fit(X[:2], Y[:2])
    (crf.save if kind == "fastcrf" else crf.save_crfsuite)(path)
    data = (CRFPP + "0\n1\n2\n3\n4\n5\n").encode() if kind == "crfpp" else path.read_bytes()
    refused = 0
    for mutant in mutants(data, 1500):
        path.write_bytes(mutant)
        try:
            model = fastcrf.load(path)
        except ValueError:
            refused += 1
        else:
            x = [("é",) * 100] if kind == "crfpp" else X[0]
            assert_allclose(model.predict_proba([x])[0].sum(axis=1), 1)
    assert refused > 750


@pytest.mark.parametrize(
    ("read", "data"),
    [
        (io.read_columns, b'a,"b,c",O\nd,e,O\n,,\nf,g,O\n'),
        (io.read_columns, gzip.compress(b"a\tO\n\nb c\tO\n", mtime=0)),
        (io.read_conllu, b"# c\n1-2" + b"\t_" * 9 + b"\n1" + b"\tx" * 9),
        (io.read_crfsuite, b"@weight:2\nA\ta\\:b:0.5\tc\n\nB\n"),
        (
            lambda f: Template(f.read().decode("latin-1")).expand([("a", "b")]),
            b"U:%lower.suffix[-1,1,2]\nB",
        ),
    ],
    ids=range(5),
)
@pytest.mark.slow
def test_damaged_text_is_refused_or_read(read, data):
    survived = 0
    for mutant in mutants(data, 1500):
        with contextlib.suppress(ValueError):
            list(read(BytesIO(mutant)))
            survived += 1
    assert 0 < survived < 1500


@pytest.mark.parametrize("tag", ["FEAT", "LFRF", "AFRF"])
def test_a_chunk_with_the_wrong_tag_is_refused(tag):
    data = Path(usaddress.MODEL_PATH).read_bytes().replace(tag.encode(), b"JUNK", 1)
    with pytest.raises(ValueError, match=f"{tag} chunk is damaged"):
        Contents.from_bytes(data)
