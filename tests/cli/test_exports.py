"""Other tools' files are learned rightly, or refused with advice that works."""

import json
from pathlib import Path

import pytest

import fastcrf

SPANS = '{"text": "To Oslo", "spans": [[3, 7, "LOC"]]}\n' * 4


@pytest.mark.parametrize("nested", ["B-LOC", "B-PER"])
def test_germeval_has_two_columns_of_names(cli, refusal, nested):
    text = f"#\tsource\t[2009]\n1\tFC\tB-ORG\tO\n2\tBern\tI-ORG\t{nested}\n3\tist\tO\tO\n\n" * 3
    for header in "id\tword\ttag\tner\n", "":
        assert "--label-column 2 or --label-column 3" in refusal("train a -o m", a=header + text)
    cli("train a -o m --label-column 2")
    assert fastcrf.load("m").classes_ == ["B-ORG", "I-ORG", "O"]


def test_hipe(cli):
    header = "TOKEN\tNE-COARSE-LIT\tNE-COARSE-METO\tNE-FINE-LIT\tNEL-LIT\tMISC\n"
    rows = "To\tO\tO\tO\t_\t_\nBern\tB-loc\tB-org\tB-loc.adm\tQ70\tEndOfLine\n\n"
    text = header + f"# hipe2022:document_id = a-1\n# hipe2022:date = \n{rows}" * 3
    assert "['To', 'Bern']" in cli("train a -o m", a=text).err
    assert fastcrf.load("m").classes_ == ["B-loc", "O"]
    cli("train a -o m --label-column NE-FINE-LIT")
    assert fastcrf.load("m").classes_ == ["B-loc.adm", "O"]


def test_a_column_of_texts_or_of_sparse_notes(cli, refusal):
    rows = "".join(f"To {x},To,O\nTo {x},{x},B-LOC\n" for x in ("Oslo", "Lima", "Bern"))
    for header in "text,word,tag\n", "":
        said = cli("train a -o m", a=header + rows).err
        assert "['To', 'Oslo']" in said
        assert "3 sentences" in said
    notes = "To,O,\nOslo,B-LOC,sure\n,,\n" * 3
    assert "--label-column" in refusal("train a -o m", a=notes)
    named = f"word,tag,notes\n{notes}"
    for text, flags in (notes, "--label-column 1"), (named, ""), (named.replace(",\n", "\n"), ""):
        cli(f"train a -o m {flags}", a=text)
        assert "span F1            100.00%" in cli("eval m a").out


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("b", "id,text\n1,To Oslo\n"),
        ("b.csv", "number,review\n1,To Oslo\n"),
        ("b", "review,stars\nTo Oslo,5\n"),
        ("b", "To O\nOslo B-LOC\n"),
        ("b", "To ADP\nOslo PROPN\n"),
        ("b", "To\tADP\nOslo\tPROPN\n"),
        ("b", "# text = To\n1\tTo" + "\t_" * 8 + "\n"),
    ],
)
def test_a_model_of_texts_does_not_take_rows_for_texts(cli, refusal, name, text):
    cli("train a -o m --c2 1", a=SPANS)
    assert "--format text" in refusal(f"tag m {name}", **{name: text})
    assert cli(f"tag m {name} --format text").out.count("\n") == text.count("\n")


SENTENCE = {"tokens": [{"id": 0, "orth": "Oslo", "ner": "U-LOC"}]}
POINT = {"label": ["LOC"], "points": [{"start": 3, "end": 6, "text": "Oslo"}]}


@pytest.mark.parametrize(
    ("data", "name"),
    [
        ([{"id": 0, "paragraphs": [{"raw": "Oslo", "sentences": [SENTENCE]}]}], "spacy convert"),
        ({"content": "To Oslo", "annotation": [POINT], "extras": None}, "Dataturks"),
        ([{"tokens": ["Oslo"], "entities": [{"type": "LOC", "start": 0, "end": 1}]}], "SpERT"),
        ({"text": "To Oslo", "tokens": ["To", "Oslo"], "entities": [[0, 1, "X"]]}, "SpERT"),
        ('"annotation_id","annotator","label","text"\n1,1,"[]","Hi"\n', "Label Studio's CSV"),
        ("The_DT dog_NN barks_VBZ ._.\nIt_PRP is_VBZ\n", "word/TAG"),
        ("It is .\nTo <START:location> Oslo <END> now .\n", "OpenNLP"),
    ],
)
def test_a_layout_that_no_flag_can_read_is_named(refusal, data, name):
    message = refusal("train a -o m", a=data if isinstance(data, str) else json.dumps(data))
    assert name in message
    assert "--label-column" not in message


def test_a_folder_of_other_files(refusal):
    Path("corpus").mkdir()
    assert "folder/*.spacy" in refusal("train corpus -o m", **{"corpus/train.spacy": ""})


def test_other_keys_for_offsets(cli, refusal):
    data = '{"text": "To Oslo", "spans": [{"from": 3, "to": 7, "label": "LOC"}]}\n'
    assert "--offset-keys" in refusal("train a -o m", a=data)
    cli("train a -o m --offset-keys from to")
    assert fastcrf.load("m").classes_ == ["LOC"]


def test_what_tag_writes_as_json_can_be_learned_but_not_scored(cli, refusal):
    cli("train a -o m --c2 0.1", a="1\tTo\tO\n2\tOslo\tB-LOC\n\n" * 3)
    cli("tag m a --jsonl -o out")
    assert "['To', 'Oslo'] with labels ['O', 'B-LOC']" in cli("train out -o again").err
    assert "this model's own" in refusal("eval m out")


def test_a_vertical_file_stays_escaped(cli):
    text = "<s>\n&lt;\tO\nAT&amp;T\tB-ORG\n</s>\n"
    assert "['<', 'AT&T']" in cli("train a -o m --c2 0.1", a=text * 3).err
    assert cli("tag m b --replace", b=text).out.split() == text.split()
