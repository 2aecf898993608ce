"""The `torch.library` operators, which `torch.compile` keeps whole, and their derivatives.

Each takes the three tensors of a `Batch` first, and the name of a back end last. Tags are integers
in the shape of `kept`, or booleans in the shape of the emissions that mark the candidates.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fastcrf._torch.backend import Batch, Gradient
from fastcrf._torch.choice import backend_for
from fastcrf._torch.loops import is_exporting


def log_likelihoods(batch: Batch, tags: Tensor, backend: str) -> Tensor:
    """Compute each sequence's log-likelihood. The backward pass reruns the recursions, weighted."""
    return _call("log_likelihoods", _log_likelihoods, *batch, tags, backend=backend)


def total_log_likelihood(batch: Batch, tags: Tensor, backend: str) -> Tensor:
    """Compute the total log-likelihood.

    Its gradient is known up to a factor, so the same sweep finds it.
    """
    learns = batch.emissions.requires_grad or batch.table.requires_grad
    if not (learns and torch.is_grad_enabled()) or is_exporting():
        return log_likelihoods(batch, tags, backend).sum()
    if _is_eager(batch.emissions):
        return _EagerTotal.apply(*batch, tags, None, backend)
    return torch.ops.fastcrf.total_log_likelihood(*batch, tags, None, backend)[0]


def marginals(batch: Batch, backend: str) -> Tensor:
    return _call("marginals", _marginals, *(x.detach() for x in batch), backend=backend)


def viterbi(batch: Batch, backend: str) -> Tensor:
    return _call("viterbi", _viterbi, *(x.detach() for x in batch), backend=backend)


def _call(name: str, function: Callable[..., Tensor], *tensors: Tensor, backend: str) -> Tensor:
    """Call an operator or, for an export that must run without fastcrf, plain tensor operations."""
    if is_exporting():
        return function(*tensors, "torch")
    return getattr(torch.ops.fastcrf, name)(*tensors, backend)


def _is_eager(tensor: Tensor) -> bool:
    """Tell whether this is an ordinary tensor with values, whose operations are not recorded."""
    if torch.compiler.is_compiling() or torch.overrides.has_torch_function((tensor,)):
        return False
    return type(tensor) is Tensor and not tensor.is_meta


def _centred(batch: Batch) -> Batch:
    """Shift the emissions to make log Z small, so that a difference of two keeps its digits."""
    emissions = batch.emissions.to(batch.table.dtype)
    tops = emissions.detach().amax(2, keepdim=True)
    tops = tops.masked_fill(~(tops < tops.new_full((), batch.score_limit())), torch.nan)
    return Batch(emissions - tops.masked_fill(~batch.kept.unsqueeze(2), 0.0), *batch[1:])


def _log_likelihoods(
    emissions: Tensor, table: Tensor, kept: Tensor, tags: Tensor, backend: str
) -> Tensor:
    batch = Batch(emissions, table, kept)
    find = backend_for(backend, batch).log_likelihoods
    if tags.dtype != torch.bool:
        return find(batch, tags)
    batch = _centred(batch)
    return find(batch, None) - find(batch.restricted(tags), None)


def _total_log_likelihood(
    emissions: Tensor,
    table: Tensor,
    kept: Tensor,
    tags: Tensor,
    weights: Tensor | None,
    backend: str,
) -> Gradient:
    batch = Batch(emissions, table, kept)
    find = backend_for(backend, batch).gradient
    if tags.dtype != torch.bool:
        return find(batch, tags, weights)
    batch = _centred(batch)
    free, clamped = find(batch, None, weights), find(batch.restricted(tags), None, weights)
    return Gradient(*map(torch.sub, free, clamped))


def _marginals(emissions: Tensor, table: Tensor, kept: Tensor, backend: str) -> Tensor:
    batch = Batch(emissions, table, kept)
    return backend_for(backend, batch).marginals(batch)


def _viterbi(emissions: Tensor, table: Tensor, kept: Tensor, backend: str) -> Tensor:
    batch = Batch(emissions, table, kept)
    return backend_for(backend, batch).viterbi(batch)


def _refuse_second_derivatives() -> None:
    if torch.is_grad_enabled():  # or else they would be silently 0
        raise RuntimeError("fastcrf.torch.CRF has no second derivatives; drop create_graph")


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.backend = inputs
    ctx.save_for_backward(*(x.detach().clone() for x in tensors))  # the caller may refill them


def _weighted_gradient(ctx: Any, slopes: Tensor) -> tuple[Tensor | None, ...]:
    _refuse_second_derivatives()
    found = torch.ops.fastcrf.total_log_likelihood(*ctx.saved_tensors, slopes, ctx.backend)
    return found[1], found[2], None, None, None


def _save_gradient(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output[1:])


def _scaled_gradient(ctx: Any, slope: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    _refuse_second_derivatives()
    if slope is None:
        return (None,) * 6
    emissions, table = ctx.saved_tensors
    return slope * emissions, slope * table, None, None, None, None


class _EagerTotal(torch.autograd.Function):
    """The total log-likelihood without the dispatcher, which is a fifth of a step on few labels."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        total, *gradients = _total_log_likelihood(*inputs)
        ctx.save_for_backward(*gradients)
        return total

    backward = staticmethod(_scaled_gradient)


def _register(
    function: Callable[..., Any], signature: str, fake: Callable[[Tensor, Tensor], Any]
) -> None:
    """Register an operator. `custom_op` would cost more for each call, and import the compiler."""
    name = f"fastcrf::{function.__name__.removeprefix('_')}"
    schema = f"(Tensor emissions, Tensor table, Tensor kept, {signature}"
    torch.library.define(name, schema, tags=(torch.Tag.pt2_compliant_tag,))
    torch.library.impl(name, "default", function)
    torch.library.register_fake(name, lambda emissions, table, *_: fake(emissions, table))


_register(
    _log_likelihoods,
    "Tensor tags, str backend) -> Tensor",
    lambda emissions, table: table.new_empty(emissions.shape[:1]),
)
_register(
    _total_log_likelihood,
    "Tensor tags, Tensor? weights, str backend) -> (Tensor, Tensor, Tensor)",
    lambda emissions, table: tuple(map(table.new_empty, [(), emissions.shape, table.shape])),
)
_register(
    _marginals,
    "str backend) -> Tensor",
    lambda emissions, table: table.new_empty(emissions.shape),
)
_register(
    _viterbi,
    "str backend) -> Tensor",
    lambda emissions, table: table.new_empty(emissions.shape[:2], dtype=torch.int64),
)
torch.library.register_autograd(
    "fastcrf::log_likelihoods", _weighted_gradient, setup_context=_save_inputs
)
torch.library.register_autograd(
    "fastcrf::total_log_likelihood", _scaled_gradient, setup_context=_save_gradient
)
