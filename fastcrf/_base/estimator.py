"""What every estimator shares: scikit-learn's conventions, pickling, saving and loading."""

from __future__ import annotations

import abc
import inspect
import numbers
from typing import IO, Any, ClassVar, Self, TypeVar

from fastcrf._base.archive import Arrays, from_json, read_archive, to_json, write_archive
from fastcrf._base.registration import Registration
from fastcrf._base.routing import MetadataRouting
from fastcrf._core.arrays import realigned
from fastcrf._core.errors import NotFittedError
from fastcrf._core.files import PathOrFile
from fastcrf._core.read_only import ReadOnlyDict, ReadOnlyList


class Configurable(MetadataRouting):
    """An object whose options are its constructor's arguments. An option may itself have some."""

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        parameters = inspect.signature(cls).parameters.values()
        return {p.name: p.default for p in parameters if p.kind is not p.VAR_KEYWORD}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Get the options.

        Parameters
        ----------
        deep : bool
            Include those of an option that is an estimator, under names such as ``model__c2``.

        Returns
        -------
        dict
        """
        params = {name: getattr(self, name) for name in self._defaults()}
        for name, part in list(params.items()):
            if deep and isinstance(part, Configurable):
                params |= {f"{name}__{key}": value for key, value in part.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set options, which take effect at the next `fit`.

        Parameters
        ----------
        **params
            Any that `get_params` gives.

        Returns
        -------
        self
        """
        known = self._defaults()
        own = {name: value for name, value in params.items() if "__" not in name}
        if unknown := {name.partition("__")[0] for name in params} - known.keys():
            kind = type(self).__name__
            raise ValueError(f"{kind} has no option {min(unknown)!r}; it has {', '.join(known)}")
        vars(self).update(own)
        for key in sorted(params.keys() - own.keys()):
            name, _, inner = key.partition("__")
            self._part(name).set_params(**{inner: params[key]})
        return self

    def _part(self, name: str) -> Configurable:
        """Get the option whose own options are to be set."""
        if not isinstance(part := getattr(self, name), Configurable):
            raise ValueError(f"{name} is {part!r:.40}, which has no options to set")
        return part


class Estimator(Configurable, abc.ABC):
    """The base of all estimators. Constructors only store options, and `fit` sets `_fitted`."""

    _kinds: ClassVar[dict[str, type[Estimator]]] = {}  # by the name in a saved file
    _kind: ClassVar[str]
    _registration: ClassVar[Registration]
    _needs_y: ClassVar[bool] = True
    _fitted: Any = None
    _reading: dict[str, Any] | None = None  # which columns of a file the command line trained on

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            cls._kind, cls._registration = kind, Registration(cls, kind)

    @abc.abstractmethod
    def _dump(self) -> tuple[dict[str, Any], Arrays]:
        """Return the fitted state, in a form that does not depend on the build."""

    @abc.abstractmethod
    def _restore(self, document: dict[str, Any], arrays: Arrays) -> None:
        """Check the state that `_dump` gave, and make it this estimator's fit."""

    def save(self, path: PathOrFile) -> None:
        """Write the fitted model, for `fastcrf.load`. The file holds no pickle.

        Parameters
        ----------
        path : str, path-like or binary file
            A path is replaced in one step; if saving fails, an earlier file there is intact. An
            open file is written from where it stands, and stays open.
        """
        write_model(self, path, {}, {})

    @property
    def converged_(self) -> bool:
        """Whether `tol` or the validation data, rather than `max_iter`, ended the fit."""
        return bool(self._require_fit().converged)

    @property
    def n_iter_(self) -> int:
        """How many iterations the fit took; for an HMM, those of its best restart."""
        return len(self._require_fit().history)

    @property
    def history_(self) -> list[dict[str, Any]]:
        """A dict for each iteration, with its `iteration`, `algorithm` and `seconds` so far.

        A tagger's also has the `objective`, and the `distance` that is compared with `tol`; these
        are None where the solver did not measure them. An HMM's has the `log_likelihood`, the
        `log_posterior`, and the `gain` that is compared with `tol`. Held-out data adds its scores.
        """
        return ReadOnlyList(map(ReadOnlyDict, self._require_fit().history))

    def __repr__(self) -> str:
        shown = {name: repr(value) for name, value in self.get_params(deep=False).items()}
        changed = [
            f"{name}={shown[name]}"
            for name, default in self._defaults().items()
            if shown[name] != repr(default)
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_fitted": None if self._fitted is None else self._dump()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _fitted=None)
        if state["_fitted"] is not None:
            document, arrays = state["_fitted"]
            self._restore(document, realigned(arrays))

    def __dask_tokenize__(self) -> Any:
        return dask_token(self, self.__getstate__())

    def __sklearn_is_fitted__(self) -> bool:
        return self._fitted is not None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        # Not a "classifier": scikit-learn would try to stratify folds by whole sequences.
        return Tags(None, TargetTags(self._needs_y), input_tags=InputTags(two_d_array=False))

    def _require_fit(self) -> Any:
        if self._fitted is None:
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
        return self._fitted


# For fastcrf's other packages. These are functions so that estimators gain no public method.

AnyEstimator = TypeVar("AnyEstimator", bound=Estimator)


def dask_token(estimator: object, state: Any) -> Any:
    """Compute the token by which Dask identifies an estimator.

    By default Dask would see only the fields of a dataclass, and not the fit.
    """
    from dask.base import normalize_token

    return normalize_token((type(estimator), state))


def fit_of(estimator: Estimator) -> Any:
    return estimator._require_fit()


def with_fit(estimator: AnyEstimator, fit: Any) -> AnyEstimator:
    """Copy an estimator with its options, and give the copy this fit, or with None no fit."""
    copy = object.__new__(type(estimator))
    vars(copy).update(vars(estimator), _fitted=fit)
    return copy


def reading_of(estimator: Estimator) -> dict[str, Any] | None:
    return estimator._reading


def set_reading(estimator: Estimator, reading: dict[str, Any]) -> None:
    estimator._reading = reading


def write_model(
    estimator: Estimator, path: PathOrFile, notes: dict[str, Any], more: Arrays
) -> None:
    """Save an estimator. A checkpoint adds `notes` to its document, and `more` to its arrays."""
    document, arrays = estimator._dump()
    description = describe(estimator, arrays)
    if estimator._reading is not None:
        document["reading"] = estimator._reading
    write_archive(path, {**description, **document, **notes}, arrays | more)


def describe(estimator: Estimator, arrays: Arrays) -> dict[str, Any]:
    """Convert an estimator's kind and options to JSON. Large options are added to `arrays`."""
    kind = estimator._kind
    params = {name: getattr(estimator, name) for name in Estimator._kinds[kind]._defaults()}
    if not isinstance(params.get("random_state", 0), numbers.Integral):
        params["random_state"] = None  # a generator has no saved form
    options = {
        name: {"estimator": describe(v, arrays)} if isinstance(v, Estimator) else to_json(v, arrays)
        for name, v in params.items()
    }
    return {"kind": kind, "options": options}


def construct(description: dict[str, Any], arrays: Arrays) -> Estimator:
    """Build an unfitted estimator from what `describe` gave."""
    options = {
        name: construct(v["estimator"], arrays)
        if isinstance(v, dict) and "estimator" in v
        else from_json(v, arrays)
        for name, v in description["options"].items()
    }
    if (kind := description["kind"]) not in Estimator._kinds:
        raise ValueError(f"its kind is {kind!r}; define that class first, or upgrade")
    return Estimator._kinds[kind](**options)


def read_model(file: IO[bytes]) -> Estimator:
    document, arrays = read_archive(file)
    estimator = construct(document, arrays)
    restore(estimator, document, arrays)
    estimator._reading = document.get("reading")
    return estimator


def restore(estimator: Estimator, document: dict[str, Any], arrays: Arrays) -> None:
    """Give an estimator the fit in a file, after checking the record that every kind keeps."""
    record = document["fit"]
    history = record["history"]
    if type(history) is not list or not all(map(_is_iteration, history)):
        raise ValueError("its history is damaged")
    figures = record.get("objective"), record.get("gap")
    if record["converged"] not in (True, False) or not all(map(_is_number, figures)):
        raise ValueError("its record of the fit is damaged")
    estimator._restore(document, arrays)


def _is_number(value: Any) -> bool:
    return value is None or type(value) is float or (type(value) is int and abs(value) < 2**63)


def _is_iteration(entry: Any) -> bool:
    return (
        type(entry) is dict
        and type(entry.get("iteration")) is int
        and all(_is_number(v) or type(v) in (str, bool) for v in entry.values())
    )
