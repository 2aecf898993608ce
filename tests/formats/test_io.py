"""Corpus files, as people and programs save them."""

import csv
import gzip
import os
from io import BytesIO, StringIO
from pathlib import Path

import pytest

from fastcrf import io

SENTENCES = [
    [("#", "O"), ("3,000", "B-N"), ('"', "O"), (";", "O")],
    [("\u00a0", "O"), ("\u3000", "O"), ("née\u2028", "B-P"), (",", "O")],
]


def written(separator, between="\n", end="\n"):
    return between.join("".join(separator.join(row) + end for row in rows) for rows in SENTENCES)


def from_a_spreadsheet(separator, **options):
    out = StringIO()
    csv.writer(out, delimiter=separator, **options).writerows(
        [*SENTENCES[0], ("", ""), *SENTENCES[1]]
    )
    return out.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        written(" "),
        written("   ", "  \n\n"),
        written("\t", "\t\n").rstrip("\n"),
        written(" \t", end=" \t \n"),
        "\ufeff" + written("\t", "\r\n", "\r\n"),
        written(" ", "\r", "\r"),
        "\n-DOCSTART- -X- -X- O\n\n" + written("\t"),
        *(from_a_spreadsheet(separator) for separator in "\t,;"),
        *(from_a_spreadsheet(separator, quoting=csv.QUOTE_ALL) for separator in "\t,;"),
    ],
)
def test_every_form_gives_the_same_sentences(text, tmp_path):
    (tmp_path / "corpus").write_bytes(gzip.compress(text.encode()))
    stream = BytesIO(text.encode())
    for source in tmp_path / "corpus", stream:
        assert list(io.read_columns(source)) == SENTENCES
    assert not stream.closed


def test_spaces_inside_tab_separated_tokens_and_named_encodings():
    data = "a title\nNew York\tB\nça\tO\n".encode("utf-16")
    found = io.read_columns(BytesIO(data), encoding="utf-16", skip=1)
    assert list(found) == [[("New York", "B"), ("ça", "O")]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a O\nb O\nc\n", "line 3: .* has 1 column"),
        (b"a\tO\nb\tO\nNew York\n", "line 3: .* has 1 column"),
        (b"Oslo\na O\nb O\n", "line 1: .*title.*--skip 1"),
        (b"a,O\nb,O\nTag,Token\nc,O\n", "line 3: .*column names"),
        (b"a O\n" * 5000 + b"\xe9 O\n", "line 5001: .*--encoding"),
        ("a O\n".encode("utf-16"), "line 1: .*--encoding"),
        (b"a,O\n" * 9 + b'"b,O\n', "line 10: its quotes"),
        (b"a\tDT\t\tO\nb\t\tx\tO\n", "line 1: column 2 is empty"),
        (b"a" * 2**23, "line 1: it is over"),
        (gzip.compress(b"a O\n" * 50)[:-9], "gzip"),
    ],
    ids=range(10),
)
def test_a_mistake_names_the_file_and_line(data, message, tmp_path):
    (tmp_path / "corpus").write_bytes(data)
    with pytest.raises(ValueError, match=f"corpus.*{message}"):
        list(io.read_columns(tmp_path / "corpus"))


def test_conllu_keeps_only_words():
    ids = ["1-2", "1", "2", "2.1"]
    text = "# text = a\tb\n" + "".join(f"{i}\t#" + "\t_" * 8 + "\n" for i in ids)
    assert [[row[:2] for row in rows] for rows in io.read_conllu(StringIO(text))] == [
        [("1", "#"), ("2", "#")]
    ]
    with pytest.raises(ValueError, match="line 6: a CoNLL-U row"):
        list(io.read_conllu(StringIO(text + "3\tshort\n")))


def test_crfsuite_data():
    text = "@weight:2\nB\\:X\ta b\t\tc:-0.5\td\\:e\\\\:3\ta b\r\nO\n\n\nO\tq\\n:"
    assert list(io.read_crfsuite(StringIO(text))) == [
        ([{"a b": 2, "c": -0.5, "d:e\\": 3}, {}], ["B:X", "O"], 2),
        ([{"q\\n": 1}], ["O"], 1),
    ]
    for line in "O\tword:cat", "O\ta:nan", "@weight:-1", "O a b":
        with pytest.raises(ValueError, match="line 2"):
            list(io.read_crfsuite(StringIO(f"O\n{line}")))


@pytest.mark.parametrize(
    ("name", "tokens", "labels", "column"),
    [
        ("conll2000/train.txt.gz", 211_727, 22, 2),
        ("wnut17/wnut17train.conll.gz", 62_730, 13, 1),
        ("ppattach/training.gz", 20_801, 2, 5),
        ("ud_english_ewt/en_ewt-ud-train.conllu.gz", 204_577, 17, 3),
        ("ud_lithuanian_alksnis/lt_alksnis-ud-train.conllu.gz", 17_508, 523, 4),
    ],
)
@pytest.mark.slow
def test_public_corpora_and_their_windows_copies(name, tokens, labels, column, corpora):
    path, read = (
        Path(os.environ["FASTCRF_DATA"], name),
        io.read_conllu if "conllu" in name else io.read_columns,
    )
    sentences = list(read(path))
    assert sum(map(len, sentences)) == tokens
    assert len({row[column] for rows in sentences for row in rows}) == labels
    for separator in "\t,":
        out = StringIO()
        csv.writer(out, delimiter=separator).writerows(
            row for rows in sentences[:999] for row in [*rows, ("", "")]
        )
        assert list(read(BytesIO(out.getvalue().encode("utf-8-sig")))) == sentences[:999]


def test_one_line_with_commas_does_not_make_them_the_separator():
    rows = [("a",), ("1,000",), ("b",)]
    assert list(io.read_columns(StringIO("a\n1,000\nb\n"))) == [rows]


def test_a_separator_must_part_four_fifths_of_the_lines():
    tokens = ["a,b"] * 3 + ["c"] * 2
    assert list(io.read_columns(StringIO("\n".join(tokens)))) == [[(token,) for token in tokens]]


def test_the_sentence_column_must_exist_unless_the_file_is_empty():
    assert list(io.read_columns(StringIO(""), sentence_column=2)) == []
    with pytest.raises(ValueError, match="sentence_column must be below 2"):
        list(io.read_columns(StringIO("a O\n"), sentence_column=2))


def test_a_list_of_lines_is_no_source():
    with pytest.raises(ValueError, match="must be a path or an open file"):
        list(io.read_columns(["a O\n"]))


def test_crfsuite_data_takes_the_largest_weight_and_a_label_with_a_space():
    source = StringIO("@weight:1e12\nproper noun\tw\n")
    assert list(io.read_crfsuite(source)) == [([{"w": 1}], ["proper noun"], 1e12)]
