"""`backend="auto"` on a GPU. Without one, the CPU poses as one, and Triton interprets."""

import sys
import types
import warnings

import pytest
import torch

import fastcrf._torch
from fastcrf._torch import choice, cpu
from fastcrf.torch import CRF
from tests.conftest import DEVICE

pytestmark = pytest.mark.unchecked


@pytest.fixture(autouse=True)
def first_use_of_a_gpu(monkeypatch):
    if DEVICE == "cpu":
        monkeypatch.setattr(choice, "_is_on_host", lambda tensor: False)
    choice._proven.cache_clear()
    choice._report.cache_clear()
    warnings.filterwarnings("ignore", category=RuntimeWarning, module="triton|numpy")


@pytest.fixture
def fused():
    pytest.importorskip("triton")
    from fastcrf._torch import fused

    return fused


def check_a_step(k=3, dtype=torch.float32):
    """Compare a loss, its gradients and a decoding with those of plain tensor operations."""
    found = []
    for backend in "auto", "torch":
        torch.manual_seed(0)
        layer = CRF(k, backend=backend).to(DEVICE)
        emissions = torch.randn(4, 2, k, device=DEVICE).to(dtype).requires_grad_()
        loss = layer(emissions, torch.randint(k, (4, 2), device=DEVICE))
        gradients = torch.autograd.grad(loss, [emissions, *layer.parameters()])
        found.append([loss, gradients, layer.decode_padded(emissions), torch.rand(1)])
    torch.testing.assert_close(*found)


def count_calls(monkeypatch, module):
    calls, gradient = [], module.gradient
    monkeypatch.setattr(module, "gradient", lambda *given: calls.append(1) or gradient(*given))
    return calls


@pytest.mark.slow
@pytest.mark.parametrize(("k", "dtype"), [(1, torch.float64), (45, torch.bfloat16)])
def test_it_takes_triton_after_one_trial(fused, monkeypatch, k, dtype):
    on_device, on_host = count_calls(monkeypatch, fused), count_calls(monkeypatch, cpu)
    for _ in range(2):
        check_a_step(k, dtype)
    assert (len(on_device), len(on_host)) == (1 + 2, 1)


def check_the_fallback(reason, k=3):
    with pytest.warns(UserWarning, match=f"to the CPU, as the Triton kernels {reason}") as caught:
        check_a_step(k)
    assert sum(warning.category is UserWarning for warning in caught) == 1
    check_a_step(k, torch.float64)  # a second warning would be an error


def test_without_triton_it_copies_to_the_cpu_and_says_so_once(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "fastcrf._torch.fused", raising=False)
    monkeypatch.delattr(fastcrf._torch, "fused", raising=False)
    on_host = count_calls(monkeypatch, cpu)
    check_the_fallback("cannot run there .ModuleNotFoundError")
    assert len(on_host) == 2


def test_kernels_that_refuse_the_number_of_tags_are_not_chosen(fused, monkeypatch):
    monkeypatch.setattr(fused, "MAX_LABELS", 2)
    check_the_fallback("cannot run there .*at most 2 tags")


@pytest.mark.parametrize("name", ["gradient", "marginals", "viterbi"])
def test_kernels_that_give_a_wrong_result_are_not_chosen(monkeypatch, name):
    right = getattr(cpu, name)

    def wrong(*given):
        result = right(*given)
        return result._replace(table=1.01 * result.table) if name == "gradient" else result.flip(1)

    monkeypatch.setattr(
        choice, "_fused", lambda: types.SimpleNamespace(**vars(cpu) | {name: wrong})
    )
    check_the_fallback("gave a wrong result")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_the_first_use_may_be_in_a_compiled_graph(fused, monkeypatch):
    on_device = count_calls(monkeypatch, fused)
    layer = CRF(3).to(DEVICE)
    inputs = torch.randn(4, 2, 3, device=DEVICE), torch.randint(3, (4, 2), device=DEVICE)
    loss = torch.compile(layer, fullgraph=True, backend="aot_eager")(*inputs)
    assert len(on_device) == 2
    torch.testing.assert_close(loss, layer(*inputs))
