"""scikit-learn's metrics over all positions. Each takes lists of labellings, and its keywords."""

from typing import Any

from sklearn import metrics as _sklearn

from fastcrf.compat.sklearn_crfsuite.utils import flatten


def flat_accuracy_score(y_true: Any, y_pred: Any) -> float:
    """Compute the share of positions that are right."""
    return _sklearn.accuracy_score(flatten(y_true), flatten(y_pred))


def flat_precision_score(y_true: Any, y_pred: Any, **kwargs: Any) -> Any:
    """Compute `precision_score`."""
    return _sklearn.precision_score(flatten(y_true), flatten(y_pred), **kwargs)


def flat_recall_score(y_true: Any, y_pred: Any, **kwargs: Any) -> Any:
    """Compute `recall_score`."""
    return _sklearn.recall_score(flatten(y_true), flatten(y_pred), **kwargs)


def flat_f1_score(y_true: Any, y_pred: Any, **kwargs: Any) -> Any:
    """Compute `f1_score`."""
    return _sklearn.f1_score(flatten(y_true), flatten(y_pred), **kwargs)


def flat_fbeta_score(y_true: Any, y_pred: Any, beta: float, **kwargs: Any) -> Any:
    """Compute `fbeta_score`."""
    return _sklearn.fbeta_score(flatten(y_true), flatten(y_pred), beta=beta, **kwargs)


def flat_classification_report(y_true: Any, y_pred: Any, labels: Any = None, **kwargs: Any) -> Any:
    """Make a `classification_report`."""
    return _sklearn.classification_report(flatten(y_true), flatten(y_pred), labels=labels, **kwargs)


def sequence_accuracy_score(y_true: Any, y_pred: Any) -> float:
    """Compute the share of sequences that are wholly right, or 0 if there are none."""
    matches = [list(a) == list(b) for a, b in zip(y_true, y_pred, strict=True)]
    return sum(matches) / max(len(matches), 1)
