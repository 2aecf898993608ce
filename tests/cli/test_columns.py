"""The command line finds the tokens, sentences and labels of a file, or else refuses it."""

import json
from pathlib import Path

import pytest

import fastcrf

ROWS = [("To", "O"), ("Oslo", "B-LOC"), ("now", "O")]
TEXT = "To O\nOslo B-LOC\nnow O\n\n" * 4


def table(header, pattern):
    """Spell four sentences, where s numbers them, j their tokens, and n all the rows."""
    rows = [
        pattern.format(s=s + 1, j=j + 1, n=3 * s + j, w=word, t=tag, first="" if j else f"S{s}")
        for s in range(4)
        for j, (word, tag) in enumerate(ROWS)
    ]
    return "\n".join([header, *rows]).lstrip("\n") + "\n"


def save_from_python(template="words"):
    X, y = [["To", "Oslo", "now"]] * 4, [["O", "B-LOC", "O"]] * 4
    fastcrf.CRF(template=template, c2=0.1).fit(X, y).save("python")


@pytest.mark.parametrize(
    ("header", "pattern", "flags"),
    [
        ("sentence_id,word,tag", "{s},{w},{t}", ""),
        ("sentence_id,word,tag", "{s},{w},{t}", "--skip 1"),
        ("", "{s},{w},{t}", ""),
        ("Satz;Wort;Klasse", "{s};{w};{t}", "--skip 1"),
        ("Sentence #,Word,POS,Tag", "{first},{w},X,{t}", ""),
        (",sentence_id,words,labels", "{n},{s},{w},{t}", ""),
        ("", "doc7\t{s}\t{j}\t{w}\t{t}", ""),
        ("label,token,sent_id,annotator", "{t},{w},{s},ann", ""),
    ],
)
def test_a_table_with_sentence_ids_trains_on_its_words(cli, header, pattern, flags):
    done = cli(f"train a -o m {flags}", a=table(header, pattern))
    assert "Read tokens ['To', 'Oslo', 'now'] with labels ['O', 'B-LOC', 'O']" in done.err
    cli("train b -o plain", b=TEXT)
    save_from_python()
    for model in "m", "plain", "python":
        scores = json.loads(cli(f"eval {model} a --json {flags}").out)
        assert (scores["sentences"], scores["tokens"], scores["span_f1"]) == (4, 12, 1)


def test_ids_may_come_and_go_between_training_and_tagging(cli):
    cli("train a -o m", a=table("sentence_id,word,tag", "{s},{w},{t}"))
    cli("train b -o plain", b=TEXT)
    for model in "m", "plain":
        for data in "b", "c":
            out = cli(f"tag {model} {data} --jsonl", c=table("sentence_id,word", "{s},{w}")).out
            assert [json.loads(x)["labels"] for x in out.splitlines()] == [["O", "B-LOC", "O"]] * 4
    cli("tag m a -o out")
    assert "span F1            100.00%" in cli("eval m out --label-column 2").out


def test_blank_lines_cut_finer_than_the_ids_of_documents(cli):
    assert "4 sentences" in cli("train a -o m", a="d1 To O\nd1 Oslo B-LOC\n\n" * 4).err


def test_ids_are_never_learned_as_tokens(cli, refusal):
    shuffled = "".join(f"{i % 3 + 5} {word} {tag}\n" for i, (word, tag) in enumerate(ROWS * 2))
    assert "--columns" in refusal("train a -o m", a=shuffled)
    assert "['5', '6', '7', '5']" in cli("train a -o m --columns 0").err
    assert "['5', '6', '7', '5']" in cli("train b -o m", b="5 X\n6 Y\n7 X\n5 Y\n").err
    assert "ids or nothing" in refusal("train b -o m", b="word,tag\n,O\n,B-X\n")
    ids = table("", "{s},{w},{t}")
    assert "--sentence-column 0" in refusal("train c -o m --template t", c=ids, t="U%x[0,0]")
    for flags, template in ("--sentence-column 0", "U%x[0,0]"), ("", "U%x[0,1]"):
        assert "4 sentences" in cli(f"train c -o m --template t {flags}", t=template).err
        assert set(fastcrf.load("m").attributes_) == {"UTo", "UOslo", "Unow"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("To X _\nOslo Y _\n", "every label in a is '_'"),
        ("To X O\nOslo Y O\n", "every label in a is 'O'"),
        ('{"tokens": ["To", "Oslo"], "tags": ["O", "O"]}', "every label in a is 'O'"),
        ("To O O\nOslo B-LOC O\n", "--label-column 1"),
        ("To O _\nOslo B-LOC _\n", "--label-column 1"),
        ("To O ADP\nOslo B-LOC PROPN\n", "--label-column 1"),
        ("To\t_\tann\nOslo\tB-LOC\tbob\n", "--label-column 1"),
        ("word,tag,iob\nTo,ADP,O\nOslo,PROPN,B-LOC\n", "--label-column 2"),
        ("1 in O -\n2 Oslo B-LOC ann\n", "--label-column 2"),
        ("".join(f"{'ab'[i % 2] * i}x 0.{i}\n" for i in range(200)), "too many to be labels"),
    ],
    ids=range(10),
)
def test_a_last_column_that_holds_no_labels_is_refused(refusal, text, message):
    error = refusal("train a -o m", a=text)
    assert message in error
    assert "--label-column" in error
    assert not Path("m").exists()


def test_a_flag_settles_which_column_holds_the_labels(cli):
    cli("train a -o m --label-column -1", a="To O ADP\nOslo B-LOC PROPN\n")
    assert fastcrf.load("m").classes_ == ["ADP", "PROPN"]


def test_tags_in_two_columns_train_even_if_the_names_come_late(cli, refusal):
    nothing, names = "It PRP B-NP O\nrains VBZ B-VP O\n. . O O\n\n", "Oslo NNP B-NP B-LOC\n"
    cli("train a -o m --max-iter 50 --tol 0.1", a=nothing * 700 + names)
    assert fastcrf.load("m").classes_ == ["B-LOC", "O"]
    cli("train b c -o m", b="It O\n", c=TEXT)
    assert "every label in b is '_'" in refusal("train c b -o m", b="It _\n")


@pytest.mark.parametrize(
    "text",
    [
        "To Oslo,O B-LOC\nHi there,O O\n",
        """"['To','Oslo']","['O','B-LOC']"\n"['Hi']","['O']"\n""",
        "text,label\nIt is good,pos\n",
    ],
)
def test_a_sentence_on_each_row_is_not_learned_as_a_token(refusal, text):
    assert "a whole sentence" in refusal("train a.csv -o m", **{"a.csv": text})


@pytest.mark.parametrize("gold", ["To O\nOslo B-PER\nnow O\n", "To O\nOslo O\nnow O\n"])
def test_predictions_are_not_scored_against_themselves(cli, refusal, gold):
    save_from_python()
    cli("tag python a -o out", a=gold)
    assert "--label-column" in refusal("eval python out")
    assert "span F1            0.00%" in cli("eval python out --label-column 1").out


def test_nor_are_they_when_the_output_is_as_wide_as_the_training_file(cli, refusal):
    cli("train a -o m", a="To P O\nOslo N B-LOC\nnow A O\n\n" * 4)
    cli("tag m b -o out", b="To O\nOslo B-PER\nnow O\n")
    assert "--label-column" in refusal("eval m out")


def test_other_columns_of_tags_do_not_stop_a_score(cli):
    save_from_python()
    out = cli("eval python a", a="To TO B-PP O\nOslo NNP B-NP B-LOC\nnow RB O O\n").out
    assert "span F1            100.00%" in out


def test_predicted_spans_are_not_scored_against_themselves(cli, refusal):
    cli("train a -o m", a='{"text": "To Oslo", "spans": [[3, 7, "LOC"]]}\n' * 4)
    cli("tag m a -o out")
    assert "this model's own" in refusal("eval m out")


@pytest.mark.parametrize(
    "text",
    [
        "We flew to Oslo\nIt rains there now\n",
        "We saw Oslo .\nIt is far .\n",
        "To Oslo\nHi there\n",
        "To Oslo\n",
        "Well, to Oslo\nNo, not now or ever\n" * 2,
    ],
)
def test_plain_sentences_never_get_one_label_a_line(cli, capsys, text):
    cli("train a -o m", a=TEXT)
    save_from_python()
    for model in "m", "python":
        try:
            out = cli(f"tag {model} b", b=text).out
        except SystemExit:
            assert "--format text" in capsys.readouterr().err
            out = cli(f"tag {model} b --format text").out
        assert [line.split("\t")[0] for line in out.splitlines() if line] == text.split()


def test_nor_do_sentences_without_spaces(cli, refusal):
    cli("train a -o m --template characters", a="你 B\n好 E\n")
    assert "--format text" in refusal("tag m b", b="你好世界\n世界你好\n")
    assert cli("tag m b", b="你\n好\n").out == "你\tB\n好\tE\n\n"


@pytest.mark.parametrize(
    "text",
    ["To O\nOslo B-PER\n", "To ?\nOslo ?\n", "To TO\nOslo NNP\n", "to prep\nOslo name\n\n" * 10],
)
def test_columns_between_spaces_need_no_flag(cli, text):
    cli("train a -o m", a=TEXT)
    assert cli("tag m b", b=text).out.splitlines()[1].split("\t")[::2] == ["Oslo", "B-LOC"]


def test_offsets_in_utf16_units(cli, refusal):
    data = json.dumps({"text": "😀" * 5 + " We saw Oslo then left", "label": [[18, 22, "LOC"]]})
    assert "--offsets" in refusal("train a -o m", a=f"{data}\n" * 4)
    cli("train a -o m --offsets utf-16")
    assert json.loads(cli("tag m a").out.splitlines()[0])["spans"][0]["text"] == "Oslo"


@pytest.mark.parametrize(
    ("vectors", "message"),
    [
        ("\n2 2\nOslo 1 2\nTo 0 1\n", None),
        (" 2  2 \n Oslo  1  2\n\nTo\t0 1\n", None),
        ("3 2\nOslo 1 2\nTo 0 1\n", "line 1: it declares 3 words, but only 2 follow"),
        ("2 3\nOslo 1 2\nTo 0 1\n", "line 2: it is not a word and 3"),
        ("Oslo 1 2\nTo 0.5 0 1\n", "line 2: it is not a word and 2"),
    ],
)
def test_a_file_of_vectors_is_read_whole_or_refused(cli, refusal, vectors, message):
    line = "train a -o m --template t --vectors v --jobs 1"
    cli(line, a=TEXT, t="U%vector[0,0]", v="Oslo 1 2\nTo 0 1\n")
    clean = fastcrf.load("m").predict_proba([["To", "Oslo"]])[0].tolist()
    if message:
        assert message in refusal(line, v=vectors)
    else:
        cli(line, v=vectors)
        assert fastcrf.load("m").predict_proba([["To", "Oslo"]])[0].tolist() == clean
