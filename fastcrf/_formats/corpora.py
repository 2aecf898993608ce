"""The table of corpus formats, and how a file's format is told."""

import itertools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from fastcrf._formats import conllu, crfsuite_data, records, tagged
from fastcrf._formats.columns import Table
from fastcrf._formats.lines import Input
from fastcrf._formats.texts import brat, inline_xml, json_spans, webanno


class Format(NamedTuple):
    """How the files of a format are recognised, and read."""

    fits: Callable[[Input], bool]
    read: Callable[[Input], Any]
    holds: str  # "tokens" as a `Table` or `Sentence`s, "texts" as `Document`s, or "records"
    options: tuple[str, ...] = ()  # those that it takes, of the ones that choose what is read


def _is_docbin(file: Input) -> bool:
    return file.suffix == ".spacy" or file.start.startswith(b"x\x9c")  # as zlib's data begins


_KEYS = ("key", "text_key", "label_attribute", "offset_keys")
_COLUMNS = ("key", "text_key", "separator", "sentence_column")

# A file has the first format that fits it.
FORMATS = {
    "brat": Format(lambda file: file.is_path and brat.is_brat(file.name), brat.read, "texts"),
    "parquet": Format(
        lambda file: file.start[:4] == b"PAR1", records.read_parquet, "records", _KEYS
    ),
    "spacy": Format(_is_docbin, records.read_docbin, "records", _KEYS),
    "xml": Format(inline_xml.is_xml, inline_xml.read, "texts", ("record", "label_attribute")),
    "jsonl": Format(records.is_json, records.read_json, "records", _KEYS),
    "webanno": Format(webanno.is_webanno, webanno.read, "texts", ("key",)),
    "conllu": Format(conllu.is_conllu, conllu.ConlluTable, "tokens", _COLUMNS),
    "tagged": Format(tagged.is_tagged, tagged.read_sentences, "tokens"),
    "columns": Format(lambda file: True, Table, "tokens", _COLUMNS),
    "crfsuite": Format(lambda file: False, crfsuite_data.read_sentences, "tokens"),
}

# Files that are no corpus as they stand, by their first bytes.
_UNREAD = {
    rb"PK\x03\x04": "a ZIP archive or a workbook; unpack it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel or Word file; save it as CSV or text",
    rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "compressed, but not by gzip; unpack it",
    rb"ARROW1\0|\xff{4}": "an Arrow table; save it as Parquet",
    rb"\x80[\x02-\x05]": "a pickle; save it as JSON Lines",
    rb"(\w+ = )?\[\([\"']": "Python's notation; save it with json.dump",
    rb"T1\t\S+ [0-9]+ [0-9]+": "one of BRAT's annotations; name it NAME.ann, beside NAME.txt",
    rb"__label__": "in fastText's format, which labels whole texts and not their tokens",
    rb"[0-9]+\|t\|": "in PubTator's format; convert it to BRAT or JSON Lines",
}
# And those that would pass for columns, by their first lines.
_NO_COLUMNS = {
    r"<START(:[\w-]+)?> \S": "in OpenNLP's format; write each span as in <person>Ann</person>",
    r"\A(\s*+\S+_[^\s_]++(?!\S)){2,}+\s*\Z": "written as word_TAG; write it as word/TAG",
    r"\A.*(annotation_id\W+annotator|annotator\W+annotation_id)\b": (
        "Label Studio's CSV; export the project as JSON"
    ),
}


def format_of(file: Input) -> str:
    for pattern, what in () if FORMATS["brat"].fits(file) else _UNREAD.items():
        if re.match(pattern, file.start):
            raise ValueError(f"{file.name} is {what}")
    found = next(name for name, own in FORMATS.items() if own.fits(file))
    if found == "columns" and file.options.labelled and file.options.separator is None:
        for words, what in _NO_COLUMNS.items():
            if re.search(words, "\n".join(file.head)):
                raise ValueError(f"{file.name} is {what}; or if it has columns, name the separator")
    return found


def read(file: Input, name: str, wanted: str | None = None) -> tuple[str, Any]:
    """Return what a file holds, "tokens" or "texts", and its sentences or documents.

    Records are read as `wanted`, or else as the first of them shows.
    """
    own = FORMATS[name]
    for option in "record", *_KEYS, *_COLUMNS:
        if getattr(file.options, option) is not None and option not in own.options:
            raise ValueError(f"{file.name} has the format {name}, which takes no {option}")
    found = own.read(file)
    if own.holds != "records":
        return own.holds, found
    first = list(itertools.islice(rest := iter(found), 1))
    has_text = any(json_spans.has_text(fields, file.options) for _, fields in first)
    holds = wanted or ("texts" if has_text else "tokens")
    reader = json_spans.read if holds == "texts" else records.read_sentences
    return holds, reader(file, itertools.chain(first, rest))
