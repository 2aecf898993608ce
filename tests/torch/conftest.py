import contextlib
import importlib.util
import warnings

import pytest

from tests.conftest import DEVICE

if importlib.util.find_spec("torch") is None:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("torch", marks=pytest.mark.unchecked),
        pytest.param("triton", marks=[pytest.mark.unchecked, pytest.mark.slow]),
    ]
)
def backend(request):
    """Each back end's name. The test's tensors are on the GPU, if there is one."""
    import torch

    with warnings.catch_warnings():
        if request.param == "triton":
            pytest.importorskip("triton")
            # The interpreter computes in NumPy, which warns where a GPU just gives NaN or inf.
            warnings.filterwarnings("ignore", category=RuntimeWarning, module="triton|numpy")
        with contextlib.nullcontext() if DEVICE == "cpu" else torch.device(DEVICE):
            yield request.param
