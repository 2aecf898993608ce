"""`fastcrf train`."""

import argparse
import array
import itertools
import os
import sys
import time
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from fastcrf._base.estimator import set_reading
from fastcrf._cli import templates, texts
from fastcrf._cli.advice import LabelCheck, advise
from fastcrf._cli.corpus import CorpusFile, require_other_file
from fastcrf._core.errors import BadPlace
from fastcrf._core.files import name_of, require_writable
from fastcrf._core.progress import LINES, say
from fastcrf._features.templates.template import template_of
from fastcrf._hmm.builtin import CategoricalHMM
from fastcrf._linear.crf import CRF, MEMM

MODELS = ("crf", "memm", "maxent", "hmm")

_SHARED = ("max_iter", "tol")
_LINEAR = ("c1", "c2", "algorithm", "min_count", "all_states", "constraints", "template")


def _model(options: argparse.Namespace) -> tuple[Any, int]:
    """The estimator, and how many columns it reads."""
    given = {name: getattr(options, name) for name in _SHARED + _LINEAR}
    given = {name: value for name, value in given.items() if value is not None}
    unused = {"hmm": _LINEAR, "maxent": ("constraints",)}.get(options.model, ())
    if wrong := [name for name in unused if name in given]:
        raise ValueError(f"--model {options.model} takes no --{wrong[0].replace('_', '-')}")
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    given |= {"n_jobs": options.jobs, "verbose": not options.quiet and (is_terminal or LINES)}
    kind = CRF if options.model == "crf" else MEMM
    if options.format == "crfsuite":
        if options.model not in ("crf", "memm") or "template" in given:
            raise ValueError("--format crfsuite brings its own attributes, for a crf or an memm")
        return kind(**given), 0
    if options.model == "hmm":
        return CategoricalHMM(**given), 1
    maxent = options.model == "maxent"  # an MEMM that does not look at the label before
    template = templates.from_flags(options, has_transitions=not maxent)
    given |= {"template": template_of(template)} | ({"boundaries": False} if maxent else {})
    return kind(**given), template.width


def run(options: argparse.Namespace) -> None:
    inputs = [*options.files, options.validation, options.template, options.vectors]
    inputs += [flag.partition("=")[2] for flag in options.lexicon or ()]
    require_other_file(options.output, inputs)
    if options.checkpoint is not None:
        require_other_file(options.checkpoint, inputs)
        if os.path.realpath(options.checkpoint) == os.path.realpath(options.output):
            raise ValueError("--checkpoint must be another file than the output")
    suffixes = {PurePath(path).suffix for path in options.files} - {""}
    if PurePath(options.output).suffix in suffixes and os.path.exists(options.output):
        raise ValueError(f"the output {options.output} exists, and looks like a corpus")
    require_writable(options.output)
    (model, n_columns), started = _model(options), time.perf_counter()
    files = [CorpusFile(path, options, labelled=True) for path in options.files]
    first = files[0]
    if first.documents is not None:
        texts.train(model, files, options)
        return
    if options.tokenizer is not None:
        raise ValueError(f"--tokenizer is for texts with spans, and {options.files[0]} has tokens")
    for file in files:
        if not file.reading.is_like(first.reading, n_columns):
            raise ValueError(f"{name_of(file.source)} is laid out unlike {name_of(first.source)}")
    places: list[tuple[CorpusFile, Any]] = []
    opening: list[Any] = []

    def examples(files: list[CorpusFile], places: list[Any]) -> Iterator[tuple[Any, Any, float]]:
        for file in files:
            file.require_tokens()
            check = LabelCheck(file, options)
            for sentence in filter(lambda sentence: sentence.rows, file.sentences):
                check.observe(sentence.rows)
                places.append((file, array.array("q", sentence.numbers)))
                x, labels = file.inputs(sentence, n_columns), file.labels(sentence)
                if len(places) == 1 and n_columns and file is first:
                    opening.extend([x, labels])
                yield x, labels, getattr(sentence, "weight", 1.0)
            check.conclude()

    validation = None
    if options.validation:
        held_out = list(examples([CorpusFile(options.validation, options, labelled=True)], []))
        validation = [x for x, _, _ in held_out], [y for _, y, _ in held_out]
    copies = itertools.tee(examples(files, places), 3 if options.format == "crfsuite" else 2)
    weights = [weight for _, _, weight in copies[2]] if len(copies) == 3 else None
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
    model.set_params(n_jobs=None, verbose=False).save(options.output)
    if opening:
        advise(opening[0], opening[1], first.reading, options)
    if options.quiet:
        return
    say(
        f"Learned {len(model.classes_):,} labels from {len(places):,} sentences and "
        f"{sum(len(numbers) for _, numbers in places):,} tokens in {model.n_iter_} iterations and "
        f"{time.perf_counter() - started:.1f} s; saved {options.output}"
    )
    if validation:
        found = map(itertools.chain.from_iterable, (validation[1], model.predict(validation[0])))
        right = [a == b for a, b in zip(*found, strict=True) if a is not None]
        say(f"Held-out token accuracy: {sum(right) / max(len(right), 1):.2%}")
