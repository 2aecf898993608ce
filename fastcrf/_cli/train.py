"""`fastcrf train`."""

import argparse
import array
import functools
import itertools
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

from fastcrf._base.estimator import set_reading
from fastcrf._cli import templates, texts
from fastcrf._cli.checks import TrainingCheck, require_several_labels
from fastcrf._cli.columns import Reading
from fastcrf._cli.corpus import CorpusFile
from fastcrf._cli.output import require_other_file
from fastcrf._core.errors import BadPlace
from fastcrf._core.files import name_of, require_writable
from fastcrf._core.progress import LINES, say
from fastcrf._features.templates.template import BUILT_IN, template_of
from fastcrf._hmm.presets import CategoricalHMM
from fastcrf._linear.crf import CRF, MEMM
from fastcrf._loading import is_model

MODELS = ("crf", "memm", "maxent", "hmm")

_SHARED = ("max_iter", "tol")
_LINEAR = ("c1", "c2", "algorithm", "min_count", "all_states", "constraints", "template")


def _model(options: argparse.Namespace) -> tuple[Any, tuple[int, ...]]:
    """Return the estimator, and the input columns that it reads."""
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
        return kind(**given), ()
    if options.model == "hmm":
        return CategoricalHMM(**given), (0,)
    maxent = options.model == "maxent"  # an MEMM that does not look at the label before
    template = templates.from_flags(options, has_transitions=not maxent)
    given |= {"template": template_of(template)} | ({"boundaries": False} if maxent else {})
    return kind(**given), template.columns or (0,)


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
            f"Note: the {options.template or 'words'} template leaves column(s) "
            f"{', '.join(map(str, unused))} unused. To use column {unused[0]}, give --template a "
            f"file with a line such as Upos:%x[0,{place}]"
        )


def run(options: argparse.Namespace) -> None:
    _check_outputs(options)
    (model, reads), started = _model(options), time.perf_counter()
    n_columns = 1 + max(reads, default=-1)
    opened = functools.partial(
        CorpusFile,
        options=options,
        labelled=True,
        reads_words=options.template in (None, *BUILT_IN),
    )
    files = list(map(opened, options.files))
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
        all_labels: set[Any] = set()
        for file in files:
            file.require_tokens()
            check = TrainingCheck(file, options, reads)
            for sentence in filter(lambda sentence: sentence.rows, file.sentences):
                places.append((file, array.array("q", sentence.numbers)))
                x, labels = file.inputs(sentence, n_columns), file.labels(sentence)
                check.observe(sentence.rows, labels)
                if len(places) == 1 and n_columns and file is first:
                    opening.extend([x, labels])
                yield x, labels, getattr(sentence, "weight", 1.0)
            check.conclude()
            all_labels |= check.labels
        if files[0] is first and first.reading.format not in ("crfsuite", "tagged"):
            require_several_labels(name_of(first.source), all_labels, options)

    validation = None
    if options.validation:
        held_out = list(examples([opened(options.validation)], []))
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
    if options.quiet:
        return
    if opening:
        _show(opening[0], opening[1], first.reading, options)
    say(
        f"Learned {len(model.classes_):,} labels from {len(places):,} sentences and "
        f"{sum(len(numbers) for _, numbers in places):,} tokens in {model.n_iter_} iterations and "
        f"{time.perf_counter() - started:.1f} s; saved {options.output}"
    )
    if validation:
        found = map(itertools.chain.from_iterable, (validation[1], model.predict(validation[0])))
        right = [a == b for a, b in zip(*found, strict=True) if a is not None]
        say(f"Held-out token accuracy: {sum(right) / max(len(right), 1):.2%}")
