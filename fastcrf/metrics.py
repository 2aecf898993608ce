"""Score predicted labellings against the true ones.

Each function takes two iterables, with a list of labels for each sequence. Scores are shares from
0 to 1, and one that would divide by 0 is 0.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from fastcrf._core.arrays import is_ordered, locate, offsets_of
from fastcrf._core.types import Ints
from fastcrf._labels.coding import LabelReader
from fastcrf._labels.schemes import Scheme
from fastcrf._labels.values import in_order

__all__ = [
    "Report",
    "Scores",
    "label_report",
    "scorer",
    "sequence_accuracy",
    "span_f1",
    "span_report",
    "span_scores",
    "token_accuracy",
]

_Labellings = Iterable[Iterable[Any]]


class Scores(NamedTuple):
    """How well one kind of thing was found.

    Attributes
    ----------
    precision, recall, f1 : float
    support : int
        How many there truly are.
    """

    precision: float
    recall: float
    f1: float
    support: int


class Report(dict[Any, Scores]):
    """A dict from each label, or kind of span, to its `Scores`. It prints as a table.

    Attributes
    ----------
    overall : Scores
        Of all the counts together: the micro average.
    """

    overall: Scores

    def __str__(self) -> str:
        rows = [(str(label), scores) for label, scores in self.items()]
        rows.append(("overall", self.overall))
        width = max(len(name) for name, _ in rows)
        lines = [f"{name:{width}}{p:11.2%}{r:9.2%}{f:9.2%}{n:10,}" for name, (p, r, f, n) in rows]
        return "\n".join([f"{'':{width}}  precision   recall       F1   support", *lines])


class _Coded(NamedTuple):
    labels: list[Any]
    true: Ints
    predicted: Ints
    offsets: Ints


def _code(y_true: _Labellings, y_pred: _Labellings) -> _Coded:
    sides = []
    for name, y in ("y_true", y_true), ("y_pred", y_pred):
        rows = list(y) if is_ordered(y) else [y]
        if not all(map(is_ordered, rows)):
            raise ValueError(f"{name} must hold a list of labels for each sequence")
        sides.append([row if isinstance(row, list) else list(row) for row in rows])
    if len(sides[0]) != len(sides[1]):
        raise ValueError(f"y_true has {len(sides[0])} sequences but y_pred has {len(sides[1])}")
    reader, lengths = LabelReader("y_pred"), list(map(len, sides[0]))
    for side in sides:
        for number, (row, length) in enumerate(zip(side, lengths, strict=True)):
            reader.add(number, row, length)
    if not sum(lengths):
        raise ValueError("there is no data to score: no sequence has a label")
    coded, offsets = reader.coded(), offsets_of(lengths)
    labels = in_order(coded.labels())
    codes = coded.allowed(labels).codes.reshape(2, -1)
    if len(vague := np.flatnonzero(codes.min(axis=0) < 0)):
        number, _ = locate(offsets, vague[0])
        raise ValueError(f"sequence {number} holds None or a set, and metrics need every label")
    return _Coded(labels, codes[0], codes[1], offsets)


def _scores(right: int, predicted: int, true: int) -> Scores:
    return Scores(
        right / max(predicted, 1), right / max(true, 1), 2 * right / max(predicted + true, 1), true
    )


def _report(names: list[Any], right: Ints, predicted: Ints, true: Ints) -> Report:
    """From the kind of each thing that is right, that was predicted, and that is true."""
    n = len(names)
    counts = [np.bincount(kinds, minlength=n).tolist() for kinds in (right, predicted, true)]
    found = {name: _scores(*own) for name, *own in zip(names, *counts, strict=True) if any(own)}
    report = Report({name: found[name] for name in in_order(found)})
    report.overall = _scores(len(right), len(predicted), len(true))
    return report


def token_accuracy(y_true: _Labellings, y_pred: _Labellings) -> float:
    """Compute the share of positions whose label is right.

    Parameters
    ----------
    y_true, y_pred : iterable of lists

    Returns
    -------
    float
    """
    coded = _code(y_true, y_pred)
    return float(np.mean(coded.true == coded.predicted))


def sequence_accuracy(y_true: _Labellings, y_pred: _Labellings) -> float:
    """Compute the share of sequences in which every label is right.

    Parameters
    ----------
    y_true, y_pred : iterable of lists

    Returns
    -------
    float
    """
    coded = _code(y_true, y_pred)
    return float(np.mean(np.diff(offsets_of(coded.true != coded.predicted)[coded.offsets]) == 0))


def label_report(y_true: _Labellings, y_pred: _Labellings) -> Report:
    """Score each label, position by position.

    Parameters
    ----------
    y_true, y_pred : iterable of lists

    Returns
    -------
    Report
    """
    labels, true, predicted, _ = _code(y_true, y_pred)
    return _report(labels, true[true == predicted], predicted, true)


def span_report(
    y_true: _Labellings, y_pred: _Labellings, *, strict: bool = False, scheme: str = "auto"
) -> Report:
    """Score each kind of span. A span is right if its kind and both its ends are.

    Parameters
    ----------
    y_true, y_pred : iterable of lists
    strict : bool
        Count only well-formed spans. By default, as in conlleval, a stray I-X begins one.
    scheme : {"auto", "BIO", "BIOES", "BMES", "BILOU", "runs"}
        How labels spell spans, as in `CRF.predict_spans`. "auto" refuses plain labels.

    Returns
    -------
    Report
    """
    labels, true, predicted, offsets = _code(y_true, y_pred)
    remedy = 'score plain labels one by one, or their runs with scheme="runs"'
    reading = Scheme.of(labels, scheme, remedy)
    strict = strict and scheme != "runs"
    wanted = np.array(reading.spans(true, offsets, strict))
    found = np.array(reading.spans(predicted, offsets, strict))
    _, i, j = np.intersect1d(wanted[0], found[0], assume_unique=True, return_indices=True)
    right = wanted[2, i][(wanted[:, i] == found[:, j]).all(axis=0)]
    return _report(reading.names, right, found[2], wanted[2])


def span_scores(
    y_true: _Labellings, y_pred: _Labellings, *, strict: bool = False, scheme: str = "auto"
) -> Scores:
    """Compute precision, recall and F1 over all spans.

    Parameters
    ----------
    y_true, y_pred, strict, scheme
        As for `span_report`.

    Returns
    -------
    Scores
    """
    return span_report(y_true, y_pred, strict=strict, scheme=scheme).overall


def span_f1(
    y_true: _Labellings, y_pred: _Labellings, *, strict: bool = False, scheme: str = "auto"
) -> float:
    """Compute F1 over all spans.

    Parameters
    ----------
    y_true, y_pred, strict, scheme
        As for `span_report`.

    Returns
    -------
    float
    """
    return span_report(y_true, y_pred, strict=strict, scheme=scheme).overall.f1


def scorer(metric: Callable[..., float], **options: Any) -> Callable[[Any, Any, Any], float]:
    """Make a `scoring` for scikit-learn's searches and cross-validation.

    Parameters
    ----------
    metric : callable
        Such as `span_f1` or `sequence_accuracy`.
    **options
        Passed on to it.

    Returns
    -------
    callable
        Of an estimator, X and y.
    """
    if not callable(metric):
        raise ValueError(f"metric must be a function, such as metrics.span_f1, not {metric!r}")
    return functools.partial(_score, metric, options)


def _score(
    metric: Callable[..., float], options: dict[str, Any], model: Any, X: Any, y: Any
) -> float:
    return metric(y, model.predict(X), **options)
