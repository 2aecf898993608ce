"""The Triton kernels compile, as the back end launches them, and it refuses what they cannot do."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

triton = pytest.importorskip("triton")

from triton.runtime.jit import mangle_type  # noqa: E402

from fastcrf._torch import fused, kernels  # noqa: E402
from fastcrf.torch import CRF  # noqa: E402

pytestmark = pytest.mark.unchecked


class Recorder:
    """Stands in for a kernel, and notes how it is launched."""

    def __init__(self, name, launches):
        self.name, self.launches = name, launches
        self.parameters = getattr(kernels, name).arg_names

    def __getitem__(self, grid):
        return self.launch

    def launch(self, *arguments, num_warps, enable_fp_fusion, **constants):
        given = dict(zip(self.parameters, arguments, strict=False))
        constants |= {name: None for name, value in given.items() if value is None}
        # A real launch makes a constant of a stride of 1.
        constants |= {name: 1 for name in given if name.endswith("_stride") and given[name] == 1}
        types = {
            name: "constexpr" if name in constants else mangle_type(given[name])
            for name in self.parameters
        }
        options = {"num_warps": num_warps, "enable_fp_fusion": enable_fp_fusion}
        self.launches.append([self.name, types, constants, options])


@pytest.mark.slow
def test_they_compile_for_sm_80_and_sm_90(monkeypatch, tmp_path):
    launches = []
    for name in "recur", "count", "trace_back":
        monkeypatch.setattr(kernels, name, Recorder(name, launches))
    most = min(fused.MAX_LABELS, 256)
    small, large = (CRF(k, backend="triton", validate=False) for k in (9, most))
    tags = torch.zeros(2, 2).long()
    small(torch.zeros(2, 2, 9).half(), tags)
    small.decode_padded(torch.zeros(2, 2, 9).bfloat16())
    small.marginals(torch.zeros(2, 2, 9).double())
    large(torch.zeros(2, 2, most), tags)

    environment = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    result = subprocess.run(
        [sys.executable, Path(__file__).with_name("compile_kernels.py"), kernels.__file__],
        input=json.dumps(launches),
        capture_output=True,
        text=True,
        env=environment,
    )
    assert (result.returncode, result.stderr) == (0, "")
    binaries = [line.split() for line in result.stdout.splitlines()]
    assert len(binaries) == 2 * len(launches)
    assert {name for name, size in binaries if int(size)} == {"recur", "count", "trace_back"}


def test_too_many_labels_are_refused():
    k = fused.MAX_LABELS + 1
    with pytest.raises(ValueError, match=f"at most {k - 1} tags"):
        CRF(k, backend="triton").decode(torch.zeros(1, 1, k))


@pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels are not interpreted")
def test_the_cpu_is_refused_outside_the_interpreter(monkeypatch):
    monkeypatch.setattr(kernels, "recur", triton.JITFunction(kernels.recur.fn))
    with pytest.raises(ValueError, match="on a CUDA device, not on cpu"):
        CRF(2, backend="triton").decode(torch.zeros(1, 1, 2))
