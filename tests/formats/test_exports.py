"""What annotation tools and data sets export: JSON, Parquet, DocBin, WebAnno and TEI."""

import json
import sys
import zlib
from io import BytesIO, StringIO

import pytest

from fastcrf import io
from fastcrf._formats import lines, records

OSLO = [("To Oslo", [(3, 7, "LOC")])]
RECORD = {"text": "To Oslo", "label": [[3, 7, "LOC"]]}


def read(value, indent=None, **options):
    return list(io.read_spans(StringIO(json.dumps(value, indent=indent)), **options))


def read_markup(markup, encoding="utf-8", /, **options):
    return list(io.read_spans(BytesIO(markup.encode(encoding)), **options))


def covered(documents):
    return [[(text[a:b], label) for a, b, label in spans] for text, spans in documents]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("record", [RECORD, ["To Oslo", {"entities": [[3, 7, "LOC"]]}]])
@pytest.mark.parametrize("key", [None, "data", "annotations", "anything"])
def test_one_array_or_an_object_around_it(key, record, indent):
    array = [record, None, record]
    assert read(array if key is None else {"classes": ["LOC"], key: array}, indent) == OSLO * 2


def test_an_array_of_tokens_with_tags():
    for value in [{"tokens": ["a"], "ner_tags": [1]}], {"rows": [{"words": ["a"], "tags": [1]}]}:
        assert list(io.read_jsonl(StringIO(json.dumps(value, indent=1)))) == [[("a", 1)]]
    file = StringIO('{"w": ["a"], "t": ["X"]}')
    assert list(io.read_jsonl(file, text_key="w", key="t")) == [[("a", "X")]]


def test_a_mistake_in_an_array_names_its_record_or_its_line():
    with pytest.raises(ValueError, match=r"record 2: .*out of range"):
        read([RECORD, {**RECORD, "text": "To"}], 2)
    with pytest.raises(ValueError, match="line 3: it is not JSON"):
        list(io.read_spans(StringIO('[\n{"text": "a"},\n]')))


@pytest.mark.parametrize(
    "fields",
    [
        {"sentence": "To Oslo", "annotations": [{"span": [3, 7], "entity": "LOC"}]},
        {"content": "To Oslo", "entities": [{"start": 3.0, "end": 7.0, "entity_group": "LOC"}]},
        {"text": "To Oslo", "annotations": [{"start": 3, "end": 7, "tag_name": "LOC"}]},
        {"text": "To Oslo", "spans": [{"start": 3, "end": 7, "label": None, "type": "LOC"}]},
        {"text": "To Oslo", "entities": [[3, 7, "LOC", "Q585"]]},
        {"text": "To Oslo", "ents": [[3, 7, "LOC"]], "spans": {"sc": [[0, 2, "X"]]}},
        {"text": "To Oslo", "spans": {"sc": [{"start": 3, "end": 7, "label": "LOC"}]}},
    ],
)
def test_the_usual_keys(fields):
    assert read(fields) == OSLO


def test_other_keys_are_asked_for_and_then_read():
    fields, options = {"body": "To Oslo", "marks": [{"start": 3, "end": 7, "kind": "LOC"}]}, {}
    for option, key in ("text_key", "body"), ("key", "marks"), ("label_attribute", "kind"):
        with pytest.raises(ValueError, match=f" {option}="):
            read(fields, **options)
        options[option] = key
    assert read(fields, **options) == OSLO
    groups = {"text": "To Oslo", "ents": [], "spans": {"a": [[3, 7, "LOC"]], "b": []}}
    with pytest.raises(ValueError, match="key="):
        read(groups)
    assert read(groups, key="a") == OSLO


def test_overlapping_spans_are_passed_on():
    expected = [("Bank of Oslo", [(0, 12, "ORG"), (8, 12, "LOC")])]
    assert read({"text": "Bank of Oslo", "spans": expected[0][1]}) == expected
    assert read_markup("<s><ORG>Bank of <LOC>Oslo</LOC></ORG>.</s>")[0][1] == expected[0][1]


def annotation(start, stop, quoted, **more):
    value = {"start": start, "end": stop, "text": quoted, "labels": ["LOC"]}
    others = [{"type": "choices", "value": {"choices": ["travel"]}}, {"type": "relation"}]
    return {"result": [{"type": "labels", "from_name": "ner", "value": value}, *others], **more}


def task(*annotations, text="To Oslo"):
    return {"id": 1, "data": {"text": text}, "annotations": list(annotations)}


def test_label_studio():
    oslo, other = annotation(3, 7, "Oslo"), annotation(0, 2, "To")
    tasks = [
        task(oslo, oslo),
        task(oslo, {**other, "was_cancelled": True}),
        task(other, {**oslo, "ground_truth": True}),
        {**task(oslo), "data": {"review": "To Oslo"}, "predictions": [other]},
    ]
    assert read(tasks, 2) == read(tasks, key="ner") == OSLO * 4
    broken = task(annotation(0, 8, "New\\nYork"), text="New\nYork")
    assert read([broken, task({"result": []})]) == [("New\nYork", [(0, 8, "LOC")]), ("To Oslo", [])]
    with pytest.warns(UserWarning, match=r"1 task\(s\).*no annotation"):
        assert read([task(), task(oslo)]) == OSLO
    with pytest.raises(ValueError, match="record 1: its annotations differ"):
        read([task(oslo, other)])


def parquet(rows, **options):
    arrow, out = pytest.importorskip("pyarrow"), BytesIO()
    pytest.importorskip("pyarrow.parquet").write_table(
        arrow.Table.from_pylist(rows), out, **options
    )
    return BytesIO(out.getvalue())


def test_parquet():
    spans = [{"start": 3, "end": 7, "label": "LOC"}], [{"start": 3, "end": 7, "type": "LOC"}], None
    file = parquet([{"text": "To Oslo", "spans": own} for own in spans])
    assert list(io.read_spans(file)) == [*OSLO, *OSLO, ("To Oslo", [])]
    assert list(io.read_jsonl(parquet([{"tokens": ["a"], "ner_tags": [1]}]))) == [[("a", 1)]]
    with pytest.raises(ValueError, match="cannot be read as Parquet"):
        list(io.read_spans(BytesIO(file.getvalue()[:-9])))


@pytest.mark.slow
def test_a_small_parquet_file_cannot_expand_to_gigabytes():
    for rows in [{"text": "a" * (80 << 20)}], [{"text": "a" * (1 << 20)}] * 100:
        with pytest.raises(ValueError, match="expands past the limit"):
            list(io.read_spans(parquet(rows, compression="zstd")))


@pytest.mark.slow
def test_nor_can_a_docbin():
    pytest.importorskip("spacy")
    with pytest.raises(ValueError, match="expands past the limit"):
        list(io.read_spans(BytesIO(zlib.compress(bytes(100 << 20)))))


def test_a_docbin():
    spacy = pytest.importorskip("spacy")
    document = spacy.blank("en")("😀 To Oslo")
    document.ents = [document.char_span(5, 9, "LOC")]
    document.spans["sc"] = [document.char_span(2, 9, "WAY")]
    data = spacy.tokens.DocBin(docs=[document]).to_bytes()
    assert covered(io.read_spans(BytesIO(data))) == [[("Oslo", "LOC")]]
    assert covered(io.read_spans(BytesIO(data), key="sc")) == [[("To Oslo", "WAY")]]


@pytest.mark.parametrize(
    ("data", "module"), [(b"PAR1\0", "pyarrow.parquet"), (zlib.compress(b"a"), "spacy")]
)
def test_a_missing_library_is_named(data, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValueError, match=f"pip install {module.partition('.')[0]}"):
        list(io.read_spans(BytesIO(data)))


WEBANNO = """#FORMAT=WebAnno TSV 3.3
#T_SP=de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity|identifier|value
#T_SP=webanno.custom.Mood|


#Text=😀 New York Times, a_b
1-1|0-2|😀|_|_|*|
1-2|3-6|New|*[1]!*[2]|ORG[1]!LOC[2]|_|
1-3|7-11|York|*[1]!*[2]|ORG[1]!LOC[2]|_|
1-4|12-17|Times|*[1]|ORG[1]|_|
1-5|17-18|,|_|_|_|
1-6|19-22|a\\_b|_|_|_|
1-6.1|21-22|b|*|MY\\_KIND|_|

#Text=Hi
2-1|23-25|Hi|_|_|_|
"""


def test_webanno():
    header, _, rows = WEBANNO.partition("#Text")
    text = header + "#Text" + rows.translate(str.maketrans("|!", "\t|"))
    first, second = read_markup(text)
    assert (first[0], second) == ("😀 New York Times, a_b", ("Hi", []))
    assert covered([first]) == [[("New York Times", "ORG"), ("New York", "LOC"), ("b", "MY_KIND")]]
    assert covered(read_markup(text, key="Mood")) == [[("😀", "Mood")], []]
    bare = "#FORMAT=WebAnno TSV 3.3\n1-1\t0-3\tNew\tLOC[1]\t\n1-2\t4-8\tYork\tLOC[1]\t\n"
    assert read_markup(bare) == [("New York", [(0, 8, "LOC")])]
    with pytest.raises(ValueError, match=r"line 3: .*no row of WebAnno"):
        read_markup(bare.replace("4-8", "4"))


BIBL = (
    '<bibl><author>Ek</author>, <title level="a">On <hi>E. coli</hi></title>,<lb/>'
    '<title level="j">Cell</title> <biblScope unit="page">7</biblScope></bibl>'
)
AFFILIATION = (
    "<affiliation><orgName>KTH</orgName>, <address><settlement>Kista</settlement>, "
    "<country>Sweden</country></address></affiliation>"
)


@pytest.mark.parametrize("n", [1, 3])
def test_tei(n):
    header = "<teiHeader><title>Cited</title><bibl>A <date>2001</date></bibl></teiHeader>"
    markup = f"<TEI>{header}<text><back><listBibl>{BIBL * n}</listBibl></back></text></TEI>"
    spans = [("Ek", "author"), ("On E. coli", "title:a"), ("Cell", "title:j")]
    assert covered(read_markup(markup)) == [[*spans, ("7", "biblScope:page")]] * n
    assert read_markup(markup)[0][0] == "Ek, On E. coli,\nCell 7"
    assert covered(read_markup(markup, label_attribute="level"))[0] == [*spans, ("7", "biblScope")]
    markup = f"<tei><teiHeader><author>{AFFILIATION * n}</author></teiHeader></tei>"
    expected = [("KTH", "orgName"), ("Kista", "settlement"), ("Sweden", "country")]
    assert covered(read_markup(markup)) == covered(read_markup(AFFILIATION * n)) == [expected] * n


@pytest.mark.parametrize("encoding", ["utf-8", "iso-8859-1", "utf-16"])
def test_xml_in_the_encoding_that_it_declares(encoding):
    markup = (
        f'<?xml version="1.0" encoding="{encoding}"?>\n<!-- a note -->\n<!DOCTYPE all>\n'
        "<all><title>Places</title><s>To <LOC>Växjö</LOC></s></all>"
    )
    for saved in encoding, "utf-8":
        assert covered(read_markup(markup, saved)) == [[("Växjö", "LOC")]]


def test_records_that_are_not_clear_must_be_named():
    document = "<doc><id>7</id><p>To <LOC>Oslo</LOC></p><p>To <LOC>Oslo</LOC></p></doc>"
    with pytest.raises(ValueError, match=r"each <doc> may be a text, or each <p>.*record="):
        read_markup(f"<all>{document * 2}</all>")
    assert read_markup(f"<all>{document * 2}</all>", record="p") == OSLO * 4
    with pytest.raises(ValueError, match="has no element <s>"):
        read_markup(document, record="s")


@pytest.mark.parametrize(
    "markup", [f"<all>{'<s>To <LOC>Oslo</LOC></s>' * 9}</all>", json.dumps([RECORD] * 9)]
)
def test_a_document_on_one_line_has_a_limit_of_its_own(markup, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_CHARACTERS", 50)
    assert read_markup(markup) == OSLO * 9
    for module in lines, records:
        monkeypatch.setattr(module, "MAX_DOCUMENT", 200)
    for text in markup, markup.replace("</s>", "</s>\n").replace("},", "},\n"):
        with pytest.raises(ValueError, match="is over 200"):
            read_markup(text)


def test_brat_with_tabs_between_all_fields(tmp_path):
    (tmp_path / "a.txt").write_text("To Oslo")
    (tmp_path / "a.ann").write_text("T1\tLOC\t3\t7\tOslo\n")
    assert list(io.read_spans(tmp_path)) == OSLO


def test_a_citation_does_not_hide_the_body_of_a_tei_file():
    body = (
        "<div><head>Trips</head><p>To <placeName>Oslo</placeName>, says <bibl>Ek</bibl>.</p>"
        '<p>No more</p><p><s><w>To</w> <name type="place"><w>Lima</w></name></s></p></div>'
    )
    back = f"<back><listBibl><head>References</head>{BIBL}</listBibl></back>"
    header = "<teiHeader><title>Cited</title></teiHeader>"
    found = read_markup(f"<TEI>{header}<text><body>{body}</body>{back}</text></TEI>")
    assert [text for text, _ in found[:4]] == ["Trips", "To Oslo, says Ek.", "No more", "To Lima"]
    *spans, cited = covered(found)
    assert spans == [[], [("Oslo", "placeName"), ("Ek", "bibl")], [], [("Lima", "name:place")]]
    assert cited[0] == ("Ek", "author")


def test_each_author_is_a_text_and_a_type_refines_a_name():
    name = '<persName><forename type="first">Ann</forename> <surname>Ek</surname></persName>'
    authors = f"<analytic>{f'<author>{name}</author>' * 2}</analytic>"
    found = read_markup(f"<TEI><teiHeader><biblStruct>{authors}</biblStruct></teiHeader></TEI>")
    assert covered(found) == [[("Ann", "forename:first"), ("Ek", "surname")]] * 2


def webanno(layers, *cells):
    row = "\t".join(["1-1", "0-4", "Oslo", *cells])
    return "\n".join(["#FORMAT=WebAnno TSV 3.3", *layers, "", "", "#Text=Oslo", f"{row}\t"])


POS = "#T_SP=de.tudarmstadt.ukp.dkpro.core.api.lexmorph.type.pos.POS|PosValue|coarseValue"
NAMES = "#T_SP=de.tudarmstadt.ukp.dkpro.core.api.ner.type.NamedEntity|identifier|value"
CHAIN = "#T_CH=webanno.custom.CorefLink|referenceType|referenceRelation"


@pytest.mark.parametrize(
    ("layers", "cells", "key"),
    [
        (["#T_SP=webanno.custom.Entity|comment|kind"], ["check", "LOC"], None),
        ([POS, NAMES], ["NNP", "PROPN", "Q585", "LOC"], None),
        ([POS, "#T_SP=webanno.custom.Span|label"], ["NNP", "*", "LOC"], None),
        ([CHAIN, NAMES], ["nam[1]", "*->1-1", "*", "LOC"], None),
        (["#T_SP=webanno.custom.Entity|case|kind"], ["nom", "LOC"], "kind"),
        (["#T_SP=custom.A|label", "#T_SP=custom.B|label"], ["x", "LOC"], "B:label"),
        ([POS], ["LOC", "PROPN"], "PosValue"),
    ],
)
def test_webanno_gives_the_one_column_of_entities_or_asks(layers, cells, key):
    assert read_markup(webanno(layers, *cells), key=key) == [("Oslo", [(0, 4, "LOC")])]
    if key:
        with pytest.raises(ValueError, match=f"{key}.*key="):
            read_markup(webanno(layers, *cells))


def test_a_chain_is_no_span_layer():
    with pytest.raises(ValueError, match="chains and relations are not read"):
        read_markup(webanno([CHAIN], "nam[1]", "*->1-1"))


@pytest.mark.parametrize(
    ("span", "options"),
    [
        ({"start": 3, "end": 7, "entity": "Oslo", "entity_type": "LOC"}, {}),
        ({"start": 3, "end": 7, "entity": "Oslo", "tag": "LOC"}, {}),
        ({"start": 3, "end": 7, "entity": "Oslo", "class": "LOC"}, {"label_attribute": "class"}),
        ([3, 7, "Oslo", "LOC"], {"label_attribute": "3"}),
        ({"from": 3, "to": 7, "label": "LOC"}, {"offset_keys": ("from", "to")}),
        (["LOC", 3, 7], {"offset_keys": ("1", "2"), "label_attribute": "0"}),
    ],
)
def test_the_parts_of_a_span_are_found_or_asked_for(span, options):
    record = {"text": "To Oslo", "entities": [span]}
    assert read(record, **options) == OSLO
    if options:
        with pytest.raises(ValueError, match=f"{next(iter(options))}="):
            read(record)


def test_a_label_may_now_and_then_be_its_own_text():
    record = {"text": "DNA in Oslo", "spans": [[0, 3, "DNA", "Q7430"], [7, 11, "LOC", "Q585"]]}
    assert covered(read(record)) == [[("DNA", "DNA"), ("Oslo", "LOC")]]


def test_a_span_that_prodigy_rejected_is_not_learned():
    spans = [(0, 2, "reject"), (3, 7, "accept")]
    spans = [{"start": a, "end": b, "label": "LOC", "answer": answer} for a, b, answer in spans]
    assert read({"text": "To Oslo", "spans": spans, "answer": "accept"}) == OSLO


def region(to_name="text", from_name="ner", number=None, **value):
    value = {"start": 3, "end": 7, **(value or {"labels": ["LOC"]})}
    return {"id": number, "from_name": from_name, "to_name": to_name, "value": value}


def test_the_spans_of_a_task_stay_with_their_own_text():
    data = {"text": "To Oslo", "title": "By Anna"}
    title = region("title", "who", labels=["PER"])
    for results in [region(), title], [title]:
        tasks = [{"data": data, "annotations": [{"result": results}]}]
        with pytest.raises(ValueError, match=r"several texts.*text_key="):
            read(tasks)
        assert read(tasks, text_key="title") == [("By Anna", [(3, 7, "PER")])]
    tasks = [{"data": data, "annotations": [{"result": [region("a"), {**title, "to_name": "b"}]}]}]
    with pytest.raises(ValueError, match="from_name"):
        read(tasks, text_key="text")
    assert read(tasks, text_key="text", key="ner") == OSLO


def test_the_spans_of_a_taxonomy():
    city = region(from_name="kind", number="r", taxonomy=[["Place", "City"]])
    expected = [("To Oslo", [(3, 7, "Place/City")])]
    assert read([task({"result": [city]})]) == expected
    assert read([{"text": "To Oslo", "kind": [city["value"]]}], key="kind") == expected
    both = [task({"result": [region(number="r"), city]})]
    assert (read(both), read(both, key="kind")) == (OSLO, expected)


@pytest.mark.parametrize(
    "undone",
    [
        {"data": {"text": "To Lima"}},
        {"data": {"text": "To Lima"}, "predictions": [{"result": [region()]}]},
        {"data": {"text": "To Lima"}, "completions": [{"result": [], "skipped": True}]},
        {"text": "To Lima", "id": 2, "annotator": None, "annotation_id": None},
    ],
)
def test_a_task_that_nobody_annotated_is_counted_and_left_out(undone):
    with pytest.warns(UserWarning, match=r"1 task\(s\)"):
        assert read([undone, {**RECORD, "annotation_id": 1}]) == OSLO
    with pytest.raises(ValueError, match=r"no task .* has an annotation"):
        read([undone])


def test_completions_and_on_request_predictions():
    data, done = {"text": "To Oslo"}, [{"result": [region()]}]
    assert read([{"data": data, "completions": done}]) == OSLO
    tasks = [{"data": data, "annotations": [], "predictions": done}]
    with pytest.raises(ValueError, match=r"'predictions'.*key="):
        read(tasks)
    assert read(tasks, key="predictions") == OSLO


@pytest.mark.parametrize(
    "feature",
    [
        lambda names: {"feature": names, "_type": "Sequence"},
        lambda names: {"feature": names, "length": -1, "_type": "List"},
        lambda names: [names],
    ],
)
def test_hugging_face_names_its_classes(feature):
    arrow, out = pytest.importorskip("pyarrow"), BytesIO()
    names = {"names": ["O", "LOC"], "_type": "ClassLabel"}
    number = {"dtype": "int64", "_type": "Value"}
    spans = feature({"start": number, "end": number, "label": names})
    notes = {"info": {"features": {"id": number, "ner_tags": feature(names), "spans": spans}}}
    row = {"id": 1, "tokens": ["To", "Oslo"], "ner_tags": [0, 1], "text": "To Oslo"}
    row["spans"] = [{"start": 3, "end": 7, "label": 1}]
    table = arrow.Table.from_pylist([row], metadata={"huggingface": json.dumps(notes)})
    pytest.importorskip("pyarrow.parquet").write_table(table, out)
    assert list(io.read_jsonl(BytesIO(out.getvalue()))) == [[("To", "O"), ("Oslo", "LOC")]]
    assert list(io.read_spans(BytesIO(out.getvalue()))) == OSLO


def test_a_docbin_with_only_a_span_group():
    spacy = pytest.importorskip("spacy")
    document = spacy.blank("en")("To Oslo")
    document.ents, document.spans["sc"] = [], [document.char_span(3, 7, "LOC")]
    assert list(io.read_spans(BytesIO(spacy.tokens.DocBin(docs=[document]).to_bytes()))) == OSLO


def test_a_wrapper_may_be_called_tokens():
    file = StringIO(json.dumps({"tokens": [{"tokens": ["a"], "tags": ["O"]}] * 2}))
    assert list(io.read_jsonl(file)) == [[("a", "O")]] * 2
