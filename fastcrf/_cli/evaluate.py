"""`fastcrf eval`."""

import argparse
import collections
import json
import sys
from typing import Any

from fastcrf import metrics
from fastcrf._cli import texts
from fastcrf._cli.checks import LabelColumnCheck
from fastcrf._cli.corpus import CorpusFile
from fastcrf._cli.output import printable
from fastcrf._cli.tag import Tagged, Tagger
from fastcrf._labels.schemes import Scheme
from fastcrf._linear.span_tagger import SpanTagger
from fastcrf._loading import load

_Labellings = list[list[str]]


def _labellings(
    tagger: Tagger, options: argparse.Namespace
) -> tuple[_Labellings, _Labellings, int]:
    """The true and the predicted labels, and how many tokens were left out as they have none."""
    true, predicted, left_out = [], [], 0
    checks: dict[CorpusFile, LabelColumnCheck] = collections.defaultdict(LabelColumnCheck)

    def collect(batch: list[Tagged]) -> None:
        nonlocal left_out
        for file, sentence, best, _ in batch:
            both = zip(file.labels(sentence), best[0].path, strict=True)
            pairs = [(label, guess) for label, guess in both if label is not None]
            left_out += len(sentence.rows) - len(pairs)
            if pairs:
                true.append([sys.intern(label) for label, _ in pairs])
                predicted.append([sys.intern(str(label)) for _, label in pairs])
                checks[file].observe(sentence.rows, true[-1] == predicted[-1])

    tagger.tag(collect, labelled=True)
    for file, check in checks.items():
        if options.label_column is None and file.reading.format == "columns":
            check.conclude(file, set(map(str, tagger.model.classes_)), tagger.n_columns)
    return true, predicted, left_out


def _wants_spans(classes: list[str], options: argparse.Namespace) -> bool:
    """Whether a flag asks for them, or the model's labels are tags."""
    if options.strict or options.suffix or (options.scheme, options.outside) != ("auto", "O"):
        return True
    try:
        Scheme.of(classes, "auto", "")
    except ValueError:
        return False
    return True


def _as_json(report: metrics.Report) -> dict[str, Any]:
    averages = {name: report.average(name)._asdict() for name in ("micro", "macro", "weighted")}
    return {**averages, "each": {name: scores._asdict() for name, scores in report.items()}}


def _print_table(report: metrics.Report) -> None:
    shown = metrics.Report({printable(name): scores for name, scores in report.items()})
    shown.overall = report.overall
    print(f"\n{shown}")


def _score_texts(tagger: SpanTagger, options: argparse.Namespace) -> None:
    n_texts, spans = texts.report(tagger, options)
    if options.json:
        result = {"texts": n_texts, "span_f1": spans.overall.f1, "spans": _as_json(spans)}
        print(printable(json.dumps(result, ensure_ascii=False)))
        return
    print(f"{n_texts:,} texts, {spans.overall.support:,} spans")
    print(f"span F1            {spans.overall.f1:.2%}")
    print(f"macro F1           {spans.average('macro').f1:.2%}")
    _print_table(spans)


def run(options: argparse.Namespace) -> None:
    model = load(options.model, encoding=options.encoding)
    if isinstance(model, SpanTagger):
        _score_texts(model, options)
    else:
        _score_tokens(Tagger(model, options), options)


def _score_tokens(tagger: Tagger, options: argparse.Namespace) -> None:
    true, predicted, left_out = _labellings(tagger, options)
    labels, spans = metrics.label_report(true, predicted), None
    classes = list(map(str, tagger.model.classes_))
    if not any(labels[label].support for label in classes if label in labels):
        cause = f"the model has none of the labels, such as {true[0][0]!r}"
        raise ValueError(f"{cause}; set --label-column")
    if _wants_spans(classes, options):
        how = {name: getattr(options, name) for name in ("strict", "scheme", "suffix", "outside")}
        spans = metrics.span_report(true, predicted, **how)
    n_tokens = sum(map(len, true))
    by_token = metrics.token_accuracy(true, predicted)
    by_sentence = metrics.sequence_accuracy(true, predicted)
    if options.json:
        counts = metrics.confusion_matrix(true, predicted, labels=list(labels))
        result = {
            "sentences": len(true),
            "tokens": n_tokens,
            "unlabelled_tokens": left_out,
            "token_accuracy": by_token,
            "sentence_accuracy": by_sentence,
            "span_f1": None if spans is None else spans.overall.f1,
            "spans": None if spans is None else _as_json(spans),
            "labels": _as_json(labels),
            "confusion_matrix": {"labels": list(labels), "counts": counts.tolist()},
        }
        print(printable(json.dumps(result, ensure_ascii=False)))
        return
    note = f"; {left_out:,} without a label were left out" if left_out else ""
    print(f"{len(true):,} sentences, {n_tokens:,} tokens{note}")
    print(f"token accuracy     {by_token:.2%}")
    print(f"sentence accuracy  {by_sentence:.2%}")
    if spans is not None:
        print(f"span F1            {spans.overall.f1:.2%}")
    report = labels if spans is None else spans
    print(f"macro F1           {report.average('macro').f1:.2%}")
    _print_table(report)
