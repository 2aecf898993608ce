"""`fastcrf tag` and `fastcrf eval`."""

import argparse
import codecs
import contextlib
import json
import math
import sys
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from fastcrf import metrics
from fastcrf._base.estimator import fit_of, reading_of
from fastcrf._chain.potentials import Decoding
from fastcrf._cli.columns import Reading
from fastcrf._cli.corpus import CorpusFile, require_other_file
from fastcrf._core.errors import BadPlace
from fastcrf._core.files import replacing
from fastcrf._core.limits import whole_number
from fastcrf._formats.columns import Sentence
from fastcrf._hmm.builtin import CategoricalHMM
from fastcrf._labels.schemes import Scheme
from fastcrf._linear.tagger import SequenceTagger
from fastcrf._loading import load

_BATCH_NUMBERS = 1 << 19  # tokens times labels, or times paths


class Tagged(NamedTuple):
    file: CorpusFile
    sentence: Sentence
    best: list[Decoding]  # without --nbest, one with no score
    marginals: Any


class Tagger:
    def __init__(self, options: argparse.Namespace) -> None:
        self.model = model = load(options.model, encoding=options.encoding)
        model.set_params(n_jobs=options.jobs)
        self._options, self._n_columns, self._characters = options, 1, False
        if isinstance(model, SequenceTagger) and fit_of(model).model.schema.vocabulary is not None:
            if template := fit_of(model).model.schema.template:
                self._n_columns, self._characters = template.width, template.splits_strings
            elif options.format is None:
                options.format = "crfsuite"
            if (template is None) != (options.format == "crfsuite"):
                raise ValueError(
                    "--format crfsuite is for models without a template, and only for them"
                )
        elif not isinstance(model, CategoricalHMM):
            raise ValueError(f"{options.model} does not label tokens; use it from Python")

    def tag(self, labelled: bool, nbest: int | None, marginals: bool) -> Iterator[Tagged]:
        model, options = self.model, self._options
        room = _BATCH_NUMBERS // max(len(model.classes_), nbest or 1, 20)
        for path in options.files or ["-"]:
            trained = Reading.saved(reading_of(model))
            file = CorpusFile(path, options, labelled, trained, self._characters)
            for batch in _batches(file.sentences, room):
                X = [file.inputs(sentence, self._n_columns) for sentence in batch]
                try:
                    if nbest:
                        found = model.predict_nbest(X, nbest)
                    else:
                        found = [[Decoding(path, None)] for path in model.predict(X)]
                except BadPlace as error:
                    raise file.located(error, batch[error.args[0]].numbers) from None
                shares = model.predict_proba(X) if marginals else [None] * len(X)
                yield from (Tagged(file, *own) for own in zip(batch, found, shares, strict=True))


def _batches(sentences: Iterable[Sentence], room: int) -> Iterator[list[Sentence]]:
    batch, size = [], 0
    for sentence in sentences:
        batch.append(sentence)
        if (size := size + 1 + len(sentence.rows) + len(sentence.asides)) >= room:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _as_columns(tagged: Tagged, index: dict[Any, int], replace: bool) -> Iterator[str]:
    file, sentence, best, marginals = tagged
    if replace and file.reading.label is None:
        raise ValueError("--replace needs a label column; name it with --label-column")
    for rank, (path, score) in enumerate(best):
        if score is not None and sentence.rows:
            yield f"# {rank} {math.exp(score):.6f}"
        lines = []
        for j, (row, label) in enumerate(zip(sentence.rows, path, strict=True)):
            at = file.reading.label if replace and file.reading.label is not None else len(row)
            extra = () if marginals is None else (f"{marginals[j, index[label]]:.6f}",)
            lines.append("\t".join((*row[:at], str(label), *row[at + 1 :], *extra)))
        done = 0
        for before, aside in sentence.asides:
            yield from [*lines[done:before], aside]
            done = before
        yield from [*lines[done:], ""]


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


def run(options: argparse.Namespace) -> None:
    if options.jsonl and options.replace:
        raise ValueError("--replace is for columns, not for --jsonl")
    tagger = Tagger(options)
    nbest = None if options.nbest is None else whole_number(options.nbest, "--nbest", 1)
    index = {label: i for i, label in enumerate(tagger.model.classes_)}
    names = list(map(str, index))
    with contextlib.ExitStack() as stack:
        out: Any = sys.stdout
        if options.output:
            require_other_file(options.output, [options.model, *options.files])
            out = codecs.getwriter("utf-8")(stack.enter_context(replacing(options.output)))
        for tagged in tagger.tag(False, nbest, options.marginals):
            if options.jsonl:
                lines = _as_json(tagged, names)
            else:
                lines = _as_columns(tagged, index, options.replace)
            out.write("".join(f"{line}\n" for line in lines))


def evaluate(options: argparse.Namespace) -> None:
    tagger, true, predicted, unknown = Tagger(options), [], [], 0
    for file, sentence, best, _ in tagger.tag(True, None, False):
        both = zip(file.labels(sentence), best[0].path, strict=True)
        pairs = [(label, guess) for label, guess in both if label is not None]
        unknown += len(sentence.rows) - len(pairs)
        if pairs:
            true.append([sys.intern(label) for label, _ in pairs])
            predicted.append([sys.intern(str(label)) for _, label in pairs])
    report = metrics.label_report(true, predicted)
    known = map(str, tagger.model.classes_)
    if not any(report[label].support for label in known if label in report):
        cause = f"the model has none of the labels, such as {true[0][0]!r}"
        raise ValueError(f"{cause}; set --label-column")
    scheme = options.scheme
    if scheme == "auto" and not options.strict:
        try:
            Scheme.of(tagger.model.classes_, scheme, "")
        except ValueError:  # plain labels
            scheme = None
    if scheme:
        report = metrics.span_report(true, predicted, strict=options.strict, scheme=scheme)
    note = f"; {unknown:,} without a label were left out" if unknown else ""
    print(f"{len(true):,} sentences, {sum(map(len, true)):,} tokens{note}")
    print(f"token accuracy     {metrics.token_accuracy(true, predicted):.2%}")
    print(f"sentence accuracy  {metrics.sequence_accuracy(true, predicted):.2%}")
    if scheme:
        print(f"span F1            {report.overall.f1:.2%}")
    print(f"\n{report}")
