import importlib.util
import os
import signal

import hypothesis
import pytest

from fastcrf import _kernels

hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("quick")

DEVICE = "cpu"
if importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available():
    DEVICE = "cuda"
else:  # Triton reads this when it is first imported, which Transformers may do
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_configure():
    # A shell starts a background job with Ctrl-C ignored, and what the tests start inherits that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(params=_kernels.SUPPORTED)
def every_build(request, monkeypatch):
    monkeypatch.setattr(_kernels, "active", request.param)
    monkeypatch.setattr(_kernels, "narrows", False)


@pytest.fixture
def corpora():
    if not os.environ.get("FASTCRF_DATA"):
        pytest.skip("FASTCRF_DATA is not set")
