"""`fastcrf tag`."""

import argparse
import codecs
import contextlib
import functools
import html
import json
import math
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from fastcrf._chain.potentials import Decoding
from fastcrf._cli.corpus import CorpusFile
from fastcrf._cli.output import joined, printable, require_other_file
from fastcrf._cli.predictors import Predictor
from fastcrf._core.files import replacing
from fastcrf._formats.cells import as_text
from fastcrf._formats.columns import DOCSTART
from fastcrf._formats.lines import Document, Sentence
from fastcrf._labels.schemes import spelling_of
from fastcrf._labels.spans import Span
from fastcrf._loading import is_model

_ADDED_NAMES = ("prediction", "probability")  # of the columns that a header gains


class _Tagged(NamedTuple):
    sentence: Sentence
    best: list[Decoding]  # without --nbest, one with no score
    marginals: Any  # with --marginals, a row for each token


def _aside(file: CorpusFile, line: str, added: list[str], replace: bool, separator: str) -> str:
    """Copy a line that is no token. `added` is what a token outside any span would gain."""
    if line.lstrip(" \t\"'").startswith(DOCSTART) and not replace:
        # conlleval insists that this line have as many columns as the tokens.
        given = line.replace(",", " ").replace(";", " ").replace('"', " ").split()[1:]
        padded = [*[added[0]] * file.reading.width, *given][-file.reading.width :]
        return joined((DOCSTART, *padded[1:], *added), separator)
    cells = file.table.splitter.cells_of(line) if file.table else ()
    if file.table and file.table.is_header(cells):
        return joined((*cells, *_ADDED_NAMES[replace : len(added)]), separator)
    has_formula = separator != "\t" and any(as_text(cell) != cell for cell in cells)
    return joined(cells, separator) if has_formula else line


def _as_columns(
    file: CorpusFile, tagged: _Tagged, index: dict[str, int], outside: str, replace: bool
) -> Iterator[str]:
    (sentence, best, marginals), reading = tagged, file.reading
    if replace and reading.label is None and sentence.rows:
        raise ValueError("--replace needs a label column; name it with --label-column")
    added = [outside] if marginals is None else [outside, f"{1:.6f}"]
    separator = file.table.separator if file.table and file.table.splitter.is_spreadsheet else "\t"
    join = functools.partial(joined, separator=separator)
    for rank, (path, score) in enumerate(best):
        if score is not None and sentence.rows:
            yield f"# {rank} {math.exp(score):.6f}"
        rows = []
        for j, (row, label) in enumerate(zip(sentence.rows, map(str, path), strict=True)):
            row = reading.relabelled(row, label) if replace else (*row, label)
            if marginals is not None:  # a threshold may spell a span with a tag that is new
                row = (*row, f"{marginals[j, index[label]] if label in index else 0:.6f}")
            if file.table and file.table.is_vertical:
                row = tuple(html.escape(cell, quote=False) for cell in row)
            rows.append(row)
        if replace and reading.format == "tagged" and marginals is None:
            yield from (aside for _, aside in sentence.asides)
            yield " ".join(map("/".join, rows))
            continue
        done = 0
        for before, aside in sentence.asides:
            yield from map(join, rows[done:before])
            yield _aside(file, aside, added, replace, separator)
            done = before
        yield from [*map(join, rows[done:]), ""]


def _sentence_as_json(file: CorpusFile, tagged: _Tagged, names: list[str]) -> str:
    sentence, best, marginals = tagged
    entry: dict[str, Any] = {"tokens": sentence.rows, "labels": list(best[0].path)}
    if not sentence.items:  # the rows may begin with ids, so `train` could not tell the words
        entry["words"] = file.inputs(sentence, 1)
    if marginals is not None:
        entry["marginals"] = [dict(zip(names, row, strict=True)) for row in marginals.tolist()]
    if best[0].score is not None:
        entry["nbest"] = [{"labels": list(p), "probability": math.exp(s)} for p, s in best]
    return json.dumps(entry, ensure_ascii=False, default=str)


def _text_as_json(document: Document, spans: list[Span]) -> str:
    text = document.text
    entry = {} if document.identifier is None else {"id": document.identifier}
    entry["text"] = text
    entry["spans"] = [
        {"start": start, "end": stop, "label": label, "probability": p, "text": text[start:stop]}
        for start, stop, label, p in spans
    ]
    return json.dumps(entry, ensure_ascii=False, default=str)


def _lines(
    predictor: Predictor, flags: argparse.Namespace, file: CorpusFile, batch: list[Any], found: Any
) -> Iterator[str]:
    if predictor.holds == "texts":
        yield from map(_text_as_json, batch, found)
        return
    names = list(map(str, predictor.model.classes_))
    index, outside = {name: i for i, name in enumerate(names)}, spelling_of(names)["outside"]
    X = predictor.inputs
    marginals = predictor.model.predict_proba(X) if flags.marginals else [None] * len(batch)
    for tagged in map(_Tagged, batch, found, marginals):
        if not flags.jsonl:
            yield from _as_columns(file, tagged, index, outside, flags.replace)
        elif tagged.sentence.rows or not tagged.sentence.asides:
            yield _sentence_as_json(file, tagged, names)


def run(flags: argparse.Namespace) -> None:
    if flags.jsonl and flags.replace:
        raise ValueError("--replace is for columns, not for --jsonl")
    predictor, paths = Predictor(flags), flags.files or ["-"]
    require_other_file(flags.output or None, [flags.model, *paths])
    if flags.output and is_model(flags.output):
        raise ValueError(f"the output {flags.output} is a model; name another file")
    shown = printable if not flags.output and sys.stdout.isatty() else str

    def write(*batch: Any) -> None:
        out.write("".join(f"{shown(line)}\n" for line in _lines(predictor, flags, *batch)))
        out.flush()

    with contextlib.ExitStack() as stack:
        out: Any = sys.stdout
        if flags.output:  # half an emoji has no UTF-8, and becomes the escape that JSON has for it
            writer = codecs.getwriter("utf-8")
            out = writer(stack.enter_context(replacing(flags.output)), "backslashreplace")
        for path in paths:
            predictor.run(path, write, labelled=False)
