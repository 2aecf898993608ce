"""What the commands may overwrite, and that text stays text in what they write."""

import csv
import gzip
import json
import sys
from pathlib import Path

import pytest

import fastcrf
from fastcrf import io
from tests.formats.test_wapiti import MODEL

TEXT = "in O\nOslo B-LOC\n\n" * 3
RED = "\x1b[31m"


@pytest.fixture
def brat(cli):
    Path("brat").mkdir()
    Path("brat/a.txt").write_text("To Oslo")
    Path("brat/a.ann").write_text("T1\tLOC 3 7\tOslo\n")


@pytest.mark.parametrize("output", ["train", "notes.yml", "brat/a.ann", "brat/a.txt"])
def test_train_replaces_nothing_but_a_model(brat, refusal, output):
    Path("train").write_text(TEXT)
    Path("notes.yml").write_text("version: 3\n")
    before = Path(output).read_bytes()
    for data in "dev", "brat":
        assert output in refusal(f"train {data} -o {output}", dev=TEXT)
        assert Path(output).read_bytes() == before


def test_train_replaces_a_model_or_an_empty_file_of_any_name(cli):
    Path("wapiti").write_bytes(gzip.compress(MODEL))
    for output in "b.txt", "b.txt", "wapiti":
        Path("b.txt").touch()
        cli(f"train a.txt -o {output}", **{"a.txt": TEXT})
        assert fastcrf.load(output).classes_ == ["B-LOC", "O"]


@pytest.mark.parametrize("line", ["train - -o a", "tag m -o a", "tag m - -o a"])
def test_standard_input_is_an_input_too(cli, refusal, monkeypatch, line):
    cli("train a -o m", a=TEXT)
    with open("a", encoding="utf-8") as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert "also an input" in refusal(line)
    assert Path("a").read_text() == TEXT


def test_tag_does_not_append_to_what_it_reads(cli, refusal, monkeypatch):
    cli("train a -o m", a=TEXT)
    with open("a", "a", encoding="utf-8") as file, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", file)
        assert "also an input" in refusal("tag m a")
    assert Path("a").read_text() == TEXT


def test_tag_replaces_its_earlier_output_but_no_model_or_input(brat, cli, refusal):
    cli("train brat -o m")
    cli("train a -o other", a=TEXT)
    Path("wapiti").write_bytes(MODEL)
    for output in "other", "wapiti":
        assert "is a model" in refusal(f"tag m a -o {output}")
        fastcrf.load(output)
    for line in "brat -o brat/a.ann", "brat -o brat/a.txt", "brat/a.ann -o brat/a.txt":
        assert "also an input" in refusal(f"tag m {line}")
    cli("tag m brat -o brat/out", **{"brat/out": "earlier"})
    assert json.loads(Path("brat/out").read_text())["text"] == "To Oslo"


@pytest.mark.parametrize("separator", ",;")
def test_csv_in_gives_csv_out_with_text_kept_as_text(cli, separator):
    tokens = ["=1+1", '"', ",", ";", "@home", "+A1", "-5", "-", "'s", "New York"]
    with open("a.csv", "w", newline="", encoding="utf-8") as file:
        rows = [(token, "-X" if token == "-" else "Y") for token in tokens]
        csv.writer(file, delimiter=separator).writerows([("word", "tag"), *rows])
    cli("train a.csv -o m --c2 0.01")
    cli("tag m a.csv -o out.csv")
    with open("out.csv", newline="", encoding="utf-8") as file:
        header, *written = filter(None, csv.reader(file, delimiter=separator))
    assert header == ["word", "tag", "prediction"]
    assert [row[0] for row in written] == ["'=1+1", *tokens[1:4], "'@home", "'+A1", *tokens[6:]]
    assert written[7] == ["-", "'-X", "'-X"]
    assert list(io.read_columns("out.csv")) == [[(*row, row[1]) for row in rows]]


def test_a_formula_in_a_comment_stays_text(cli):
    cli("train a -o m", a=TEXT)
    out = cli("tag m b.csv", **{"b.csv": "# a, b, c\n# d,e,=A1\nin,O\nOslo,B-LOC\n"}).out
    assert out.splitlines()[:2] == ["# a, b, c", "# d,e,'=A1"]


def test_a_token_cannot_add_a_row_or_a_column(cli):
    cli("train a -o m", a=TEXT)
    out = cli("tag m b", b=json.dumps({"tokens": ["a\tb", "\n"]})).out
    assert [line.split("\t")[:-1] for line in out.splitlines()] == [[r"a\tb"], [r"\n"], []]


@pytest.mark.parametrize(
    "data",
    [
        f"in O\nOslo{RED} B-{RED}\x9b\n",
        json.dumps({"text": f"To Oslo {RED}", "spans": [[3, 7, f"{RED}\x9b\r"]]}),
    ],
    ids=["tokens", "spans"],
)
def test_escape_codes_do_not_reach_the_terminal(cli, refusal, monkeypatch, data):
    shown = [*cli("train a -o m --template t", a=data, t=f"U{RED}:%x[0,0]\nB")]
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    shown += [cli(line).out for line in ("eval m a", "eval m a --json", "inspect m", "tag m a")]
    shown.append(refusal(f"tag m {RED}"))
    assert not {"\x1b", "\x9b", "\r"} & set("".join(shown))
    assert all(r"\u001b[31m" in text for text in shown[2:])
    assert any("\x9b" in name for name in json.loads(shown[3])["spans"]["each"])
