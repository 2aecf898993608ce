import pytest


@pytest.fixture(autouse=True, scope="package")
def _one_k_means_thread():
    """On data this small, OpenMP's threads only wait for each other."""
    with pytest.importorskip("threadpoolctl").threadpool_limits(1, "openmp"):
        yield
