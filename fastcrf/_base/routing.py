"""Support scikit-learn's metadata routing and `cross_val_predict`, without importing it."""

import inspect
import itertools
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from fastcrf._labels.values import find_labels, in_order

_ROUTED = ("fit", "score", "predict", "predict_proba")
_ALWAYS_REQUESTED = "lengths"  # without it, stacked sequences would be read as one

Request = bool | str | None


class MetadataRouting:
    """A mixin that lets scikit-learn's pipelines and searches pass on `sample_weight` and such."""

    _metadata_request: Any  # under this name, scikit-learn's `clone` copies it

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn which arguments each method takes, and which are requested.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRequest
            At first only an HMM's `lengths` is requested.
        """
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        if hasattr(self, "_metadata_request"):
            return get_routing_for_object(self._metadata_request)
        request = MetadataRequest(owner=type(self).__name__)
        for method in _ROUTED:
            for name in self._metadata(method):
                alias = True if name == _ALWAYS_REQUESTED else None
                getattr(request, method).add_request(param=name, alias=alias)
        return request

    def set_fit_request(self, **requests: Request) -> Self:
        """Ask scikit-learn's metadata routing for arguments of `fit`.

        Parameters
        ----------
        **requests : bool, str or None
            Such as ``sample_weight=True``. A string is the name under which it is passed.

        Returns
        -------
        self
        """
        return self._request("fit", requests)

    def set_score_request(self, **requests: Request) -> Self:
        """Ask for arguments of `score`, as `set_fit_request` does for `fit`."""
        return self._request("score", requests)

    def set_predict_request(self, **requests: Request) -> Self:
        """Ask for arguments of `predict`, as `set_fit_request` does for `fit`."""
        return self._request("predict", requests)

    def set_predict_proba_request(self, **requests: Request) -> Self:
        """Ask for arguments of `predict_proba`, as `set_fit_request` does for `fit`."""
        return self._request("predict_proba", requests)

    def _metadata(self, method: str) -> list[str]:
        """List a method's arguments other than the data, or none if there is no such method."""
        if not hasattr(self, method):
            return []
        names = inspect.signature(getattr(self, method)).parameters
        return [name for name in names if name not in ("X", "y")]

    def _request(self, method: str, requests: dict[str, Request]) -> Self:
        if unknown := requests.keys() - (names := self._metadata(method)):
            raise TypeError(f"{method} takes {names}, and no {min(unknown)!r}")
        request = self.get_metadata_routing()
        for name, alias in requests.items():
            getattr(request, method).add_request(param=name, alias=alias)
        self._metadata_request = request
        return self


class PerSequence(list[Any]):
    """A list with a result for each sequence, which `np.concatenate` can join to others.

    `cross_val_predict` joins its folds that way, and NumPy refuses plain lists whose rows differ in
    length. Every other NumPy function treats this as the list that it is.
    """

    classes: tuple[Any, ...] = ()  # the labels of the results' columns, if they are probabilities

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        is_join = function is np.concatenate and len(arguments) == 1 and not options
        if is_join and all(isinstance(fold, PerSequence) for fold in arguments[0]):
            return np.fromiter(_joined(arguments[0]), object)
        return np.empty(0).__array_function__(function, (), arguments, options)


def _joined(folds: list[PerSequence]) -> Iterator[Any]:
    """Yield every fold's results. A label that a fold's model never met gets a column of zeros."""
    if all(fold.classes == folds[0].classes for fold in folds):
        yield from itertools.chain.from_iterable(folds)
        return
    classes = in_order(dict.fromkeys(label for fold in folds for label in fold.classes))
    for fold in folds:
        columns = find_labels(list(fold.classes), classes)
        for probabilities in fold:
            widened = np.zeros((len(probabilities), len(classes)))
            widened[:, columns] = probabilities
            yield widened


def joinable(results: Any, classes: Iterable[Any] = ()) -> Any:
    """Prepare results for `cross_val_predict`, if they are a list with one for each sequence.

    For probabilities, `classes` gives the labels of their columns.
    """
    if type(results) is not list or not results or np.isscalar(results[0]):
        return results
    fold = PerSequence(results)
    fold.classes = tuple(classes)
    return fold
