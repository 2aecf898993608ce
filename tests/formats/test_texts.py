"""JSON Lines, BRAT and inline XML, and what their offsets count."""

import gzip
import json
from io import BytesIO, StringIO

import pytest

from fastcrf import io

OSLO = [("To Oslo", [(3, 7, "LOC")])]
ADDRESS = "<Address><Number>12</Number> <Street>Elm</Street></Address>"
ELM = ("12 Elm", [(0, 2, "Number"), (3, 6, "Street")])


def lines(*objects):
    return StringIO("".join(f"{json.dumps(own)}\n" for own in objects))


def test_tokens_with_tags():
    file = lines(
        {"tokens": ["Oslo"], "pos_tags": [7], "ner_tags": ["B-LOC"]},
        {"words": [], "tags": []},
        {"words": ["a", "b"], "labels": [0, 3]},
    )
    assert list(io.read_jsonl(file)) == [[("Oslo", "B-LOC")], [("a", 0), ("b", 3)]]
    assert list(io.read_jsonl(lines({"tokens": ["a"], "pos": ["X"]}), key="pos")) == [[("a", "X")]]


@pytest.mark.parametrize(
    "fields",
    [
        {"text": "To Oslo", "label": [[3, 7, "LOC"]]},
        {"text": "To Oslo", "entities": [{"start_offset": 3, "end_offset": 7, "label": "LOC"}]},
        {"text": "To Oslo", "tokens": [{}], "spans": [{"start": 3, "end": 7, "label": "LOC"}]},
        {"text": "To Oslo", "label": [{"start": 3, "end": 7, "text": "Oslo", "labels": ["LOC"]}]},
        ["To Oslo", {"entities": [[3, 7, "LOC"]]}],
    ],
)
def test_texts_with_spans(fields):
    data = f'\ufeff{json.dumps(fields)}\r\n\r\n{{"text": "a\u2028b"}}'.encode()
    assert list(io.read_spans(BytesIO(gzip.compress(data)))) == [*OSLO, ("a\u2028b", [])]


def test_what_prodigy_rejected_is_passed_over():
    file = lines(*({"text": own, "spans": [], "answer": own} for own in ("reject", "accept")))
    assert list(io.read_spans(file)) == [("accept", [])]


@pytest.mark.parametrize(
    ("read", "line", "message"),
    [
        (io.read_jsonl, '{"tokens": ["a"], "tags": []}', "1 tokens, but 0 tags"),
        (io.read_jsonl, '{"tokens": "a", "tags": ["O"]}', "list of strings"),
        (io.read_jsonl, '{"tokens": ["a"], "tags": [null]}', "strings or integers"),
        (io.read_jsonl, '{"tokens": ["a"], "pos": ["X"]}', "'pos'.*key="),
        (io.read_jsonl, '{"text": "a"}', "read_spans"),
        (io.read_jsonl, '{"tokens": [', "not JSON"),
        (io.read_jsonl, "[" * 100_000, "nests too deep"),
        (io.read_jsonl, '"a"', "a record is a JSON object"),
        (io.read_spans, '{"tokens": ["a"]}', "read_jsonl"),
        (io.read_spans, '{"text": "a", "notes": []}', "no key 'spans'.*'notes'.*key="),
        (io.read_spans, '{"text": "a", "label": ["POSITIVE"]}', "a span is"),
        (io.read_spans, '{"text": "a", "label": [[0, 2, "X"]]}', "out of range"),
        (io.read_spans, '{"text": "a", "spans": [{"start": 0}]}', "no key .*'end'"),
        (
            io.read_spans,
            '{"text": "😀 ab c", "spans": [{"start": 4, "end": 6, "label": "X", "text": "ab"}]}',
            "UTF-16",
        ),
        (io.read_spans, "<s><a>A & B</a></s>", "&amp;"),
        (io.read_spans, "<s><a>A</a></t>", "mismatched tag"),
        (io.read_spans, "<a>" * 40 + "x" + "</a>" * 40, "nest more than 32"),
        (io.read_spans, '<!DOCTYPE s [<!ENTITY e "x">]><s><a>&e;</a></s>', "entities of its own"),
    ],
    ids=range(18),
)
def test_a_mistake_names_its_line(read, line, message, tmp_path):
    (tmp_path / "bad").write_text(f"\n{line}\n", "utf-8")
    with pytest.raises(ValueError, match=f"bad, line 2: .*{message}"):
        list(read(tmp_path / "bad"))


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        (ADDRESS, [ELM]),
        (f"{ADDRESS}\r\n{ADDRESS}", [ELM, ELM]),
        (f"<?xml version='1.0'?>\n<!DOCTYPE a>\n<a>\n <b>{ADDRESS}</b><!-- c -->\n</a>", [ELM]),
        (f"<all>{ADDRESS}<Address>none</Address><Address/></all>", [ELM, ("none", [])]),
        ("<s>\n To <ENAMEX TYPE='LOC'>Oslo</ENAMEX><br/>\n</s>", OSLO),
        ("To <LOC>Oslo</LOC>\n\nno\n<X>a\nb</X>", [*OSLO, ("no", []), ("a\nb", [(0, 3, "X")])]),
        ("<s>😀&amp;<X>é<![CDATA[<]]></X></s>", [("😀&é<", [(2, 4, "X")])]),
        ("<s><A><B>x</B></A> <C>y</C></s>", [("x y", [(0, 1, "A"), (0, 1, "B"), (2, 3, "C")])]),
        ("", []),
    ],
)
def test_inline_xml(markup, expected):
    assert list(io.read_spans(BytesIO(markup.encode()), "xml")) == expected


def test_brat(tmp_path):
    (tmp_path / "more").mkdir()
    notes = (
        "T1\tLOC 4 7;9 13\tNew York\nR1\tIn Arg1:T1 Arg2:T2\nT2\tX 0 1;4 7\t😀 New\n#1\tNote T1\n"
    )
    files = {
        "a.txt": "😀 a New\r\nYork",
        "a.ann": notes,
        "more/b.txt": "\ufeffa\r\nTo Oslo",  # saved again on Windows
        "more/b.ann": "\ufeffT1\tLOC 5 9\tOslo\r\n",
        "more/._b.ann": "\0",
    }
    for name, text in files.items():
        (tmp_path / name).write_bytes(text.encode())
    first = files["a.txt"], [(4, 13, "LOC"), (0, 1, "X"), (4, 7, "X")]
    assert list(io.read_spans(tmp_path)) == [first, ("a\nTo Oslo", [(5, 9, "LOC")])]
    assert list(io.read_spans(tmp_path / "a.ann")) == [first]
    for line, message in [
        ("T3\tX 4 7\tOld", "is 'New', not 'Old'"),
        ("T3\tX 4 70\tNew", "out of range"),
        ("T3 X 4 7 New", "a tab"),
        ('"T3"\t"X 4 7"\t"New"', "not an id"),
    ]:
        (tmp_path / "a.ann").write_text(notes + line, "utf-8")
        with pytest.raises(ValueError, match=f"a.ann, line 5: .*{message}"):
            list(io.read_spans(tmp_path))


def test_what_is_no_file_of_spans(tmp_path):
    with pytest.raises(ValueError, match=r"no \.ann file"):
        list(io.read_spans(tmp_path))
    with pytest.raises(ValueError, match="looks like none of"):
        list(io.read_spans(StringIO("<s> O\nOslo B-LOC\n</s> O\n")))
    with pytest.raises(ValueError, match="format must be"):
        list(io.read_spans(tmp_path, "json"))


@pytest.mark.parametrize(
    "others",
    [{"spans": []}, {"spans": None}, {"label": "TRAVEL"}, {"spans": [[3, 7, "LOC"]]}],
)
def test_spans_are_found_beside_a_key_that_has_none(others):
    file = lines({"text": "To Oslo", **others, "entities": [[3, 7, "LOC"]]})
    assert list(io.read_spans(file)) == OSLO


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"spans": None}, "'spans' is null"),
        ({"spans": [[0, 2, "X"]], "ents": [[3, 7, "LOC"]]}, "both 'spans' and 'ents'"),
        ({"spans": [], "ents": [{"start": "3", "end": "7", "label": "LOC"}]}, "must be integers"),
        ({"spans": [], "ents": [["3", "7", "LOC"]]}, "must be integers"),
        ({"marks": [[3, 7, "LOC"]]}, "'marks' seems to hold spans"),
        ({"spans": [], "ner": [{"start": 3, "end": 7, "tag": "LOC"}]}, "'ner' seems"),
        ({"notes": {"entities": [["LOC", 3, 7]]}}, "'notes' seems"),
    ],
)
def test_spans_are_never_lost_in_silence(fields, message):
    file = lines({"text": "Hi", "spans": []}, {"text": "To Oslo", **fields})
    with pytest.raises(ValueError, match=f"line 2: .*{message}"):
        list(io.read_spans(file))


def test_the_offsets_of_tokens_are_no_spans():
    tokens = [{"text": "Hi", "start": 0, "end": 2, "id": 0}]
    file = lines({"text": "Hi", "spans": [], "tokens": tokens, "label": "GREETING", "n": [1, 2, 3]})
    assert list(io.read_spans(file)) == [("Hi", [])]


def marked(text, word, unit, /, **more):
    start = text.index(word)
    if unit == "utf-16":
        start = len(text[:start].encode("utf-16-le")) // 2
    return {
        "text": text,
        "spans": [{"start": start, "end": start + len(word), "label": "X", **more}],
    }


def covered(file, **options):
    return [text[a:b] for text, spans in io.read_spans(file, **options) for a, b, _ in spans]


@pytest.mark.parametrize("unit", ["code-points", "utf-16"])
def test_offsets_count_what_makes_the_files_spans_fit_its_words(unit):
    either = "😀😀😀😀😀 We saw Oslo then left" if unit == "utf-16" else "😀😀😀😀😀 then Oslo"
    doubtful, plain = marked(either, "Oslo", unit), marked("Bern 😀", "Bern", unit)
    with pytest.raises(ValueError, match=r"line 2: .*offsets="):
        covered(lines(plain, doubtful))
    assert covered(lines(plain, doubtful), offsets=unit) == ["Bern", "Oslo"]
    assert covered(lines(marked(either, "Oslo", unit, text="Oslo"))) == ["Oslo"]
    for text in "😀 To Lima today", "😀 To Lima":
        for n in 1, 30:
            file = lines(doubtful, plain, *[marked(text, "Lima", unit)] * n, doubtful)
            assert covered(file) == ["Oslo", "Bern", *["Lima"] * n, "Oslo"]


def test_offsets_that_fit_no_one_reading_are_refused():
    mixed = (marked("😀 To Lima today", "Lima", unit) for unit in ("code-points", "utf-16"))
    with pytest.raises(ValueError, match="offsets="):
        covered(lines(*mixed))
    with pytest.raises(ValueError, match="cuts a character in two"):
        covered(lines({"text": "😀 a", "spans": [[1, 4, "X"]]}), offsets="utf-16")
    with pytest.raises(ValueError, match="out of range"):
        covered(lines({"text": "😀 a", "spans": [[3, 4, "X"]]}), offsets="code-points")
    with pytest.raises(ValueError, match="offsets must be"):
        covered(lines(), offsets="bytes")


@pytest.mark.parametrize("repeats", [1, 3])
def test_xml_lines_of_nothing_but_spans(repeats):
    file = StringIO("<Number>12</Number> <Street>Elm</Street>\n" * repeats)
    assert list(io.read_spans(file)) == [ELM] * repeats


@pytest.mark.parametrize(
    ("markup", "message"),
    [
        ('<doc><text>To Oslo</text>\n<e start="3" end="7" type="LOC"/></doc>', "2: .*standoff"),
        ('<doc><text>To Oslo</text><all><e begin="3" end="7">Oslo</e></all></doc>', "standoff"),
        ('<a><s><TEXT>To Oslo</TEXT><TAGS><LOC spans="3~7"/></TAGS></s></a>', "standoff"),
        ('<text>To Oslo</text>\n<e start="3" end="7"/>', "standoff"),
        ('<s>To Oslo<e start="3" end="7"/></s>', "no text of the file has a span"),
        ("<LOC>Oslo</LOC> <LOC>Lima</LOC>", "no text of the file has a span"),
    ],
)
def test_xml_whose_spans_would_be_lost_is_refused(markup, message):
    with pytest.raises(ValueError, match=message):
        list(io.read_spans(StringIO(markup), "xml"))


def test_inline_elements_may_repeat_their_offsets():
    markup = '<s><Number start="0">12</Number> <Street start="3">Elm</Street></s>'
    assert list(io.read_spans(StringIO(markup))) == [ELM]


def test_a_brat_folder_as_people_leave_it(tmp_path):
    files = {
        "a.txt": "To Oslo",
        "a.ann": "  T1\tLOC 3 7\tOslo\n",
        "b.TXT": "😀 To Oslo",
        "b.ANN": "T1\tLOC 6 10\tOslo\n",  # in UTF-16 units
        "later.txt": "Not yet annotated in Lima",
        ".ipynb_checkpoints/a.txt": "To Oslo",
        ".ipynb_checkpoints/a.ann": "",
    }
    for name, text in files.items():
        (path := tmp_path / ".data" / name).parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")
    second = "😀 To Oslo", [(5, 9, "LOC")]
    with pytest.warns(UserWarning, match=r"1 text\(s\) with no .ann file.*later.txt"):
        assert list(io.read_spans(tmp_path / ".data")) == [*OSLO, second]
    assert list(io.read_spans(tmp_path / ".data/b.ANN")) == [second]
