"""Support scikit-learn's metadata routing and `cross_val_predict`, without importing it."""

import inspect
import itertools
from typing import Any, Self

import numpy as np

_ROUTED = ("fit", "score")


class MetadataRouting:
    """A mixin that lets scikit-learn's pipelines and searches pass on `sample_weight` and such."""

    _metadata_request: Any  # under this name, scikit-learn's `clone` copies it

    def get_metadata_routing(self) -> Any:
        """Tell scikit-learn which arguments `fit` and `score` take, and which are requested.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRequest
        """
        from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object

        if hasattr(self, "_metadata_request"):
            return get_routing_for_object(self._metadata_request)
        request = MetadataRequest(owner=type(self).__name__)
        for method in _ROUTED:
            for name in self._metadata(method):
                getattr(request, method).add_request(param=name, alias=None)
        return request

    def set_fit_request(self, **requests: bool | str | None) -> Self:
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

    def set_score_request(self, **requests: bool | str | None) -> Self:
        """Ask scikit-learn's metadata routing for arguments of `score`.

        Parameters
        ----------
        **requests : bool, str or None
            As for `set_fit_request`.

        Returns
        -------
        self
        """
        return self._request("score", requests)

    def _metadata(self, method: str) -> list[str]:
        names = inspect.signature(getattr(self, method)).parameters
        return [name for name in names if name not in ("X", "y")]

    def _request(self, method: str, requests: dict[str, bool | str | None]) -> Self:
        if unknown := requests.keys() - self._metadata(method):
            raise TypeError(f"{method} takes {self._metadata(method)}, and no {min(unknown)!r}")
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

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        is_join = function is np.concatenate and len(arguments) == 1 and not options
        if is_join and all(isinstance(fold, PerSequence) for fold in arguments[0]):
            return np.fromiter(itertools.chain.from_iterable(arguments[0]), object)
        return np.empty(0).__array_function__(function, (), arguments, options)


def joinable(results: Any) -> Any:
    """Prepare what `predict` returns for `cross_val_predict`, if it is a list of sequences."""
    is_nested = type(results) is list and results and not np.isscalar(results[0])
    return PerSequence(results) if is_nested else results
