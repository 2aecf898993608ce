"""The command line on the layouts of real corpora."""

import json
import re

import conlleval
import pytest

import fastcrf

NUMBERED = "# sent_id = 7\n# text = Hej Oslo\n1\tHej\tO\n2\tOslo\tB-LOC\n\n" * 3
PLUS = "# global.columns = ID FORM NE\n" + NUMBERED


def conllu(*cells):
    return (
        "".join(f"{i}\tw{i}\t_\tX\t_\t_\t0\t_\t_\t{own}\n" for i, own in enumerate(cells, 1)) + "\n"
    )


@pytest.mark.parametrize("text", [NUMBERED, PLUS])
def test_comments_are_copied_and_numbers_are_not_the_words(cli, text):
    assert "['Hej', 'Oslo']" in cli("train a -o m", a=text).err
    assert cli("tag m a --replace").out == text


def test_declared_columns_are_found_by_name(cli):
    cli("train a -o m --label-column NE", a=PLUS)
    other = "# global.columns = NE ID FORM\nO\t1\tHej\nB-LOC\t2\tOslo\n"
    assert json.loads(cli("eval m b --json", b=other).out)["token_accuracy"] == 1
    assert cli("tag m c", c=conllu("_")).out.split("\t")[-1].strip() in ("O", "B-LOC")


def test_the_label_in_misc(cli, capsys):
    text = conllu("SpaceAfter=No|NER=B-PER", "_", "NER=O") * 3
    cli("train a -o m --label-column misc:NER --c2 0.01", a=text)
    assert fastcrf.load("m").classes_ == ["B-PER", "O"]
    assert cli("tag m a --replace").out == text
    assert cli("tag m b --replace", b=conllu("A=b", "_")).out == conllu("A=b|NER=B-PER", "_")
    with pytest.raises(SystemExit):
        cli("train a -o m --label-column misc:ner")
    assert "every label in a is 'O'" in capsys.readouterr().err


def test_conllu_with_further_columns(cli):
    cli("train a -o m --label-column 10", a=conllu("_\tB-X", "_\tO") * 3)
    assert cli("tag m b", b=conllu("_", "_")).out == conllu("_\tB-X", "_\tO")


def test_ten_columns_that_begin_with_1_are_no_conllu(cli):
    cli("train a -o m", a="1" + "\t0" * 9 + "\tB-N\napple" + "\t0" * 9 + "\tO\n")
    assert fastcrf.load("m").classes_ == ["B-N", "O"]


def test_sentence_ids_comments_and_quotes_are_remembered(cli):
    text = '% note\nO,s1,in\nB,s1,"\n\nO,s1,in\nB,s2,"\n'
    cli("train a -o m --label-column 0 --sentence-column 1 --comments % --no-quotes", a=text)
    assert cli("eval m a").out.startswith("2 sentences, 4 tokens")
    assert cli("tag m b", b='s1,in\ns2,"\n').out == 's1,in,O\n\ns2,"""",B\n\n'


@pytest.mark.parametrize(("labels", "n"), [("OB", 3000), ("01", 3000), (["O", "B-X"], 4)])
def test_a_label_in_the_first_column_is_refused_early(cli, capsys, labels, n):
    text = "".join(f"{labels[i % 2]}\tword{i}\n" for i in range(n)) + "\nunread\n" * (n > 2000)
    with pytest.raises(SystemExit):
        cli("train a -o m", a=text)
    assert "--label-column 0" in capsys.readouterr().err


def test_words_with_slashed_tags(cli):
    text = "The/DT dog/NN 1/2/CD\nA/DT dog/NN\n"
    cli("train a -o m --c2 0.01", a=text)
    assert cli("tag m a --replace").out == text
    assert "100.00%" in cli("eval m a").out
    for raw in "The dog\n", "The\ndog\n":
        assert cli("tag m b", b=raw).out == "The\tDT\ndog\tNN\n\n"


def test_unused_columns_get_a_note(cli):
    assert re.search(
        r"column\(s\) 1 unused.*%x\[0,1\]", cli("train a -o m", a="a N O\nb V B\n").err
    )
    assert "unused" not in cli("train a -o m --template t", t="U%x[0,1]\n").err
    assert cli("train a -o m -q").err == ""


@pytest.mark.parametrize("line", ["-DOCSTART- -X- O", "-DOCSTART-", "-DOCSTART- -X- -X- O"])
def test_conlleval_reads_the_output(cli, line):
    cli("train a -o m", a=f"{line}\n\nin IN O\nOslo NNP B-LOC\n\n" * 3)
    lines = cli("tag m a").out.splitlines()
    assert {len(line.split()) for line in lines} == {0, 4}
    assert conlleval.evaluate(lines)["overall"]["chunks"]["evals"]["f1"] == 1


def test_scores_as_json_with_other_spellings_and_constraints(cli):
    cli("train a -o m --c2 0.01", a="in x\nNew C-B\nYork C-I\n\nYork C-I\n\n" * 2)
    assert json.loads(cli("eval m a --json").out)["spans"] is None
    result = json.loads(cli("eval m a --json --suffix --outside x").out)
    assert (result["span_f1"], result["spans"]["macro"]["support"]) == (1, 4)
    assert result["confusion_matrix"]["counts"] == [[2, 0, 0], [0, 4, 0], [0, 0, 2]]
    assert "C-I" in cli("tag m b", b="York\n").out
    assert "C-I" not in cli("tag m b --constraints BIO").out


def test_a_bare_i_continues_the_span_before_it(cli):
    cli("train a -o m --c2 0.01", a="in O\nNew B-LOC\nYork I\n\nAnn B-PER\nEk I\n\n" * 3)
    spans = json.loads(cli("eval m b --json", b="New B-LOC\nYork O\n\nAnn B-PER\nEk I\n").out)
    assert (spans["span_f1"], list(spans["spans"]["each"])) == (0.5, ["LOC", "PER"])


def test_a_title_and_the_elements_of_a_vertical_file_are_copied(cli):
    cli("train a -o m --c2 0.01", a="<s>\nin\tO\nOslo\tB-LOC\n</s>\n" * 3)
    assert cli("tag m b", b="<s>\nOslo\n</s>\n").out.split() == ["<s>", "Oslo", "B-LOC", "</s>"]
    out = cli("tag m b", b="My own corpus\n\nword,tag\nin,O\nOslo,O\n").out
    assert out.split("\n\n") == ["My own corpus", "word,tag,prediction\nin,O,O\nOslo,O,B-LOC", ""]
