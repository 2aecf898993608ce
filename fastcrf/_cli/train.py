"""`fastcrf train`."""

import argparse
import array
import itertools
import os
import sys
import time
from collections.abc import Iterable, Iterator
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
from fastcrf._formats.lines import Document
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


def _show(first: Passage, reading: Reading, options: argparse.Namespace) -> None:
    """Show the first tokens as the model saw them, and the columns that it did not see."""
    say(f"Read tokens {first.words[:4]!r:.70} with labels {first.tags[:4]!r:.50}")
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


class _Corpus:
    """Labelled files of tokens as passages, which are checked and counted as they are read."""

    def __init__(self, files: list[CorpusFile], reads: tuple[int, ...], has_documents: bool):
        self._files, self._reads, self._has_documents = files, reads, has_documents
        self.places: list[tuple[CorpusFile, Any]] = []  # of each passage, with its tokens' lines
        self.weights: list[float] = []
        self.n_sentences = 0

    def passages(self, is_learned: bool = False) -> Iterator[Passage]:
        all_labels: set[Any] = set()
        for file in self._files:
            options, labels = file.input.options, set[Any]()
            if file.sample and options.key is None:
                checks.require_few_labels(file)
            if file.sample and options.text_key is None:
                checks.require_words(file, self._reads)
            for passage in self._read(file):
                labels.update(passage.tags)
                yield passage
            labels.discard(None)
            if options.key is None:
                checks.require_no_other_labels(file, labels)
            if file.sample and labels == {"_"}:
                checks.require_several_labels(file, labels)
            all_labels |= labels
        if is_learned:
            checks.require_several_labels(self._files[0], all_labels)

    def _read(self, file: CorpusFile) -> Iterator[Passage]:
        sentences, n_columns = file.require("tokens"), 1 + max(self._reads, default=-1)
        for document in by_document(sentences) if self._has_documents else zip(sentences):
            if numbers := array.array("q", [n for own in document for n in own.numbers]):
                self.places.append((file, numbers))
                self.weights.append(document[0].weight)
                self.n_sentences += sum(bool(own.rows) for own in document)
                X = [file.inputs(own, n_columns) for own in document]
                yield Passage.of(X, map(file.labels, document))


def _fit_tokens(
    model: Any,
    files: list[CorpusFile],
    held_out: list[CorpusFile],
    options: argparse.Namespace,
    reads: tuple[int, ...],
) -> tuple[Any, str, str | None]:
    """Return the fitted model, what it learned from, and its held-out score."""
    tunes, reading = getattr(model, "c2", 1) is None, files[0].reading
    for name in filter(vars(options).get, ("tokenizer", "overlaps")):
        raise ValueError(f"--{name} is for texts with spans, and {files[0].name} has tokens")
    for file in files:
        if not file.reading.is_like(reading, 1 + max(reads, default=-1)):
            raise ValueError(f"{file.name} is laid out unlike {files[0].name}")
    others, corpus = list(_Corpus(held_out, reads, tunes).passages()), _Corpus(files, reads, tunes)
    opening = list(itertools.islice(rest := corpus.passages(is_learned=True), 1))
    passages = itertools.chain(opening, rest)
    set_reading(model, reading.to_saved())  # first, so that a checkpoint has it too
    try:
        if tunes:
            choice, scheme = fit_sentences(model, list(passages), others, options.checkpoint)
            threshold = None if choice.threshold == "best" else choice.threshold
            set_reading(model, replace(reading, scheme=scheme, threshold=threshold).to_saved())
            name = "span F1" if scheme else "token accuracy"
            score = _score(name, choice.score, model, choice.threshold)
        else:
            score = _fit_as_given(model, passages, others, corpus.weights, options)
    except BadPlace as error:
        (file, numbers), position, cause = corpus.places[error.args[0]], *error.args[1:]
        raise file.input.error(numbers[position], cause) from None
    if reads and not options.quiet:
        _show(opening[0], reading, options)
    n_tokens = sum(len(numbers) for _, numbers in corpus.places)
    return model, f"{corpus.n_sentences:,} sentences and {n_tokens:,} tokens", score


def _fit_as_given(
    model: Any,
    sentences: Iterable[Passage],
    held_out: list[Passage],
    weights: list[float],
    options: argparse.Namespace,
) -> str | None:
    """Fit without tuning, and return the held-out score. `weights` grow as sentences are read."""
    inputs, outputs = itertools.tee(sentences)
    X: Any = (own.words for own in inputs)
    y: Any = (own.tags for own in outputs)
    if options.model == "hmm" or options.format == "crfsuite":
        X, y = list(X), list(y)
    words, tags = [own.words for own in held_out], [own.tags for own in held_out]
    how = {"sample_weight": weights} if options.format == "crfsuite" else {}
    validation = (words, tags) if options.validation else None
    model.fit(X, y, validation=validation, checkpoint=options.checkpoint, **how)
    if not held_out:
        return None
    found = map(itertools.chain.from_iterable, (tags, model.predict(words)))
    right = [a == b for a, b in zip(*found, strict=True) if a is not None]
    return f"token accuracy: {sum(right) / max(len(right), 1):.2%}"


def run(options: argparse.Namespace) -> None:
    _check_outputs(options)
    (model, reads), started = _model(options), time.perf_counter()
    expected = Expected(reads_words=options.template in (None, *BUILT_IN))
    files = [CorpusFile(path, options, expected) for path in options.files]
    held_out = [CorpusFile(options.validation, options, expected)] if options.validation else []
    if files[0].holds == "texts":
        fitted, data, score = _fit_texts(model, files, held_out, options)
    else:
        fitted, data, score = _fit_tokens(model, files, held_out, options, reads)
    model.set_params(n_jobs=None, verbose=False)
    fitted.save(options.output)
    if not options.quiet:
        say(
            f"Learned {len(fitted.classes_):,} labels from {data} in {fitted.n_iter_} iterations "
            f"and {time.perf_counter() - started:.1f} s; saved {options.output}"
        )
    if score and not options.quiet:
        say(f"Held-out {score}")
