import os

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


@pytest.fixture(params=_kernels.SUPPORTED)
def every_build(request, monkeypatch):
    monkeypatch.setattr(_kernels, "active", request.param)
    monkeypatch.setattr(_kernels, "narrows", False)


@pytest.fixture
def corpora():
    if not os.environ.get("FASTCRF_DATA"):
        pytest.skip("FASTCRF_DATA is not set")
