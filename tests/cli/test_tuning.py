"""What `train` tunes, documents in files of tokens, and `eval --errors`."""

import json
import re

import pytest

from tests.linear.test_text import DEV, TRAIN


def as_columns(data, plain=False):
    blocks = []
    for text, spans in zip(*data, strict=True):
        tags = {start: label if plain else f"B-{label}" for start, _, label in spans}
        blocks += [f"{m[0]} {tags.get(m.start(), 'O')}\n" for m in re.finditer(r"\w+|\.", text)]
        blocks.append("\n")
    return "".join(blocks)


def as_records(data):
    return "".join(json.dumps({"text": a, "spans": b}) + "\n" for a, b in zip(*data, strict=True))


@pytest.mark.parametrize("write", [as_columns, as_records])
def test_eval_repeats_the_held_out_score_of_tuning(cli, write):
    said = cli("train a -o m --validation b", a=write(TRAIN), b=write(DEV)).err
    score, threshold = re.search(r"span F1: (\S+), with c1 .*, threshold (\S+)", said).groups()
    assert f"span F1            {score}" in cli("eval m b").out
    assert cli("tag m b").out == cli(f"tag m b --threshold {threshold}").out
    assert cli("tag m b --threshold best").out != cli("tag m b --threshold 0.99").out
    assert "Held-out" not in cli("train a -o m --c2 1").err


def test_plain_labels_are_tuned_by_accuracy(cli):
    said = cli("train a b -o m", a=as_columns(TRAIN, plain=True), b=as_columns(DEV, plain=True)).err
    assert re.search(r"Held-out token accuracy: 9\S+%, with c1 \S+, c2 [0-9.]+$", said)


@pytest.mark.parametrize("mark", ["-DOCSTART- O\n\n", "# newdoc id = 1\n"])
def test_marks_make_documents(cli, mark):
    def document(i, name):
        before, tag = [("Ask", "B-PER"), ("Via", "B-LOC")][i % 2]
        return f"{mark}{before} O\n{name} {tag}\n\nSo O\n{name} {tag}\nis O\n\n"

    cli("train a -o m", a="".join(document(i, f"Zq{i // 2}") for i in range(40)))
    new = document(0, "Yak") + document(1, "Yak")
    assert json.loads(cli("eval m b --json", b=new).out)["span_f1"] == 1
    assert json.loads(cli("eval m b --json", b=new.replace(mark, "")).out)["span_f1"] < 1


@pytest.mark.parametrize("write", [as_columns, as_records])
def test_errors_are_listed_in_context_the_most_confident_first(cli, write):
    cli("train a -o m --c2 0.1", a=write(DEV))
    texts = ["We asked Bakum today.", "We flew to Dekim today.", "We like Mudak here."]
    wrong = texts, [[], [(11, 16, "PER")], [(8, 13, "LOC")]]
    listed = cli("eval m b --errors", b=write(wrong)).out.splitlines()[-3:]
    assert listed == sorted(listed, reverse=True)
    for start in "false PER  We asked [Bakum]", "PER as LOC  We flew to [", "missed LOC  We like [":
        assert any(line[7:].startswith(start) and "(b, line " in line for line in listed)
    errors = json.loads(cli("eval m b --errors --json").out)["errors"]
    assert sorted(own["text"] for own in errors) == ["Bakum", "Dekim", "Mudak"]


@pytest.mark.filterwarnings("always:2 span")
def test_overlaps_and_unknown_spans(cli):
    spans = [(0, 12, "ORG"), (8, 12, "LOC"), (13, 17, "?")]
    data = as_records((["Bank of Oslo Lima or"] * 2, [spans] * 2))
    assert (
        "2 span(s) were dropped" in cli("train a -o m --overlaps longest --unknown ?", a=data).err
    )
    assert list(json.loads(cli("eval m a --json --unknown ?").out)["spans"]["each"]) == ["ORG"]
