"""Score predicted labellings against the true ones.

Each function takes two iterables, with a list of labels for each sequence. Scores are shares from
0 to 1, and one that would divide by 0 is 0.

Positions whose true label is −100 are left out, and so is a sequence that has no other. With
`names`, labels may be integers that index it, as in Hugging Face datasets.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastcrf._core.arrays import copy_if_iterator, is_ordered, locate, offsets_of, unwrapped
from fastcrf._core.errors import BadPlace
from fastcrf._core.limits import MAX_LABELS, require_memory
from fastcrf._core.types import Ints
from fastcrf._labels.alignment import BadText, Marked, exact_matches, fields_of
from fastcrf._labels.allowed import IGNORED
from fastcrf._labels.coding import LabelReader
from fastcrf._labels.schemes import Scheme, spelling_of
from fastcrf._labels.scores import Report, Scores, report_of
from fastcrf._labels.values import distinct_labels, find_labels, in_order

__all__ = [
    "Report",
    "Scores",
    "confusion_matrix",
    "label_report",
    "scorer",
    "sequence_accuracy",
    "span_f1",
    "span_report",
    "span_scores",
    "token_accuracy",
]

_Labellings = Iterable[Iterable[Any]]
_Names = Sequence[Any] | None

_NUMBERS = int, float, np.number
_ENOUGH_SPANS = 20  # to be sure that true labels follow another scheme than the one named


class _Coded(NamedTuple):
    """The true and predicted labellings, stacked, as indices into `labels`."""

    labels: list[Any]
    true: Ints
    predicted: Ints
    offsets: Ints


def _rows(y: _Labellings, name: str) -> list[list[Any]]:
    rows = []
    for row in unwrapped(y) if is_ordered(y) else [y]:
        if not is_ordered(row := unwrapped(row)):
            raise ValueError(f"{name} must hold a list of labels for each sequence")
        rows.append(row.tolist() if hasattr(row, "tolist") else list(copy_if_iterator(row)))
    return rows


def _kept_labels(number: int, row: list[Any], kept: list[bool], names: _Names) -> list[Any]:
    """List the labels that are kept, with their names in place of integers."""
    labels = []
    for position, label in itertools.compress(enumerate(row), kept):
        if names is not None and isinstance(label, int | np.integer):
            if not 0 <= label < len(names):
                raise BadPlace(
                    number, position, f"label {label} has none of the {len(names)} names"
                )
            label = names[int(label)]
        labels.append(label)
    return labels


def _scored_rows(
    y_true: _Labellings, y_pred: _Labellings, names: _Names
) -> dict[int, tuple[list[Any], list[Any]]]:
    """Pair the true and the predicted labels that count, under the number of their sequence."""
    sides = _rows(y_true, "y_true"), _rows(y_pred, "y_pred")
    if len(sides[0]) != len(sides[1]):
        raise ValueError(f"y_true has {len(sides[0])} sequences but y_pred has {len(sides[1])}")
    if names is not None:
        if not is_ordered(names):
            raise ValueError(f"names must be a list of the labels, in order, not {names!r:.40}")
        names = list(copy_if_iterator(names))
    pairs = {}
    for number, (true, predicted) in enumerate(zip(*sides, strict=True)):
        if len(true) != len(predicted):
            raise ValueError(
                f"sequence {number} has {len(true)} true labels but {len(predicted)} predicted"
            )
        kept = [not isinstance(label, _NUMBERS) or label != IGNORED for label in true]
        if names is None and all(kept):
            pairs[number] = true, predicted
        elif any(kept) or not true:
            pairs[number] = (
                _kept_labels(number, true, kept, names),
                _kept_labels(number, predicted, kept, names),
            )
    return pairs


def _encode(y_true: _Labellings, y_pred: _Labellings, names: _Names) -> _Coded:
    pairs = _scored_rows(y_true, y_pred, names)
    reader, lengths = LabelReader("y_pred"), [len(true) for true, _ in pairs.values()]
    for side in 0, 1:
        for number, pair in pairs.items():
            reader.add(number, pair[side], len(pair[side]))
    if not sum(lengths):
        raise ValueError("there is no data to score: no sequence has a label")
    coded, offsets = reader.coded(), offsets_of(lengths)
    labels = in_order(coded.labels())
    codes = coded.allowed(labels).codes.reshape(2, -1)
    if len(vague := np.flatnonzero(codes.min(axis=0) < 0)):
        number = list(pairs)[locate(offsets, vague[0])[0]]
        raise ValueError(f"sequence {number} holds None or a set, and metrics need every label")
    return _Coded(labels, codes[0], codes[1], offsets)


def _report(names: list[Any], right: Ints, predicted: Ints, true: Ints) -> Report:
    """Build a report from the kinds of the right, the predicted and the true instances."""
    n = len(names)
    counts = [np.bincount(kinds, minlength=n).tolist() for kinds in (right, predicted, true)]
    return report_of({name: row for name, *row in zip(names, *counts, strict=True)})


def token_accuracy(y_true: _Labellings, y_pred: _Labellings, *, names: _Names = None) -> float:
    """Compute the share of positions whose label is right.

    Parameters
    ----------
    y_true, y_pred : iterable of lists
    names : list, optional
        The label that each integer stands for.

    Returns
    -------
    float
    """
    coded = _encode(y_true, y_pred, names)
    return float(np.mean(coded.true == coded.predicted))


def sequence_accuracy(y_true: _Labellings, y_pred: _Labellings, *, names: _Names = None) -> float:
    """Compute the share of sequences in which every label is right.

    Parameters
    ----------
    y_true, y_pred : iterable of lists
    names : list, optional
        The label that each integer stands for.

    Returns
    -------
    float
    """
    coded = _encode(y_true, y_pred, names)
    return float(np.mean(np.diff(offsets_of(coded.true != coded.predicted)[coded.offsets]) == 0))


def label_report(y_true: _Labellings, y_pred: _Labellings, *, names: _Names = None) -> Report:
    """Score each label, position by position.

    Parameters
    ----------
    y_true, y_pred : iterable of lists
    names : list, optional
        The label that each integer stands for.

    Returns
    -------
    Report
    """
    labels, true, predicted, _ = _encode(y_true, y_pred, names)
    return _report(labels, true[true == predicted], predicted, true)


def confusion_matrix(
    y_true: _Labellings,
    y_pred: _Labellings,
    *,
    labels: Sequence[Any] | None = None,
    names: _Names = None,
    normalize: str | None = None,
) -> NDArray[Any]:
    """Count the positions of each true label (row) and predicted label (column).

    Parameters
    ----------
    y_true, y_pred : iterable of lists
    labels : list, optional
        The rows and columns. By default `names`, or else all the labels that occur, sorted.
    names : list, optional
        The label that each integer stands for.
    normalize : {"true", "pred", "all"}, optional
        Give shares of each row, of each column, or of the whole.

    Returns
    -------
    ndarray of shape (labels, labels)
    """
    if normalize not in (None, "true", "pred", "all"):
        raise ValueError(f'normalize must be "true", "pred", "all" or None, not {normalize!r}')
    coded = _encode(y_true, y_pred, names)
    chosen = next(option for option in (labels, names, coded.labels) if option is not None)
    order = distinct_labels(
        list(copy_if_iterator(chosen)) if is_ordered(chosen) else None, "labels", MAX_LABELS
    )
    k = len(order)
    require_memory(16 * k * k, f"a matrix of {k:,} labels", "choose some with labels=")
    places = find_labels(coded.labels, order).astype(np.int64)
    rows, columns = places[coded.true], places[coded.predicted]
    cells = (rows * k + columns)[(rows >= 0) & (columns >= 0)]
    counts = np.bincount(cells, minlength=k * k).reshape(k, k)
    if normalize is None:
        return counts
    axis = {"true": 1, "pred": 0, "all": None}[normalize]
    return counts / np.maximum(counts.sum(axis=axis, keepdims=True), 1)


def _strict_scheme(parsed: Scheme, coded: _Coded, is_named: bool) -> Scheme:
    """Choose the scheme for strict scores, refusing one under which most true spans are lost."""
    n_spans = len(parsed.spans(coded.true, coded.offsets)[0])
    faults = {s.name: s.count_faults(coded.true, coded.offsets) for s in parsed.alternatives()}
    best = min(faults, key=faults.__getitem__)
    if not is_named:
        parsed = replace(parsed, name=best)
    is_sure = not is_named or (n_spans >= _ENOUGH_SPANS and not faults[best])
    if is_sure and 2 * faults[parsed.name] > n_spans:
        remedy = f"they follow {best}" if is_named else "name their scheme, or drop strict"
        raise ValueError(f"most of the true spans are ill-formed in {parsed.name}; {remedy}")
    return parsed


def span_report(
    y_true: _Labellings,
    y_pred: _Labellings,
    *,
    strict: bool = False,
    scheme: str = "auto",
    names: _Names = None,
    suffix: bool = False,
    outside: Any = "O",
) -> Report:
    """Score each kind of span. A span is right if its kind and both its ends are.

    Parameters
    ----------
    y_true, y_pred : iterable of lists
        Of tags; or of spans, as (start, stop, label) or as `SpanTagger.predict` gives them. A true
        span labelled None marks a stretch in which false spans do not count.
    strict : bool
        Count only well-formed spans, as seqeval's strict mode does. By default, as in conlleval,
        a stray I-X begins one.
    scheme : str
        How labels spell spans, as in `CRF.predict_spans`. "auto" is the scheme that the true
        labels follow best, and refuses plain labels.
    names : list, optional
        The label that each integer stands for.
    suffix : bool
        Tags are written PER-B, not B-PER.
    outside
        The label of positions in no span.

    Returns
    -------
    Report
    """
    y_true, y_pred = _rows(y_true, "y_true"), _rows(y_pred, "y_pred")
    first = next(itertools.chain.from_iterable([*y_true, *y_pred]), None)
    if scheme != "runs" and isinstance(first, tuple | list | Mapping | np.ndarray):
        if len(y_true) != len(y_pred):
            raise ValueError(f"y_true has {len(y_true)} texts but y_pred has {len(y_pred)}")
        return exact_matches((("", own) for own in _marked(y_true)), _marked(y_pred))
    labels, true, predicted, offsets = coded = _encode(y_true, y_pred, names)
    advice = _advice_for_plain_labels(labels, suffix, outside)
    parsed = Scheme.of(labels, scheme, advice, suffix=suffix, outside=outside)
    if strict and scheme != "runs":
        parsed = _strict_scheme(parsed, coded, is_named=scheme != "auto")
    wanted = np.array(parsed.spans(true, offsets, strict))
    found = np.array(parsed.spans(predicted, offsets, strict))
    _, i, j = np.intersect1d(wanted[0], found[0], assume_unique=True, return_indices=True)
    right = wanted[2, i][(wanted[:, i] == found[:, j]).all(axis=0)]
    return _report(parsed.names, right, found[2], wanted[2])


def _marked(rows: list[list[Any]]) -> list[list[Marked]]:
    marked = []
    for number, row in enumerate(rows):
        try:
            marked.append(list(map(fields_of, row)))
        except ValueError as error:
            raise BadText(number, None, str(error)) from None
    return marked


def _advice_for_plain_labels(labels: list[Any], suffix: bool, outside: Any) -> str:
    """Say what to do if the labels turn out not to be tags."""
    if all(isinstance(label, int) for label in labels):
        return "if integers stand for tags, list those in names="
    given, shown = {"suffix": suffix, "outside": outside}, spelling_of(labels)
    if changes := [
        f"{key}={value!r} or --{key}" for key, value in shown.items() if value != given[key]
    ]:
        return f"if they are tags, use {' and '.join(changes)}"
    return 'score plain labels one by one, or their runs with scheme="runs"'


def span_scores(
    y_true: _Labellings,
    y_pred: _Labellings,
    *,
    strict: bool = False,
    scheme: str = "auto",
    names: _Names = None,
    suffix: bool = False,
    outside: Any = "O",
    average: str = "micro",
) -> Scores:
    """Compute precision, recall and F1 over all spans.

    Parameters
    ----------
    y_true, y_pred, strict, scheme, names, suffix, outside
        As for `span_report`.
    average : {"micro", "macro", "weighted"}
        How to average over the kinds of span, as for `Report.average`.

    Returns
    -------
    Scores
    """
    report = span_report(
        y_true, y_pred, strict=strict, scheme=scheme, names=names, suffix=suffix, outside=outside
    )
    return report.average(average)


def span_f1(
    y_true: _Labellings,
    y_pred: _Labellings,
    *,
    strict: bool = False,
    scheme: str = "auto",
    names: _Names = None,
    suffix: bool = False,
    outside: Any = "O",
    average: str = "micro",
) -> float:
    """Compute F1 over all spans.

    Parameters
    ----------
    y_true, y_pred, strict, scheme, names, suffix, outside
        As for `span_report`.
    average : {"micro", "macro", "weighted"}
        How to average over the kinds of span, as for `Report.average`.

    Returns
    -------
    float
    """
    report = span_report(
        y_true, y_pred, strict=strict, scheme=scheme, names=names, suffix=suffix, outside=outside
    )
    return report.average(average).f1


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
        A function of an estimator, X and y.
    """
    if not callable(metric):
        raise ValueError(f"metric must be a function, such as metrics.span_f1, not {metric!r}")
    return functools.partial(_score, metric, options)


def _score(
    metric: Callable[..., float], options: dict[str, Any], model: Any, X: Any, y: Any
) -> float:
    return metric(y, model.predict(X), **options)
