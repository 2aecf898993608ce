"""The command line, as a user meets it."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import fastcrf
from fastcrf._cli.main import main

COLUMNS = "-DOCSTART- O\n\n" + "in O\nNew B-C\nYork I-C\n\nÅs B-C\nis O\n\n" * 5
WORDS = [("1-2", "don't", "_"), ("1", "do", "AUX"), ("2", "n't", "PART"), ("3", "go", "VERB")]
CONLLU = (
    "# id\n" + "".join(f"{i}\t{w}\t_\t{t}\tx{t}" + "\t_" * 5 + "\n" for i, w, t in WORDS) + "\n"
)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    files = {
        "a.txt": COLUMNS,
        "a.conllu": CONLLU * 3,
        "bad.txt": "a O\n\nb O\nc I-C\n",
        "empty": "",
    }
    for name, text in files.items():
        Path(name).write_text(text, "utf-8")

    def run(line):
        main(line.split())
        return capsys.readouterr().out

    run("train a.txt -o model")
    return run


@pytest.mark.parametrize("model", ["crf", "memm", "maxent", "hmm"])
def test_train_tag_eval_and_inspect(run, model):
    assert run(f"train a.txt -o m --model {model} --validation a.txt") == ""
    assert run("tag m a.txt").startswith(
        "-DOCSTART-\tO\tO\n\nin\tO\tO\nNew\tB-C\tB-C\nYork\tI-C\tI-C\n\n"
    )
    assert "span F1            100.00%" in run("eval m a.txt")
    assert "York" in run("inspect m --label I-C --top 30")
    entry = json.loads(run("tag m --jsonl --nbest 2 --marginals a.txt").splitlines()[0])
    assert entry["labels"] == entry["nbest"][0]["labels"] == ["O", "B-C", "I-C"]
    assert sum(entry["marginals"][0].values()) == pytest.approx(1)
    assert run("tag m empty") == ""


def test_conllu_keeps_its_other_lines_and_its_label_column(run):
    run("train a.conllu -o m --label-column xpos")
    assert fastcrf.load("m").classes_ == ["xAUX", "xPART", "xVERB"]
    assert run("tag m a.conllu --replace") == CONLLU * 3
    assert "token accuracy     100.00%" in run("eval m a.conllu")
    lines = run("tag m a.conllu --nbest 2 --marginals").splitlines()
    assert lines[0].startswith("# 0 0.")
    assert lines[3].split("\t")[10] == "xAUX"


def test_crfsuite_data_partial_labels_and_template_files(run):
    Path("items").write_text("@weight:2\nA\tw=a\nB\tw=b\n\n")
    run("train items --format crfsuite -o m")
    assert run("tag m items") == "@weight:2\nA\tw=a\tA\nB\tw=b\tB\n\n"
    Path("some").write_text("O x in\n? y New\nB x Ås\n", "utf-8")
    Path("template").write_text("U%x[0,1]\r\nB\r\n")
    run("train some --label-column 0 --unknown ? --template template -o m")
    assert fastcrf.load("m").attributes_ == ["UNew", "Uin", "UÅs"]


@pytest.mark.skipif(sys.platform != "win32", reason="elsewhere the shell does it")
def test_a_pattern_of_files_is_expanded(run):
    Path("[b].txt").write_text(COLUMNS, "utf-8")
    assert run("tag model ?.txt [b].t*") == run("tag model a.txt a.txt")


def test_standard_input_and_a_closed_pipe(run):
    command = [sys.executable, "-m", "fastcrf", "tag", "model", "--format", "text"]
    done = subprocess.run(command, input="Ås is\n".encode(), capture_output=True, check=True)
    assert done.stdout.decode().split() == ["Ås", "B-C", "is", "O"]
    Path("long").write_text("a b c\n" * 50_000)
    with subprocess.Popen(
        [*command, "long"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as child:
        child.stdout.close()
        assert child.stderr.read() == b""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train missing -o nowhere/m", "nowhere/m: No such file"),
        ("train missing -o m", "missing: No such file"),
        ("train a.txt -o a.txt", "also an input"),
        ("train a.txt", "required: -o"),
        ("train empty -o m", "no data"),
        ("train bad.txt -o m --constraints BIO", "bad.txt, line 4: "),
        ("train a.txt -o m --label-column 2", "columns 0 to 1"),
        ("train a.txt -o m --columns 1", "both the label and an input"),
        ("train a.txt -o m --template a.txt", "a.txt: template line 1"),
        ("train a.txt -o m --c2 -1", "c2 must be"),
        ("train a.txt -o m --model hmm --c2 1", "takes no --c2"),
        ("train a.txt -o m --encoding ascii", "line 7: "),
        ("train a.txt -o m --encoding nope", "no text encoding"),
        ("tag a.txt a.txt", "not a usable model"),
        ("tag model a.txt -o a.txt", "also an input"),
        ("tag model a.txt --nbest 0", "--nbest"),
        ("eval model a.conllu", "none of the labels"),
        ("train a.txt a.conllu -o m", "laid out unlike"),
        ("train bad.txt -o a.txt", "exists and is no model"),
        ("train a.txt -o m --template word", "characters, documents or a file"),
        ("inspect model --label X", "not among"),
    ],
)
def test_a_mistake_is_one_line(run, capsys, line, message):
    with pytest.raises(SystemExit) as exit:
        run(line)
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error
    assert exit.value.code
    assert Path("a.txt").read_text("utf-8") == COLUMNS


def test_the_commands_in_the_docs(run):
    Path("corpus.conllu").write_text(CONLLU)
    page = (Path(__file__).parents[2] / "docs/cli.md").read_text("utf-8")
    outputs = [run(line[10:]) for line in page.splitlines() if line.startswith("$ fastcrf ")]
    assert len(outputs) == 4
    assert all("VERB" in output for output in outputs[1:])


def test_columns_are_remembered_without_the_label_and_never_guessed(run):
    Path("wide").write_text("X in O\nY New B\n")
    Path("bare").write_text("Y in\nX New\n")
    run("train wide --columns 1 -o m")
    assert run("tag m bare") == "Y\tin\tO\nX\tNew\tB\n\n"
    run("tag model a.txt -o tagged")
    with pytest.raises(SystemExit):
        run("eval model tagged")
    before = Path("tagged").read_bytes()
    with pytest.raises(SystemExit):
        run("tag model a.txt missing -o tagged")
    assert Path("tagged").read_bytes() == before


def test_a_table_with_sentence_ids_and_blank_labels(run):
    Path("t.csv").write_text("Sentence #,Word,Tag\ns1,in,O\n,New,\ns2,Oslo,B\n")
    run("train t.csv --skip 1 --sentence-column 0 --unknown= -o m")
    assert run("eval m t.csv --skip 1 --sentence-column 0").startswith("2 sentences, 2 tokens; 1 ")


def test_an_underscore_is_a_value_among_features(run):
    run("train a.conllu --label-column feats -o m")
    assert fastcrf.load("m").classes_ == ["_"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train one -o m", "one has too few columns"),
        ("train a.txt -o m --template wide", "reads 3 columns, and the file gives 1"),
        ("tag numeric a.txt", "numeric does not label tokens"),
    ],
)
def test_a_file_that_does_not_suit_the_model(run, capsys, line, message):
    Path("one").write_text("a\nb\n")
    Path("wide").write_text("U%x[0,2]\n")
    fastcrf.PoissonHMM.from_params(startprob=[1], transmat=[[1]], lambdas=[1]).save("numeric")
    with pytest.raises(SystemExit):
        run(line)
    assert message in capsys.readouterr().err


def test_a_dash_may_follow_a_flag(run, monkeypatch):
    with open("a.txt", encoding="utf-8") as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert run("tag model a.txt --jsonl -") == 2 * run("tag model a.txt --jsonl")


def test_inspect_leaves_out_transitions_that_are_all_zero(run):
    assert "before" in run("inspect model")
    run("train a.txt -o m --c1 1e6")
    assert "before" not in run("inspect m")
