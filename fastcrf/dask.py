"""Train and predict on a Dask cluster, for corpora that outgrow one machine."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable
from typing import Any, TypeVar

from fastcrf._cluster import hidden, linear
from fastcrf._estimator import Estimator
from fastcrf._hmm.estimator import HMM
from fastcrf._linear.tagger import SequenceTagger

try:
    import distributed
    from dask import delayed
    from dask.bag import Bag
except ImportError as error:
    raise ImportError("fastcrf.dask needs Dask: pip install 'fastcrf[dask]'") from error

__all__ = ["fit", "predict"]

_PRIVATE_CLUSTER = {
    "processes": False,
    "protocol": "tcp://",
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},  # its health page, on any free port
    "set_as_default": False,
}
_Model = TypeVar("_Model", bound=Estimator)


def _named(value: Any) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}".removeprefix("builtins.")


def _require_bag(data: Any) -> None:
    if not isinstance(data, Bag):
        raise ValueError(f"data must be a dask.bag.Bag, not {_named(data)}")


def fit(
    model: _Model,
    data: Any,
    client: Any = None,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
) -> _Model:
    """Fit a model on data that stays on the workers.

    Parameters
    ----------
    model : CRF, MEMM or a built-in HMM
        The first two are fitted by L-BFGS, so their algorithm must be "auto" or "lbfgs".
    data : dask.bag.Bag
        Of tuples (x, y); for an HMM, of those or of sequences that are not tuples. Computing a
        partition again must give the same elements, as that is how a lost worker's share is
        restored.
    client : distributed.Client, optional
        By default the current one, or else one on this process's threads.
    checkpoint : path, optional
        As for the model's own `fit`; it is written on this machine.

    Returns
    -------
    model
        Fitted in place, as by its own `fit`.
    """
    _require_bag(data)
    if isinstance(model, SequenceTagger):
        if model.algorithm not in ("auto", "lbfgs"):
            raise ValueError(
                f'on Dask, algorithm must be "auto" or "lbfgs", not {model.algorithm!r}'
            )
    elif not isinstance(model, HMM) or not model._family_type.counts_in_kernel:
        raise ValueError(f"fit takes a CRF, an MEMM or a built-in HMM, not {_named(model)}")
    if client is not None and not isinstance(client, distributed.Client):
        raise ValueError(f"client must be a distributed.Client, not {_named(client)}")
    with contextlib.ExitStack() as stack:
        if client is None:
            with contextlib.suppress(ValueError):
                client = distributed.get_client()
        if client is None:
            client = stack.enter_context(distributed.Client(**_PRIVATE_CLUSTER))
        if isinstance(model, HMM):
            model._train(hidden.Remote(client, data, model), None, checkpoint)
        elif isinstance(model, SequenceTagger):
            model._train(functools.partial(linear.read, client, data), None, checkpoint)
    return model


def predict(model: Estimator, data: Any) -> Any:
    """Label each element of a bag, lazily.

    Parameters
    ----------
    model : estimator
        Any fitted one. It is copied as it is now, and sent to each worker once.
    data : dask.bag.Bag
        Of sequences, or for `MaxEnt` of samples. A tuple is taken for a pair (x, y), and refused.

    Returns
    -------
    dask.bag.Bag
        Of what the model's `predict` gives for each.
    """
    _require_bag(data)
    if not isinstance(model, Estimator):
        raise ValueError(f"predict takes a fitted fastcrf model, not {_named(model)}")
    copy = model._twin(model._require_fit()).set_params(n_jobs=1)
    return data.map_partitions(_predict, delayed(copy, traverse=False))


def _predict(part: Iterable[Any], model: Any) -> list[Any]:
    X = list(part)
    if any(isinstance(x, tuple) for x in X):
        raise ValueError("in a bag, a tuple is a pair (x, y); to predict, pass data.pluck(0)")
    return list(model.predict(list(map(hidden.as_sequence, X)) if isinstance(model, HMM) else X))
