"""Texts with spans, JSON Lines of tokens, and the flags of templates."""

import json
from pathlib import Path

import pytest

import fastcrf
from fastcrf import io
from tests.formats.test_wapiti import MODEL

JSONL = '{"text": "To Oslo now", "label": [[3, 7, "LOC"]]}\n{"text": "Lima, no", "label": []}\n' * 4
XML = "<all>" + "<s>To <LOC>Oslo</LOC> now</s>\n<s>Lima, no</s>\n" * 4 + "</all>"
COLUMNS = "in O\nOslo B-LOC\n\n" * 4


@pytest.mark.parametrize("data", ["jsonl", "xml", "brat"])
def test_spans_need_no_flag(cli, data):
    Path("brat").mkdir()
    for i in range(4):
        Path(f"brat/{i}.txt").write_text("To Oslo now\nLima, no")
        Path(f"brat/{i}.ann").write_text("T1\tLOC 3 7\tOslo\n")
    done = cli(f"train {data} -o model --validation {data}", jsonl=JSONL, xml=XML)
    assert "Held-out span F1: 100.00%" in done.err
    assert "span F1            100.00%" in cli(f"eval model {data}").out
    assert json.loads(cli(f"eval model {data} --json --threshold 1").out)["span_f1"] == 0
    cli("tag model plain -o out", plain="😀 To Oslo now\n\na/b c/d\n")
    expected = [("😀 To Oslo now", [(5, 9, "LOC")]), ("", []), ("a/b c/d", [])]
    assert list(io.read_spans("out")) == expected
    assert json.loads(cli(f"tag model {data}").out.splitlines()[0])["spans"][0]["text"] == "Oslo"
    assert "B-LOC" in cli("inspect model").out
    shown = cli("inspect model --label LOC").out.splitlines()
    assert "B-LOC" in shown
    assert "O" not in shown


def test_tokens_with_tags(cli):
    row = '{"text": "in Oslo", "tokens": ["in", "Oslo"], "ner_tags": [0, 1], "pos": ["P", "N"]}\n'
    cli("train data -o model", data=row * 4)
    assert cli("tag model new", new='{"tokens": ["in", "Oslo"]}').out == "in\t0\nOslo\t1\n\n"
    assert cli("tag model new --replace").out == "in\t0\nOslo\t1\n\n"
    cli("train data -o model --label-column pos")
    assert "token accuracy     100.00%" in cli("eval model data").out
    assert cli("tag model new", new="in Oslo\n").out == "in\tP\nOslo\tN\n\n"


def test_running_text_is_told_from_columns(cli):
    cli("train data -o model --c2 1", data=COLUMNS)
    assert cli("tag model new", new="in Oslo in\n").out == "in\tO\nOslo\tB-LOC\nin\tO\n\n"
    assert cli("tag model new", new="a b c\nd e f g\n").out.count("\n") == 9
    assert cli("tag model new", new="So, in Oslo\nNo, not in Oslo\n").out.count("\n") == 9
    wider = cli("tag model new --format columns", new="in x y\nin x y\n")
    assert wider == ("in\tx\ty\tO\n" * 2 + "\n", "")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train bad -o out", "bad, line 2: the spans (0, 2, 'A') and (1, 3, 'B') overlap"),
        ("train spans columns -o out", "columns holds tokens"),
        ("train columns spans -o out", "spans is laid out unlike"),
        ("train spans -o out --model hmm", "need --model crf"),
        ("train spans -o out --unknown LOC", "no span to learn from"),
        ("train columns -o out --overlaps longest", "--overlaps is for texts"),
        ("train columns -o out --vectors no/such/folder", "no folder, and no name on a hub"),
        ("train columns -o out --tokenizer words", "--tokenizer is for texts"),
        ("train columns -o out --lexicon a=b", "go with a --template file"),
        ("train columns -o out --template patterns", "patterns: template line 1, 'u%t[0,0]': %t"),
        ("eval finder columns", "columns holds tokens"),
        ("tag finder spans --nbest 2", "--nbest is for a model of tokens"),
        ("tag tagger spans", "spans holds texts with spans"),
        ("tag tagger columns --threshold 0.1", "--threshold is for"),
    ],
)
def test_mistakes(cli, capsys, line, message):
    cli("train spans -o finder", spans=JSONL, columns=COLUMNS, patterns="u%t[0,0]")
    cli(
        "train columns -o tagger --c2 1",
        bad='\n{"text": "abc", "label": [[0, 2, "A"], [1, 3, "B"]]}',
    )
    with pytest.raises(SystemExit):
        cli(line)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("text", "flags", "name"),
    [
        ("U:%x[-1,0]\nB", "", "U:_B-1"),
        ("U:%x[-1,0]\nB", "--dialect wapiti", "u:_x-1"),
        ('*:%M[0,0,"^."]', "", "*:o"),
        ('*:%M[0,0,"^."]\nb', "--model maxent", "u*:o"),
        ("U:%lexicon[0,0,city]", "--lexicon city=cities", "U:B"),
        ("U:%vector[0,0]", "--vectors vectors", "U:%vector[0,0]:1"),
    ],
)
def test_template_files(cli, text, flags, name):
    files = {
        "data": COLUMNS,
        "own": text,
        "cities": "Oslo\n",
        "vectors": "2 2\nOslo 1 2\nin 0 1 \n",
    }
    cli(f"train data -o model --template own {flags}", **files)
    assert name in fastcrf.load("model").attributes_


def test_a_wapiti_model(cli):
    Path("model").write_bytes(MODEL)
    assert cli("tag model new", new="é\nb\n").out == "é\tV\nb\tN\n\n"


@pytest.mark.parametrize(
    ("data", "flags"),
    [
        (
            '[{"body": "To Oslo", "marks": [[3, 7, "LOC:a"]]}]',
            "--columns body --label-column marks",
        ),
        ('<a><id>1</id><p>To <LOC n="a">Oslo</LOC></p></a>', "--record p --label-attribute n"),
        ("#FORMAT=WebAnno TSV 3.3\n1-1\t0-2\tTo\t_\n1-2\t3-7\tOslo\tLOC:a\n", ""),
    ],
)
def test_flags_name_the_keys_and_the_records(cli, data, flags):
    cli(f"train a -o m --c2 0.01 {flags}", a=data)
    (span,) = json.loads(cli(f"tag m a {flags}").out)["spans"]
    assert (span["text"], span["label"]) == ("Oslo", "LOC:a")


def test_binary_vectors_are_named(refusal):
    Path("v").write_bytes(b"1 2\nOslo \0\0\x80?\0\0\0@\n")
    message = refusal("train a -o m --template t --vectors v", a=COLUMNS, t="U%vector[0,0]")
    assert "word2vec's binary format" in message
