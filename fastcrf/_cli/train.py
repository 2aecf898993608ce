"""`fastcrf train`."""

import argparse
import array
import itertools
import os
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from fastcrf._base.estimator import set_reading
from fastcrf._cli import checks, templates
from fastcrf._cli.columns import Reading
from fastcrf._cli.corpus import CorpusFile
from fastcrf._cli.output import require_other_file
from fastcrf._cli.plain_text import Expected
from fastcrf._core.errors import BadPlace
from fastcrf._core.files import require_writable
from fastcrf._core.progress import LINES, say
from fastcrf._features.templates.template import BUILT_IN, template_of
from fastcrf._formats.columns import by_document
from fastcrf._formats.lines import Document, Sentence
from fastcrf._hmm.presets import CategoricalHMM
from fastcrf._labels.alignment import BadText, Overlaps, checked_spans
from fastcrf._linear.crf import CRF, MEMM
from fastcrf._linear.span_tagger import SpanTagger
from fastcrf._linear.text.passages import Passage
from fastcrf._linear.text.sentences import fit_sentences
from fastcrf._loading import is_model

MODELS = ("crf", "memm", "maxent", "hmm")

_SHARED = ("max_iter", "tol")
_LINEAR = ("c1", "c2", "algorithm", "min_count", "all_states", "constraints", "template")


def _model(options: argparse.Namespace) -> tuple[Any, tuple[int, ...]]:
    """Return the estimator, and the input columns that it reads."""
    given = {name: getattr(options, name) for name in _SHARED + _LINEAR}
    given = {name: value for name, value in given.items() if value is not None}
    unused = {"hmm": (*_LINEAR, "vectors"), "maxent": ("constraints",)}.get(options.model, ())
    if wrong := [name for name in unused if getattr(options, name) is not None]:
        raise ValueError(f"--model {options.model} takes no --{wrong[0].replace('_', '-')}")
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    given |= {"n_jobs": options.jobs, "verbose": not options.quiet and (is_terminal or LINES)}
    kind = CRF if options.model == "crf" else MEMM
    if options.format == "crfsuite":
        if options.model not in ("crf", "memm") or "template" in given or options.vectors:
            raise ValueError("--format crfsuite brings its own attributes, for a crf or an memm")
        return kind(**given), ()
    if options.model == "hmm":
        return CategoricalHMM(**given), (0,)
    maxent = options.model == "maxent"  # an MEMM that does not look at the label before
    if options.c1 is None and options.c2 is None:
        given["c2"] = None  # which asks for tuning
    default = "documents" if given.get("c2", 1) is None else "words"
    template = templates.from_flags(options, default, has_transitions=not maxent)
    given |= {"template": template_of(template)} | ({"boundaries": False} if maxent else {})
    return kind(**given), (0,) if template.reads_documents else template.columns or (0,)


def _check_outputs(options: argparse.Namespace) -> None:
    inputs = [*options.files, options.validation, options.template, options.vectors]
    inputs += [flag.partition("=")[2] for flag in options.lexicon or ()]
    require_other_file(options.output, inputs)
    if options.checkpoint is not None:
        require_other_file(options.checkpoint, inputs)
        if os.path.realpath(options.checkpoint) == os.path.realpath(options.output):
            raise ValueError("--checkpoint must be another file than the output")
    output = options.output
    if os.path.isfile(output) and os.path.getsize(output) and not is_model(output):
        raise ValueError(f"the output {output} exists and is no model; remove it, or name another")
    require_writable(output)


def _show(x: list[Any], labels: list[Any], reading: Reading, options: argparse.Namespace) -> None:
    """Show the first sentence as the model saw it, and the columns that it did not see."""
    say(f"Read tokens {x[:4]!r:.70} with labels {labels[:4]!r:.50}")
    has_own_columns = reading.format == "columns" or options.columns is not None
    is_built_in = options.model != "hmm" and options.template in (None, *BUILT_IN)
    if has_own_columns and is_built_in and (unused := reading.columns[1:]):
        given = reading.sentence if options.sentence_column else None
        counted = [i for i in range(reading.width) if i not in (reading.label, given)]
        place = 1 if options.columns else counted.index(unused[0])
        say(
            f"Note: the built-in template leaves column(s) "
            f"{', '.join(map(str, unused))} unused. To use column {unused[0]}, give --template a "
            f"file with a line such as Upos:%x[0,{place}]"
        )


def checked_documents(files: list[CorpusFile], overlaps: Overlaps) -> list[Document]:
    """Read texts, with None for the label that --unknown names."""
    documents = []
    for file in files:
        unknown = file.reading.unknown
        for own in file.require("texts"):
            spans = [(a, b, None if str(x) == unknown else x) for a, b, x in own.spans]
            try:
                documents.append(own._replace(spans=checked_spans(0, own.text, spans, overlaps)))
            except BadText as error:
                raise own.error(error.args[2]) from None
    overlaps.report()
    return documents


def _fit_texts(
    model: Any, files: list[CorpusFile], held_out: list[CorpusFile], options: argparse.Namespace
) -> tuple[Any, str, str | None]:
    """Return the fitted model, what it learned from, and its held-out score."""
    if options.model == "hmm":
        raise ValueError("texts with spans need --model crf, memm or maxent")
    rule = options.overlaps or "error"
    documents, others = (checked_documents(own, Overlaps(rule)) for own in (files, held_out))
    texts, spans = [own.text for own in documents], [own.spans for own in documents]
    validation = ([own.text for own in others], [own.spans for own in others]) if held_out else None
    tagger = SpanTagger(model, tokenizer=options.tokenizer or "words", overlaps=rule)
    try:
        tagger.fit(texts, spans, validation=validation, checkpoint=options.checkpoint)
    except BadText as error:
        raise documents[error.args[0]].error(error.args[2]) from None
    tagger.model_.set_params(n_jobs=None, verbose=False)
    score = _score("span F1", tagger.validation_score_, tagger.model_, tagger.threshold_)
    return tagger, f"{len(texts):,} texts and {sum(map(len, spans)):,} spans", score


def _score(name: str, score: float | None, model: Any, threshold: Any) -> str | None:
    if score is None:
        return None
    cut = "" if threshold == "best" else f", threshold {threshold:g}"
    return f"{name}: {score:.2%}, with c1 {model.c1:g}, c2 {model.c2:g}{cut}"


def _examples(
    file: CorpusFile, options: argparse.Namespace, reads: tuple[int, ...], all_labels: set[Any]
) -> Iterator[tuple[Any, Any, Sentence]]:
    """Yield each input with its labels and its sentence, and check the file on the way."""
    n_columns, columns, seen = 1 + max(reads, default=-1), file.first_columns(), set[Any]()
    if columns and options.label_column is None:
        checks.require_few_labels(file, columns)
    if columns and options.columns is None:
        checks.require_words(file, columns, reads)
    for sentence in file.require("tokens"):
        seen.update(labels := file.labels(sentence))
        yield file.inputs(sentence, n_columns), labels, sentence
    seen.discard(None)
    if options.label_column is None:
        checks.require_no_better_labels(file, columns, seen)
    if columns and seen == {"_"}:
        checks.require_several_labels(file, seen, options)
    all_labels |= seen


def _fit_tokens(
    model: Any,
    files: list[CorpusFile],
    held_out: list[CorpusFile],
    options: argparse.Namespace,
    reads: tuple[int, ...],
) -> tuple[Any, str, str | None]:
    """Return the fitted model, what it learned from, and its held-out score."""
    first, validation, score = files[0], None, None
    for file in held_out:
        known = [own for own in _examples(file, options, reads, set()) if own[0]]
        validation = [x for x, _, _ in known], [labels for _, labels, _ in known]
    places: list[tuple[CorpusFile, Any]] = []

    def examples() -> Iterator[tuple[Any, Any, float]]:
        all_labels: set[Any] = set()
        for file in files:
            for x, labels, sentence in _examples(file, options, reads, all_labels):
                if sentence.rows:
                    places.append((file, array.array("q", sentence.numbers)))
                    yield x, labels, getattr(sentence, "weight", 1.0)
        checks.require_several_labels(first, all_labels, options)

    copies = list(itertools.tee(examples(), 4 if options.format == "crfsuite" else 3))
    opening = next(copies.pop(), None)
    weights = [weight for _, _, weight in copies[2]] if options.format == "crfsuite" else None
    X: Any = (x for x, _, _ in copies[0])
    y: Any = (labels for _, labels, _ in copies[1])
    if options.model == "hmm":
        X, y = list(X), list(y)
    set_reading(model, first.reading.to_saved())  # first, so that a checkpoint has it too
    try:
        model.fit(X, y, sample_weight=weights, validation=validation, checkpoint=options.checkpoint)
    except BadPlace as error:
        file, numbers = places[error.args[0]]
        raise file.located(error, numbers) from None
    if opening and reads and not options.quiet:
        _show(opening[0], opening[1], first.reading, options)
    if validation:
        found = map(itertools.chain.from_iterable, (validation[1], model.predict(validation[0])))
        right = [a == b for a, b in zip(*found, strict=True) if a is not None]
        score = f"token accuracy: {sum(right) / max(len(right), 1):.2%}"
    return model, f"{len(places):,} sentences and {sum(len(x) for _, x in places):,} tokens", score


def _fit_documents(
    model: Any,
    files: list[CorpusFile],
    held_out: list[CorpusFile],
    options: argparse.Namespace,
    reads: tuple[int, ...],
) -> tuple[Any, str, str | None]:
    """Do as `_fit_tokens` does, but keep the documents, on which the penalties are tuned."""

    def read(file: CorpusFile, all_labels: set[Any]) -> Iterator[tuple[Passage, CorpusFile, Any]]:
        examples, ahead = itertools.tee(_examples(file, options, reads, all_labels))
        for document in by_document(sentence for _, _, sentence in ahead):
            X, y, _ = zip(*itertools.islice(examples, len(document)), strict=True)
            yield Passage.of(X, y), file, array.array("q", [n for x in document for n in x.numbers])

    first, labels = files[0], set[Any]()
    others = [passage for file in held_out for passage, _, _ in read(file, set())]
    documents = [own for file in files for own in read(file, labels) if own[0].words]
    checks.require_several_labels(first, labels, options)
    passages = [passage for passage, _, _ in documents]
    set_reading(model, first.reading.to_saved())  # first, so that a checkpoint has it too
    try:
        choice, scheme = fit_sentences(model, passages, others, options.checkpoint)
    except BadPlace as error:
        _, file, numbers = documents[error.args[0]]
        raise file.located(error, numbers) from None
    threshold = None if choice.threshold == "best" else choice.threshold
    set_reading(model, replace(first.reading, scheme=scheme, threshold=threshold).to_saved())
    sentences = [x for own in passages for x in own.cut(own.words) if x]
    if not options.quiet:
        _show(sentences[0], passages[0].tags[: len(sentences[0])], first.reading, options)
    score = _score("span F1" if scheme else "token accuracy", choice.score, model, choice.threshold)
    return model, f"{len(sentences):,} sentences and {sum(map(len, sentences)):,} tokens", score


def _require_tokens(files: list[CorpusFile], options: argparse.Namespace, n_columns: int) -> None:
    first = files[0]
    for name in filter(vars(options).get, ("tokenizer", "overlaps")):
        raise ValueError(f"--{name} is for texts with spans, and {first.name} has tokens")
    for file in files:
        if not file.reading.is_like(first.reading, n_columns):
            raise ValueError(f"{file.name} is laid out unlike {first.name}")


def run(options: argparse.Namespace) -> None:
    _check_outputs(options)
    (model, reads), started = _model(options), time.perf_counter()
    expected = Expected(reads_words=options.template in (None, *BUILT_IN))
    files = [CorpusFile(path, options, expected) for path in options.files]
    held_out = [CorpusFile(options.validation, options, expected)] if options.validation else []
    if files[0].holds == "texts":
        fitted, data, score = _fit_texts(model, files, held_out, options)
    else:
        _require_tokens(files, options, 1 + max(reads, default=-1))
        fit = _fit_documents if getattr(model, "c2", 1) is None else _fit_tokens
        fitted, data, score = fit(model, files, held_out, options, reads)
    model.set_params(n_jobs=None, verbose=False)
    fitted.save(options.output)
    if not options.quiet:
        say(
            f"Learned {len(fitted.classes_):,} labels from {data} in {fitted.n_iter_} iterations "
            f"and {time.perf_counter() - started:.1f} s; saved {options.output}"
        )
    if score and not options.quiet:
        say(f"Held-out {score}")
