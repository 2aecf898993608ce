"""`fastcrf tag`."""

import argparse
import codecs
import contextlib
import functools
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from fastcrf._base.estimator import fit_of, reading_of
from fastcrf._chain.potentials import Decoding
from fastcrf._cli import texts
from fastcrf._cli.checks import require_a_token_on_each_line
from fastcrf._cli.columns import Reading
from fastcrf._cli.corpus import CorpusFile
from fastcrf._cli.output import joined, printable, require_other_file
from fastcrf._core.errors import BadPlace
from fastcrf._core.files import replacing
from fastcrf._core.limits import whole_number
from fastcrf._formats.cells import Row, as_text
from fastcrf._formats.columns import DOCSTART
from fastcrf._formats.lines import Sentence
from fastcrf._hmm.presets import CategoricalHMM
from fastcrf._labels.schemes import spelling_of
from fastcrf._linear.span_tagger import SpanTagger
from fastcrf._linear.tagger import SequenceTagger
from fastcrf._loading import is_model, load

_BATCH_NUMBERS = 1 << 19  # tokens times labels, or times paths
_ADDED_NAMES = ("prediction", "probability")  # of the columns that a header gains


class Tagged(NamedTuple):
    file: CorpusFile
    sentence: Sentence
    best: list[Decoding]  # without --nbest, one with no score
    marginals: Any


class Tagger:
    def __init__(self, model: Any, options: argparse.Namespace) -> None:
        if options.threshold is not None:
            raise ValueError("--threshold is for a model that was trained on texts with spans")
        self.model = model
        model.set_params(n_jobs=options.jobs)
        self._options, self.n_columns, self._characters = options, 1, False
        self._reads_words = True  # in column 0, which a template for files with ids leaves unread
        if isinstance(model, SequenceTagger) and fit_of(model).model.schema.vocabulary is not None:
            if template := fit_of(model).model.schema.template:
                self.n_columns, self._characters = template.width, template.splits_strings
                self._reads_words = 0 in template.columns
            elif options.format is None:
                options.format = "crfsuite"
            if (template is None) != (options.format == "crfsuite"):
                raise ValueError(
                    "--format crfsuite is for models without a template, and only for them"
                )
        elif not isinstance(model, CategoricalHMM):
            raise ValueError(f"{options.model} does not label tokens; use it from Python")
        if options.constraints is not None:
            if not isinstance(model, SequenceTagger):
                raise ValueError("--constraints is for a crf or an memm")
            self.model = model.with_constraints(options.constraints)

    def tag(
        self,
        take: Callable[[list[Tagged]], None],
        *,
        labelled: bool,
        nbest: int | None = None,
        marginals: bool = False,
    ) -> None:
        """Hand `take` each batch: when it is full, and before waiting for more of a pipe."""
        room = _BATCH_NUMBERS // max(len(self.model.classes_), nbest or 1, 20)
        trained = Reading.saved(reading_of(self.model))
        batch: list[Sentence] = []
        size = 0

        def flush() -> None:
            nonlocal size
            if batch:
                take(self._tagged(file, batch, nbest, marginals))
            batch.clear()
            size = 0

        options, characters, reads_words = self._options, self._characters, self._reads_words
        flags = options.format, options.separator, options.columns, options.label_column
        may_be_text = not labelled and self.n_columns == 1 and flags == (None,) * len(flags)
        for path in options.files or ["-"]:
            on_pause = None if labelled else flush
            file = CorpusFile(path, options, labelled, trained, characters, on_pause, reads_words)
            file.require_tokens()
            if may_be_text and file.reading.format == "columns":
                require_a_token_on_each_line(file, set(map(str, self.model.classes_)), characters)
            for sentence in file.sentences:
                batch.append(sentence)
                size += 1 + len(sentence.rows) + len(sentence.asides)
                if size >= room:
                    flush()
            flush()

    def _tagged(
        self, file: CorpusFile, batch: list[Sentence], nbest: int | None, marginals: bool
    ) -> list[Tagged]:
        X = [file.inputs(sentence, self.n_columns) for sentence in batch]
        try:
            if nbest:
                found = self.model.predict_nbest(X, nbest)
            else:
                found = [[Decoding(path, None)] for path in self.model.predict(X)]
        except BadPlace as error:
            raise file.located(error, batch[error.args[0]].numbers) from None
        shares = self.model.predict_proba(X) if marginals else [None] * len(X)
        return [Tagged(file, *own) for own in zip(batch, found, shares, strict=True)]


def _document_row(line: str, width: int, added: list[str]) -> Row:
    """A -DOCSTART- line with as many columns as the tokens have, which conlleval insists on."""
    given = line.replace(",", " ").replace(";", " ").replace('"', " ").split()[1:]
    cells = [*[added[0]] * width, *given][-width:]
    return DOCSTART, *cells[1:], *added


def _aside(file: CorpusFile, line: str, added: list[str], replace: bool, separator: str) -> str:
    """Copy a line that is no token. `added` is what a token outside any span would gain."""
    if line.lstrip(" \t\"'").startswith(DOCSTART) and not replace:
        return joined(_document_row(line, file.reading.width, added), separator)
    if file.table is None:
        return line
    cells = file.table.cells_of(line)
    if cells and file.table.headers.is_known(cells):
        return joined((*cells, *_ADDED_NAMES[replace : len(added)]), separator)
    has_formula = separator != "\t" and any(as_text(cell) != cell for cell in cells)
    return joined(cells, separator) if has_formula else line


def _as_columns(
    tagged: Tagged, index: dict[Any, int], outside: str, replace: bool
) -> Iterator[str]:
    file, sentence, best, marginals = tagged
    reading = file.reading
    if replace and reading.label is None and sentence.rows:
        raise ValueError("--replace needs a label column; name it with --label-column")
    added = [outside] if marginals is None else [outside, f"{1:.6f}"]
    separator = file.table.separator if file.table and file.table.is_spreadsheet else "\t"
    join = functools.partial(joined, separator=separator)
    for rank, (path, score) in enumerate(best):
        if score is not None and sentence.rows:
            yield f"# {rank} {math.exp(score):.6f}"
        rows = []
        for j, (row, label) in enumerate(zip(sentence.rows, path, strict=True)):
            row = reading.relabelled(row, str(label)) if replace else (*row, str(label))
            rows.append(row if marginals is None else (*row, f"{marginals[j, index[label]]:.6f}"))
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


def _as_json(tagged: Tagged, names: list[str]) -> Iterator[str]:
    _, sentence, best, marginals = tagged
    if not sentence.rows and sentence.asides:
        return
    entry: dict[str, Any] = {"tokens": sentence.rows, "labels": list(best[0].path)}
    if marginals is not None:
        entry["marginals"] = [dict(zip(names, row, strict=True)) for row in marginals.tolist()]
    if best[0].score is not None:
        entry["nbest"] = [{"labels": list(p), "probability": math.exp(s)} for p, s in best]
    yield json.dumps(entry, ensure_ascii=False, default=str)


def _tag_tokens(
    tagger: Tagger, options: argparse.Namespace, write: Callable[[Iterable[str]], None]
) -> None:
    nbest = None if options.nbest is None else whole_number(options.nbest, "--nbest", 1)
    index = {label: i for i, label in enumerate(tagger.model.classes_)}
    names = list(map(str, index))
    outside = spelling_of(names)["outside"]

    def lines(batch: list[Tagged]) -> Iterator[str]:
        for tagged in batch:
            if options.jsonl:
                yield from _as_json(tagged, names)
            else:
                yield from _as_columns(tagged, index, outside, options.replace)

    tagger.tag(
        lambda batch: write(lines(batch)), labelled=False, nbest=nbest, marginals=options.marginals
    )


def run(options: argparse.Namespace) -> None:
    if options.jsonl and options.replace:
        raise ValueError("--replace is for columns, not for --jsonl")
    model = load(options.model, encoding=options.encoding)
    require_other_file(options.output or None, [options.model, *(options.files or ["-"])])
    if options.output and is_model(options.output):
        raise ValueError(f"the output {options.output} is a model; name another file")
    is_terminal = not options.output and sys.stdout.isatty()
    with contextlib.ExitStack() as stack:
        out: Any = sys.stdout
        if options.output:
            out = codecs.getwriter("utf-8")(stack.enter_context(replacing(options.output)))

        def write(lines: Iterable[str]) -> None:
            out.write(
                "".join(f"{line}\n" for line in (map(printable, lines) if is_terminal else lines))
            )
            out.flush()

        if isinstance(model, SpanTagger):
            texts.tag(model, options, write)
        else:
            _tag_tokens(Tagger(model, options), options, write)
