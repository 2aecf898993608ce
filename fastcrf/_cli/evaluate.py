"""`fastcrf eval`."""

import argparse
import json
import sys
from typing import Any

from fastcrf import metrics
from fastcrf._cli import mistakes
from fastcrf._cli.checks import require_true_labels
from fastcrf._cli.corpus import CorpusFile
from fastcrf._cli.output import printable
from fastcrf._cli.predictors import Predictor
from fastcrf._cli.train import checked_documents
from fastcrf._labels.alignment import Overlaps, exact_matches
from fastcrf._labels.mistakes import Mistake
from fastcrf._labels.schemes import Scheme

_Labellings = list[list[str]]
_Scores = tuple[str, dict[str, Any]]  # the line of counts, and the object that --json writes


def _with_kinds(labels: list[str]) -> list[str]:
    """Give each bare I the kind of the span that it continues, or else a kind of its own."""
    named = ["O"]
    for label in labels:
        named.append(f"I-{named[-1][2:] or 'I'}" if label == "I" else label)
    return named[1:]


def _span_report(
    true: _Labellings, predicted: _Labellings, classes: list[str], flags: argparse.Namespace
) -> metrics.Report | None:
    """Score the spans if a flag asks for them, or if the model's labels are tags."""
    how = {name: getattr(flags, name) for name in ("strict", "scheme", "suffix", "outside")}
    if flags.scheme != "runs" and any(label.startswith(("B-", "B_")) for label in classes):
        true, predicted = list(map(_with_kinds, true)), list(map(_with_kinds, predicted))
        classes = _with_kinds(classes)
    if how == {"strict": False, "scheme": "auto", "suffix": False, "outside": "O"}:
        try:
            Scheme.of(classes, "auto", "")
        except ValueError:
            return None
    return metrics.span_report(true, predicted, **how)


def _score_tokens(
    predictor: Predictor, flags: argparse.Namespace, errors: list[Mistake]
) -> _Scores:
    true, predicted, left_out = _Labellings(), _Labellings(), 0

    def collect(file: CorpusFile, batch: list[Any], found: list[Any]) -> None:
        nonlocal left_out
        for sentence, x, best in zip(batch, predictor.inputs, found, strict=True):
            labels, path = file.labels(sentence), list(map(str, best[0].path))
            if flags.errors and x:
                place = file.input.place(sentence.numbers[0])
                errors.extend(mistakes.in_sentence(predictor, x, place, labels, path))
            known = [j for j, label in enumerate(labels) if label is not None]
            left_out += len(labels) - len(known)
            if known:
                true.append([sys.intern(labels[j]) for j in known])
                predicted.append([sys.intern(path[j]) for j in known])

    for path in flags.files:
        done, file = len(true), predictor.run(path, collect, labelled=True)
        require_true_labels(file, predictor.expected, true[done:] == predicted[done:])
    labels, classes = metrics.label_report(true, predicted), sorted(predictor.expected.classes)
    if not any(labels[label].support for label in classes if label in labels):
        cause = f"the model has none of the labels, such as {true[0][0]!r}"
        raise ValueError(f"{cause}; set --label-column")
    spans = _span_report(true, predicted, classes, flags)
    note = f"; {left_out:,} without a label were left out" if left_out else ""
    result: dict[str, Any] = {
        "sentences": len(true),
        "tokens": sum(map(len, true)),
        "unlabelled_tokens": left_out,
        "token_accuracy": metrics.token_accuracy(true, predicted),
        "sentence_accuracy": metrics.sequence_accuracy(true, predicted),
        "span_f1": None if spans is None else spans.overall.f1,
        "spans": spans,
        "labels": labels,
    }
    if flags.json:
        counts = metrics.confusion_matrix(true, predicted, labels=list(labels))
        result["confusion_matrix"] = {"labels": list(labels), "counts": counts.tolist()}
    return f"{len(true):,} sentences, {result['tokens']:,} tokens{note}", result


def _score_texts(predictor: Predictor, flags: argparse.Namespace, errors: list[Mistake]) -> _Scores:
    files = [CorpusFile(path, flags, predictor.expected) for path in flags.files]
    documents = checked_documents(files, Overlaps(flags.overlaps or predictor.model.overlaps))
    if not documents:
        raise ValueError("there is no text to score")
    found = predictor.predict(files[0], [documents])
    spans = exact_matches((own[:2] for own in documents), found)
    if flags.errors:
        errors += mistakes.in_texts(predictor, documents, found)
    for file in files:
        require_true_labels(file, predictor.expected, spans.overall.f1 == 1)
    result = {"texts": len(documents), "span_f1": spans.overall.f1, "spans": spans}
    return f"{len(documents):,} texts, {spans.overall.support:,} spans", result


def _as_json(report: Any) -> Any:
    if not isinstance(report, metrics.Report):
        return report
    averages = {name: report.average(name)._asdict() for name in ("micro", "macro", "weighted")}
    return {**averages, "each": {name: scores._asdict() for name, scores in report.items()}}


def run(flags: argparse.Namespace) -> None:
    predictor, errors = Predictor(flags), list[Mistake]()
    score = _score_texts if predictor.holds == "texts" else _score_tokens
    counts, result = score(predictor, flags, errors)
    errors.sort(key=lambda own: -own.confidence)
    if flags.json:
        result |= {"errors": [own._asdict() for own in errors]} if flags.errors else {}
        result = {key: _as_json(value) for key, value in result.items()}
        print(printable(json.dumps(result, ensure_ascii=False)))
        return
    report = result["labels"] if result["spans"] is None else result["spans"]
    result["macro_f1"] = report.average("macro").f1
    print(counts)
    for name in "token accuracy", "sentence accuracy", "span F1", "macro F1":
        if (value := result.get(name.lower().replace(" ", "_"))) is not None:
            print(f"{name:19}{value:.2%}")
    shown = metrics.Report({printable(name): scores for name, scores in report.items()})
    shown.overall = report.overall
    print(f"\n{shown}")
    if errors:
        print("", *(printable(str(own)) for own in errors), sep="\n")
