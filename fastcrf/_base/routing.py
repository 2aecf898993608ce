"""What scikit-learn asks of an estimator beyond its options. It is imported only when it calls."""

import inspect
from typing import Any, Self

import numpy as np

_ROUTED = ("fit", "score")


class MetadataRouting:
    """Lets scikit-learn's pipelines and searches pass on `sample_weight` and other arguments."""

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


def joinable(results: Any) -> Any:
    """A result for each sequence, to be returned by `predict`.

    `cross_val_predict` joins its folds with NumPy, which refuses lists of unequal lengths, and it
    has no hook for that. It alone is given a vector of objects.
    """
    frame = inspect.currentframe() if type(results) is list else None
    while frame is not None and frame.f_globals.get("__name__", "").startswith(
        ("fastcrf.", "sklearn.")
    ):
        if frame.f_code.co_name == "_fit_and_predict":
            return np.fromiter(results, object, len(results))
        frame = frame.f_back
    return results
