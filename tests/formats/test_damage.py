"""Damaged files get one ValueError: by example, and by mutating a file for every parser."""

import functools
import gzip
import json
import os
import random
import subprocess
import sys
import warnings
import zipfile
from io import BytesIO, StringIO
from pathlib import Path
from unittest import mock

import pytest

import fastcrf
from fastcrf import CRF, Template, io
from fastcrf._cli.main import main
from fastcrf._formats.vectors import read_vectors

WEIGHTS = "".join(f"{w:.16f}\n" for w in (1, 2, 3, 4, 0.5, 0.25))
CRFPP = (
    "version: 100\ncost-factor: 1\nmaxid: 6\nxsize: 1\n\nA\nB\n\nU:%x[0,0]\nB\n\n0 B\n4 U:a\n\n"
    + WEIGHTS
).encode()
CONLLU = "# text = a\n1-2\tab" + "\t_" * 8 + "\n1\ta\t_\tX\t_\t_\t0\t_\t_\tNER=B-P\n\n"
CORPORA = [
    b'# id = 1\n1\ta\tO\n2\t","\tB-X\n\n-DOCSTART- O\n\n1\t#\tO\n',
    b'a,N,O\n"b,",N,B-X\n,,\nc,V,I-X\n',
    b"a O\n  O\n\n# O\nb B-X\n",
    CONLLU.encode() * 2,
    b"# global.columns = FORM ID NE\na\t1\tO\nb\t2\tB-X\n",
    b"@weight:2\nA\tw=a\tb\\:c:0.5\n\nB\tw=b\n",
    b"The/DT 1/2/CD\n# note\na/DT b/NN\n",
    b">one two\nACGT\n;note\nAC\n>three\nGG\n",
    b'{"tokens": ["a", "b"], "ner_tags": ["O", "B-X"]}\n{"words": ["c"], "tags": [1]}\n',
    b'{"text": "a b", "label": [[0, 1, "X"]]}\n["ab c", {"entities": [[3, 4, 5]]}]\n',
    b'{"text": "a b", "spans": [{"start": 2, "end": 3, "labels": ["X"], "text": "b"}]}\n',
    b'<?xml version="1.0"?>\n<a><s><N>12</N> <E type="X">a&amp;b</E></s>\n<s>c</s></a>\n',
    b"<X>a</X> b\nc <Y>d</Y>\n",
    b"My corpus,,\n,,\nsentence_id,word,tag\n1,a,O\n1,b,B-X\n2,c,O\n",
    b'<doc>\n<s id="1">\na\tO\n<g/>\nb\tB-X\n</s>\n</doc>\n',
    b'{"data": [\n{"text": "a b", "ents": [], "spans": {"sc": [{"span": [0, 1], "tag": "X"}]}}]}',
    b'[{"data": {"text": "a b"}, "annotations": [{"result": [{"type": "labels", "value": '
    b'{"start": 0, "end": 1, "labels": ["X"]}}]}]}]',
    b"#FORMAT=WebAnno TSV 3.3\n#T_SP=a.B|value\n\n1-1\t0-2\tab\tX[1]|Y\n1-1.1\t0-1\ta\t*\n",
    b'<TEI><teiHeader/><listBibl><bibl><title level="a">a<lb/>b</title></bibl></listBibl></TEI>',
    b'<TEI><text><p>a <name type="x"><w>b</w></name></p><author><n>c</n></author></text></TEI>',
    b'<?xml version="1.0"?>\n<u>\n<ne>\na&amp;\tB-X\n</ne>\nb\tO\n</u>\n',
    b"text,word,tag,notes\na b,a,O\na b,b,B-X,c\n",
    b'[{"data": {"text": "a b", "t": "c"}, "completions": [{"result": [{"id": 1, "to_name": '
    b'"text", "value": {"start": 0, "end": 1, "taxonomy": [["X", "Y"]]}}]}]}]',
]
WAPITI = (
    b'#mdl#1#3\n#rdr#2/0/0\n16:u:%M[@1,0,".*$"],\n1:*,\n#qrk#2\n1:N,\n1:V,\n'
    b"#qrk#2\n3:u:a,\n1:*,\n1=0x1.8p+1\n2=0x1p-1\n5=-0x1p+0\n"
)
BRAT = b"T1\tX 0 1;2 3\ta b\nT2\tY 4 5\tc\nR1\tIn Arg1:T1 Arg2:T2\n"
TEMPLATES = {
    "fastcrf": b'# note\nU1:%x[0,0]/%lower.prefix[-1,1,2]\nU%test[0,0,"^(a|b)+"]%lexicon[1,0,a]\n'
    b"U%vector[0,0]\nB\n",
    "wapiti": b'u:%x[@-1,0]/%T[ -2,1,"^\\u?.*a$"] # note\n*%m[0,0,"a?."]\nb\n',
}
PIECES = [
    *(bytes([byte]) for byte in b'\t\n\r ,;"#/:\\<>|=-.%[]{}*?@&019\0\xff'),
    *(b"\n\n", b"-DOCSTART-", b"1e999", b"nan", b"9" * 30, b"\xef\xbb\xbf", "²".encode()),
]
VALUES = [None, True, -1, 0, 2**31, 10**400, 0.5, "", "x", [], [[]], [None], {}, {"a": 1}]


def test_a_whole_crfpp_model_opens_even_without_its_last_line_end():
    for data in CRFPP, CRFPP[:-1], CRFPP + b"\n", gzip.compress(CRFPP.replace(b"\n", b"\r\n")):
        assert fastcrf.load(BytesIO(data)).state_weights_.toarray().tolist() == [[0.5, 0.25]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CRFPP[:-16], "cut short"),
        (CRFPP.replace(b"4 U", b"3 U"), "ids overlap"),
        (CRFPP + b"\n1\n", "goes on after"),
        (gzip.compress(CRFPP + b"\n")[:-8] + bytes(8), "gzip data is damaged"),
        (b"\x12\x34\x56\x78\x64\0\0\0" + bytes(99), r"binary CRF\+\+ model.*crf_learn -t"),
    ],
    ids=range(5),
)
def test_a_damaged_crfpp_model_is_refused(data, message, tmp_path):
    (tmp_path / "broken").write_bytes(data)
    with pytest.raises(ValueError, match=f"broken is not a usable model: .*{message}"):
        fastcrf.load(tmp_path / "broken")


@pytest.mark.slow
def test_a_small_gzip_file_cannot_expand_to_gigabytes():
    member = gzip.compress(b"a O\n" * (1 << 20))
    assert len(next(io.read_tagged(BytesIO(gzip.compress(b"a/O\n" * (1 << 20)))))) == 1
    for read in fastcrf.load, lambda file: list(io.read_columns(file)):
        with pytest.raises(ValueError, match="expands past the limit, 64 MiB and 200 times"):
            read(BytesIO(member * 1000))


def mutated(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(data) + 1)
        own = rng.randrange(len(data) + 1)
        new = rng.choice(
            [b"", rng.choice(PIECES), rng.choice(PIECES), data[own : own + 9], rng.randbytes(1)]
        )
        data[at : at + rng.choice([0, 1, 4, len(new)])] = new
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data)


def with_a_changed_member(data, rng):
    """A saved model whose checksums are right, so that the damage gets past them."""
    with zipfile.ZipFile(BytesIO(data)) as source:
        members = {name: source.read(name) for name in source.namelist()}
    if rng.random() < 0.3:
        name = rng.choice(list(members))
        members[name] = mutated(members[name], rng)
    else:
        node = document = json.loads(members["model.json"])
        while True:
            key = rng.choice(list(node) if isinstance(node, dict) else range(len(node)))
            if not (node[key] and isinstance(node[key], dict | list)) or rng.random() < 0.2:
                break
            node = node[key]
        node[key] = rng.choice(VALUES)
        members["model.json"] = json.dumps(document)
    with zipfile.ZipFile(out := BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return out.getvalue()


def command(*words):
    """Any mistake must end it with one line, which `main` does by exiting."""
    with mock.patch("sys.stdout", StringIO()), mock.patch("sys.stderr", StringIO()):
        try:
            main(words)
        except SystemExit:
            assert sys.stderr.getvalue().splitlines()[-1].startswith("fastcrf")


def fuzz(seed, rounds):
    """In the current folder. Anything but a result or a ValueError fails."""
    rng = random.Random(seed)
    Path("good").write_bytes(CORPORA[0])
    command("train", "good", "-o", "trained", "--constraints", "BIO")
    CRF(boundaries=False).fit([[["a"], ["b"]]], [["A", "B"]]).save_crfsuite(crfsuite := BytesIO())
    saved = sorted((Path(__file__).parents[1] / "released").glob("v*/*.fastcrf"))
    saved = [path.read_bytes() for path in [Path("trained")] * 4 + saved]
    resources = {"lexicons": {"a": ["a b"]}, "vectors": {"a": [1]}}
    fastcrf.load(BytesIO(WAPITI))
    Path("brat").mkdir()
    readers = io.read_columns, io.read_conllu, io.read_crfsuite, io.read_tagged, io.read_fasta
    readers += io.read_jsonl, io.read_spans, lambda file: io.read_spans(file, "xml")

    finder = (Path(__file__).parents[1] / "released/v1-later/span-tagger.fastcrf").read_bytes()

    def expand(file, dialect):
        text = file.read().decode("latin-1")
        Template(text, dialect=dialect, **resources).expand([("a", "b"), ("b", "")])

    def attempt(read, data):
        try:
            read(BytesIO(data))
        except (ValueError, MemoryError) as error:
            assert not isinstance(error, UnicodeError), data  # noqa: PT017
        except Exception as error:
            raise AssertionError(data) from error

    for number in range(rounds):
        corpus = mutated(rng.choice(CORPORA), rng)
        for reader in readers:
            attempt(lambda file, reader=reader: list(reader(file)), corpus)
        attempt(lambda file: list(io.read_columns(file, sentence_column=0)), corpus)
        attempt(
            lambda file: list(io.read_columns(file)), mutated(gzip.compress(corpus, mtime=0), rng)
        )
        for dialect, template in TEMPLATES.items():
            attempt(functools.partial(expand, dialect=dialect), mutated(template, rng))
        Path("brat/a.txt").write_bytes(rng.choice([b"a\nb c", mutated(b"a\nb c", rng)]))
        Path("brat/a.ann").write_bytes(notes := mutated(BRAT, rng))
        attempt(lambda _: list(io.read_spans("brat")), notes)
        attempt(lambda file: read_vectors(file, "utf-8"), mutated(b"2 2\na 1 2\nb 0 -1e3\n", rng))
        attempt(
            lambda file: fastcrf.load(file).predict(["a b"]), with_a_changed_member(finder, rng)
        )
        for model in CRFPP, WAPITI, crfsuite.getvalue(), rng.choice(saved):
            attempt(lambda file: fastcrf.load(file).predict([["a"]]), mutated(model, rng))
        attempt(fastcrf.load, model := with_a_changed_member(rng.choice(saved), rng))
        if number % 4 == 0:
            Path("corpus").write_bytes(corpus)
            Path("model").write_bytes(model)
            flags = rng.choice([[], [], ["--label-column", "misc:NER"], ["--sentence-column", "0"]])
            command("train", "corpus", "-o", "out", "--max-iter", "1", *flags)
            command(rng.choice(["tag", "eval"]), rng.choice(["trained", "out"]), "corpus")
            command("tag", "out", "corpus", "--replace")
            command(*rng.choice([["inspect", "model"], ["eval", "model", "good"]]))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:The re.TEMPLATE")
def test_mutated_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fuzz(seed=0, rounds=60)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer reserves terabytes")
@pytest.mark.slow
def test_more_mutated_files_under_caps_on_memory_and_time(tmp_path):
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    alone = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "PYTHONPATH": paths}
    subprocess.run(
        [sys.executable, __file__, "1", "500"], cwd=tmp_path, env=os.environ | alone, check=True
    )


if __name__ == "__main__":  # with a seed, and a number of rounds
    import resource

    seed, rounds = map(int, sys.argv[1:])
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30 + rounds // 10,) * 2)
    warnings.simplefilter("ignore", UserWarning)
    fuzz(seed, rounds)
