"""Pretrained vectors, from a tiny model that the tests build, and plain vectors made like them."""

import json
import shutil
import sys

import numpy as np
import pytest

from fastcrf import CRF, SpanTagger, Template, Vectors
from tests.linear.test_text import bare, reloaded

CITIES, THINGS = ["Oslo", "Lima", "Bern", "Riga"], ["Home", "Rest", "Work", "Dawn"]
PIECES = ["[UNK]", "to", "##ville", *CITIES, *THINGS]
TABLE = np.random.default_rng(0).normal(size=(len(PIECES), 6)).astype(np.float32) / 10
TABLE[2:7, 0], TABLE[7:, 0] = 1, -1
TEXTS = [f"to {word}" for word in CITIES[:3] + THINGS[:3]]
SPANS = [[(3, 7, "CITY")]] * 3 + [[]] * 3
NEW, FOUND = ["to Riga", "to Dawn", "TO RIGA", "to \ud83d"], [[(3, 7, "CITY")], []]


def write_model(folder, name="bert.embeddings.word_embeddings.weight", kind="F32"):
    model = {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
        "vocab": {piece: i for i, piece in enumerate(PIECES)},
    }
    tokenizer = {"version": "1.0", "added_tokens": [], "model": model}
    tokenizer["pre_tokenizer"] = {"type": "BertPreTokenizer"}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    data = (TABLE if kind == "F32" else TABLE.view("<u2")[:, 1::2]).tobytes()
    entry = {"dtype": kind, "shape": TABLE.shape, "data_offsets": [0, len(data)]}
    head = json.dumps({name: entry}).encode()
    (folder / "model.safetensors").write_bytes(len(head).to_bytes(8, "little") + head + data)
    return folder


@pytest.fixture
def folder(tmp_path):
    pytest.importorskip("tokenizers")
    pytest.importorskip("safetensors")
    return write_model(tmp_path)


def test_a_model_with_pretrained_vectors_opens_without_its_folder(folder):
    ner = SpanTagger(vectors=folder).fit(TEXTS, SPANS)
    shutil.rmtree(folder)
    assert bare(ner.predict(NEW))[:3] == [*FOUND, FOUND[0]]
    assert reloaded(ner).predict(NEW) == ner.predict(NEW)


def test_a_word_is_the_mean_of_its_pieces(folder):
    vectors = Vectors.from_pretrained(folder, dimensions=4)
    oslo, longer, capitals, empty = vectors.lookup(["Oslo", "Osloville", "OSLO", ""])
    mean = vectors.table[[2, 3]].mean(axis=0) - 128
    assert longer[:4] == pytest.approx(3.25 / 2**0.5 * mean / np.linalg.norm(mean))
    assert capitals[:4] == pytest.approx(oslo[:4])
    assert not empty.any()
    halved = Vectors.from_pretrained(write_model(folder, kind="BF16"), dimensions=4)
    assert abs(halved.lookup(["Oslo"])[0]) == pytest.approx(abs(oslo), abs=0.1)
    crf = CRF(template=Template("U%vector[0,0]", vectors=vectors)).fit([["Oslo", "Home"]], [[1, 0]])
    assert reloaded(crf).predict([["Work", "Lima"]]) == [[0, 1]]


def test_a_model_that_cannot_serve_is_named(folder):
    with pytest.raises(ValueError, match="no embedding table"):
        Vectors.from_pretrained(write_model(folder, name="conv.weight"))
    (folder / "model.safetensors").write_bytes(b"damaged")
    with pytest.raises(ValueError, match="cannot be read"):
        Vectors.from_pretrained(folder)
    (folder / "tokenizer.json").unlink()
    with pytest.raises(ValueError, match=r"no tokenizer\.json"):
        Vectors.from_pretrained(folder)


def test_a_name_is_looked_up_on_the_hub(folder, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")

    def download(name, file):
        if name == "off/line":
            raise hub.errors.LocalEntryNotFoundError("no network")
        if name != "tiny/model":
            raise OSError("404")
        return folder / file

    monkeypatch.setattr(hub, "hf_hub_download", download)
    assert reloaded(SpanTagger(vectors="tiny/model").fit(TEXTS, SPANS)).vectors == "tiny/model"
    for name, cause in ("off/line", "cannot be reached"), ("no/such", "no model of that name"):
        with pytest.raises(ValueError, match=f"{name}.*{cause}"):
            Vectors.from_pretrained(name)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match=r"need huggingface_hub.*\[vectors\]"):
        SpanTagger(vectors="some/model").fit(TEXTS, SPANS)


def test_plain_vectors_are_reduced_unless_the_template_reads_them_itself(tmp_path):
    large = {word: 1000 + 500 * row for word, row in zip(PIECES, TABLE, strict=True)}
    lines = (" ".join([word, *map(str, row)]) for word, row in large.items())
    (path := tmp_path / "vectors.txt").write_text("\n".join(lines))
    for vectors in path, large:
        ner = SpanTagger(vectors=vectors).fit(TEXTS, SPANS)
        assert bare(reloaded(ner).predict(NEW[:2])) == FOUND
    small = dict(zip(PIECES, TABLE, strict=True))
    own = CRF(template=Template("U%vector[0,0]", vectors={"to": [1.0]}))
    expected = SpanTagger(CRF(template=Template("U%vector[0,0]", vectors=small))).fit(TEXTS, SPANS)
    assert SpanTagger(own, vectors=small).fit(TEXTS, SPANS).predict(NEW) == expected.predict(NEW)
