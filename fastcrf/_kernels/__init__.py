"""Choose among the compiled builds of the engine."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
from typing import TYPE_CHECKING, Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

if TYPE_CHECKING:
    from fastcrf._kernels.engine import Engine

if importlib.util.find_spec("fastcrf._kernels.simd.cpu") is None:
    raise ImportError(
        "fastcrf's kernels are not compiled in this checkout. Run `pip install -e .` in it, "
        "or `pip install .` and then import fastcrf from another folder."
    )

_CACHE_LINE = 64
SUPPORTED: tuple[str, ...] = tuple(
    name
    for name in importlib.import_module("fastcrf._kernels.simd.cpu").instruction_sets()
    if importlib.util.find_spec(f"fastcrf._kernels.{name}_64")
)
active = os.environ.get("FASTCRF_ISA") or SUPPORTED[-1]
if active not in SUPPORTED:
    raise ImportError(f"FASTCRF_ISA is {active!r}, but this machine runs {', '.join(SUPPORTED)}")
narrows = "avx2" in SUPPORTED and not os.environ.get("FASTCRF_ISA")


@functools.cache
def _build(instruction_set: str, bits: int) -> Engine:
    return cast("Engine", importlib.import_module(f"fastcrf._kernels.{instruction_set}_{bits}"))


def engine_for(bits: int, n_labels: int) -> Engine:
    """The build for this precision and number of labels."""
    # Rows that fit half a register gain nothing from AVX-512 but twice the memory traffic.
    if active == "avx512" and narrows and n_labels * bits <= 256:
        return _build("avx2", bits)
    return _build(active, bits)


def aligned_zeros(size: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """A vector of zeros that starts on a cache line, as padded rows must."""
    itemsize = np.dtype(dtype).itemsize
    memory = np.zeros(size + _CACHE_LINE // itemsize, dtype)
    skipped = -memory.ctypes.data % _CACHE_LINE // itemsize
    return memory[skipped : skipped + size]


def stacked_zeros(count: int, size: int, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """`count` vectors of at least `size` zeros, each starting on a cache line."""
    return aligned_zeros(count * (size + -size % 16), dtype).reshape(count, -1)
