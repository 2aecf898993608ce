"""Find the back end that a name stands for. On a GPU, "auto" first tries the Triton kernels."""

import functools

import numpy as np
import torch
from torch import Tensor

from fastcrf._core.errors import warn
from fastcrf._core.limits import one_of
from fastcrf._torch import cpu, plain
from fastcrf._torch.backend import Backend, Batch

BACKENDS = ("auto", "cpu", "triton", "torch")


def backend_for(name: str, batch: Batch) -> Backend:
    name, emissions = one_of(name, "backend", BACKENDS), batch.emissions
    if name == "cpu" or (name == "auto" and _is_on_host(emissions)):
        return cpu
    if name == "torch" or not batch.kept.numel():  # Triton's kernels load a first position
        return plain
    if name == "triton":
        return _fused()
    return _proven(emissions.device, emissions.shape[2], emissions.dtype, batch.table.dtype)


def _is_on_host(tensor: Tensor) -> bool:
    return tensor.is_cpu


def _fused() -> Backend:
    try:
        from fastcrf._torch import fused
    except ModuleNotFoundError as error:
        error.add_note('backend="triton" needs Triton: pip install triton')
        raise
    return fused


@functools.cache
def _proven(device: torch.device, k: int, scores: torch.dtype, table: torch.dtype) -> Backend:
    """Choose Triton if it agrees with the CPU engine. Each argument changes the compiled code."""
    try:
        kernels = _fused()
        found = _trial(kernels, device, k, scores, table)
    except Exception as error:  # a compiler or a driver may raise anything
        reason = f"cannot run there ({type(error).__name__}: {error!s:.200})"
    else:
        expected = _trial(cpu, torch.device("cpu"), k, scores, table)
        pairs = zip(found, expected, strict=True)
        if all(torch.allclose(a, b, rtol=1e-4, atol=1e-4) for a, b in pairs):
            return kernels
        reason = "gave a wrong result there"
    _report(device, reason)
    return cpu


@functools.cache
def _report(device: torch.device, reason: str) -> None:
    warn(
        f"the CRF layer copies its scores from {device} to the CPU, as the Triton kernels "
        f'{reason}; to choose for yourself, pass backend="cpu" or "torch"'
    )


def _trial(
    backend: Backend, device: torch.device, k: int, scores: torch.dtype, table: torch.dtype
) -> list[Tensor]:
    """Run every kernel on a batch with holes, an empty sequence and a forbidden transition."""
    rng = np.random.default_rng(0)  # PyTorch's generator is the user's
    shape = 3, 20  # long enough for two stretches of the kernel `count`
    kept = rng.random(shape) < [[1.0], [0.6], [0.0]]
    # Sums of eighths are exact in any precision, so every back end breaks a tie alike.
    emissions, weights = rng.integers(-16, 16, (*shape, k)) / 8, rng.integers(-8, 8, (k + 2, k)) / 8
    tags = rng.integers(max(k - 1, 1), size=shape)
    weights[0, max(k - 1, 1) :] = -np.inf
    batch = Batch(
        torch.from_numpy(emissions).to(scores).to(device),
        torch.from_numpy(weights).to(table).to(device),
        torch.from_numpy(kept).to(device),
    )
    gradient = backend.gradient(batch, torch.from_numpy(tags).to(device), None)
    return [x.cpu() for x in (*gradient, backend.marginals(batch), backend.viterbi(batch))]
