"""Train and predict on a Dask cluster, for corpora that outgrow one machine."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterable
from typing import Any, TypeVar

from fastcrf._base.estimator import Estimator, fit_of, with_fit
from fastcrf._distributed import hmm, linear
from fastcrf._hmm.data.sequences import Several
from fastcrf._hmm.estimator import HMM, runs_on_cluster
from fastcrf._hmm.training.fitting import fit_hmm
from fastcrf._linear.fitting import fit_linear
from fastcrf._linear.solvers.table import SOLVERS
from fastcrf._linear.tagger import SequenceTagger

try:
    import distributed
    from dask import delayed
    from dask.bag import Bag
except ImportError as error:
    raise ImportError("fastcrf.dask needs Dask: pip install 'dask[distributed]'") from error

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


def _require_bag(data: Any, name: str = "data") -> None:
    if not isinstance(data, Bag):
        raise ValueError(f"{name} must be a dask.bag.Bag, not {_named(data)}")


def _is_in_a_task() -> bool:
    return hasattr(distributed.worker.thread_state, "execution_state")


def fit(
    model: _Model,
    data: Any,
    client: Any = None,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    sample_weight: Any = None,
    validation: Any = None,
) -> _Model:
    """Fit a model on data that stays on the workers.

    Parameters
    ----------
    model : CRF, MEMM or HMM
        The algorithm of the first two must be "auto", "sdca" or "lbfgs". An HMM must be a preset or
        have `emissions`.
    data : dask.bag.Bag
        Of tuples (x, y); for an HMM, of those or of sequences that are not tuples. Computing a
        partition again must give the same elements, as that is how a lost worker's share is
        restored.
    client : distributed.Client, optional
        By default the current one, or else one on this process's threads.
    checkpoint : path, optional
        As for the model's own `fit`; it is written on this machine.
    sample_weight : dask.bag.Bag, optional
        A number for each element of `data`, partitioned as that is.
    validation : dask.bag.Bag, optional
        Held-out elements like those of `data`, on which the fit stops early.

    Returns
    -------
    model
        Fitted in place, as by its own `fit`.
    """
    _require_bag(data)
    for name, bag in ("sample_weight", sample_weight), ("validation", validation):
        if bag is not None:
            _require_bag(bag, name)
    if sample_weight is not None and sample_weight.npartitions != data.npartitions:
        sizes = f"{sample_weight.npartitions} partitions, and data has {data.npartitions}"
        raise ValueError(f"sample_weight has {sizes}; partition them alike")
    if isinstance(model, SequenceTagger):
        names = [name for name, solver in SOLVERS.items() if solver.is_general]
        if model.algorithm not in names:
            choices = " or ".join(f'"{name}"' for name in names)
            raise ValueError(f"on Dask, algorithm must be {choices}, not {model.algorithm!r}")
    elif not runs_on_cluster(model):
        raise ValueError(f"fit takes a CRF, an MEMM or a built-in HMM, not {_named(model)}")
    if client is not None and not isinstance(client, distributed.Client):
        raise ValueError(f"client must be a distributed.Client, not {_named(client)}")
    with contextlib.ExitStack() as stack:
        if _is_in_a_task():  # which must give up its thread, or the fit's own tasks may never run
            own = stack.enter_context(distributed.worker_client())
            client = client or own
        if client is None:
            with contextlib.suppress(ValueError):
                client = distributed.get_client()
        if client is None:
            client = stack.enter_context(distributed.Client(**_PRIVATE_CLUSTER))
        bags = [data] if sample_weight is None else [data, sample_weight]
        held_out = None if validation is None else (validation, None)
        if isinstance(model, HMM):
            fit_hmm(model, hmm.RemoteData(client, bags, model), held_out, checkpoint)
        else:
            read = functools.partial(linear.read, client, bags)
            fit_linear(
                model, read, held_out, checkpoint, functools.partial(linear.hold_out, client)
            )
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
    copy = with_fit(model, fit_of(model)).set_params(n_jobs=1)
    return data.map_partitions(_predict, delayed(copy, traverse=False))


def _predict(part: Iterable[Any], model: Any) -> list[Any]:
    X = list(part)
    if any(isinstance(x, tuple) for x in X):
        raise ValueError("in a bag, a tuple is a pair (x, y); to predict, pass data.pluck(0)")
    return list(model.predict(Several(map(hmm.as_sequence, X)) if isinstance(model, HMM) else X))
