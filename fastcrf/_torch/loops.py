"""A loop over positions that a captured graph keeps as a loop, so that any length fits it."""

import functools
import warnings
from collections.abc import Callable

import torch
from torch import Tensor

# (state, the position's row, what all positions share) -> the next state
Step = Callable[[Tensor, Tensor, Tensor], Tensor]

# In these versions, `torch.compiler.is_exporting()` may be True in `torch.compile` too.
_DYNAMO_MISREPORTS = torch.__version__ < "2.13"


def is_exporting() -> bool:
    """Tell whether `torch.export`, `torch.jit.trace` or an ONNX exporter is recording this call."""
    return torch.jit.is_tracing() or _is_in_export()


def _is_in_export() -> bool:
    if _DYNAMO_MISREPORTS and torch.compiler.is_dynamo_compiling():
        return _is_dynamo_exporting()
    return torch.compiler.is_exporting()


def _is_dynamo_exporting() -> bool:
    from torch._dynamo.symbolic_convert import InstructionTranslator

    return InstructionTranslator.current_tx().export or torch.compiler.is_exporting()


# Dynamo is to run that function, not trace it. `assume_constant_result` would import the compiler.
_is_dynamo_exporting._dynamo_marked_constant = True  # type: ignore[attr-defined]


def states_of(step: Step, state: Tensor, rows: Tensor, shared: Tensor) -> Tensor:
    """Stack the state after each of the rows. TorchScript must be able to compile `step`."""
    if torch.jit.is_tracing():
        return _scripted(step)(state, rows, shared)
    if _is_in_export():
        return _scanned(step, state, rows, shared)
    return _loop(step)(state, rows, shared)


def _loop(step: Step) -> Step:
    def loop(state: Tensor, rows: Tensor, shared: Tensor) -> Tensor:
        states = []
        for j in range(rows.size(0)):
            state = step(state, rows[j], shared)
            states.append(state)
        return torch.stack(states)

    return loop


@functools.cache
def _scripted(step: Step) -> Step:
    with warnings.catch_warnings():  # whoever traces has been told that TorchScript is deprecated
        warnings.filterwarnings("ignore", ".*torch.jit.script")
        return torch.jit.script(_loop(step))


def _scanned(step: Step, state: Tensor, rows: Tensor, shared: Tensor) -> Tensor:
    from torch._higher_order_ops.scan import scan, scan_op

    def body(state: Tensor, row: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
        state = step(state, row, shared)
        return state, state.clone()  # results may not share memory

    state = state.contiguous()
    if torch.compiler.is_dynamo_compiling():  # a strict export
        return scan(lambda state, row: body(state, row, shared), state, rows)[1]
    if torch.onnx.is_in_onnx_export():  # it needs no gradient, and fails on that of a scan
        state, rows, shared = state.detach(), rows.detach(), shared.detach()
    # `scan` would start the compiler on the body, which loses track of sizes that may vary.
    return scan_op(body, [state], [rows], (shared,))[1]
