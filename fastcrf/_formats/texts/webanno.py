"""WebAnno TSV 3, as WebAnno and INCEpTION export it: ``1-2→4-8→York→LOC[1]``."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

from fastcrf._formats.lines import Document, Input
from fastcrf._formats.records import KEY_FLAG
from fastcrf._formats.texts.offsets import converter

_ROW = re.compile(r"[0-9]+-[0-9]+(\.[0-9]+)?\t([0-9]{1,12})-([0-9]{1,12})\t(.*)")
_ANNOTATION = re.compile(r"((?:\\.|[^\\|\[])++)(\[[0-9]+\])?")  # a label, and the span's number
_NO_ENTITIES = re.compile(  # the built-in layers of words, and features that hold free text
    r"^(POS|Lemma|Stem|MorphologicalFeatures|SurfaceForm|Token|Sentence|SofaChangeAnnotation)\b"
    r"|(?i::(comments?|notes?|remarks?|identifier)$)"
)
_WIDEST_GAP = 100  # spaces between two tokens


def is_webanno(file: Input) -> bool:
    return "".join(file.head[:2]).startswith("#FORMAT=WebAnno TSV")


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda x: {"t": "\t", "n": "\n", "r": "\r"}.get(x[1], x[1]), text)


def _label_column(file: Input) -> tuple[int, str]:
    """Find the column of the labels, counted from the token's, and the name of their layer."""
    layers = [x.strip().split("|") for x in file.head if x.startswith(("#T_SP", "#T_CH", "#T_RL"))]
    columns = [(own[0], feature) for own in layers for feature in own[1:] or [""]]
    key, names, wanted = file.options.key, {}, []
    for i, (kind, feature) in enumerate(columns, 1):
        if kind.startswith("#T_SP"):
            layer = re.split("[.=]", kind)[-1]
            names[i] = f"{layer}:{feature}".rstrip(":")
            if key in (layer, feature, names[i]) if key else not _NO_ENTITIES.search(names[i]):
                wanted.append(i)
    usual = [i for i in wanted if names[i] == "NamedEntity:value"]
    if len({columns[i - 1][0] for i in wanted}) == 1:
        usual = [i for i in wanted if names[i].endswith((":value", "Value", ":label"))]
    if len(wanted := usual or wanted) == 1:
        return wanted[0], names[wanted[0]].partition(":")[0]
    if not (columns or key) or not file.options.labelled:
        return 1, "span"
    if not names:
        raise ValueError(f"{file.name} has no span layer; chains and relations are not read")
    choices = ", ".join(names.values())
    raise ValueError(f"the labels of {file.name} may be {choices:.200}; name one with {KEY_FLAG}")


def read(file: Input) -> Iterator[Document]:
    """Yield each sentence as a text, with its tokens as far apart as their offsets say."""
    column, layer = _label_column(file)
    lines = ((number, line) for number, line in file.lines() if not line.startswith("#"))
    for is_sentence, rows in itertools.groupby(lines, lambda own: bool(own[1].strip())):
        text, token, first, at, end = "", "", 0, 0, None
        spans: dict[Any, tuple[int, int, str]] = {}
        for number, line in rows if is_sentence else ():
            row = _ROW.fullmatch(line)
            if row is None or len(cells := row[4].split("\t")) <= column * file.options.labelled:
                raise file.error(number, f"{line!r:.60} is no row of WebAnno TSV 3 with a label")
            if row[1] is None:  # a whole token, and not a part of the one before
                gap = 0 if end is None else min(int(row[2]) - end, _WIDEST_GAP)
                token, at, end = _unescaped(cells[0]), int(row[2]), int(row[3])
                text, first = text + " " * gap + token, first or number
            convert, base = converter(token, "utf-16"), len(text) - len(token)
            start, stop = (base + convert(int(offset) - at) for offset in row.group(2, 3))
            if not base <= start < stop <= len(text):
                raise file.error(number, f"its offsets do not fit the token {token!r:.40}")
            for label, key in _ANNOTATION.findall(cells[column]) if file.options.labelled else ():
                if label != "_":
                    name, key = layer if label == "*" else _unescaped(label), key or len(spans)
                    spans[key] = spans.get(key, (start,))[0], stop, name
        if is_sentence:
            yield Document(text, list(spans.values()), file.place(first))
