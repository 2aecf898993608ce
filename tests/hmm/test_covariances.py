"""The floor under covariance matrices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastcrf import HMM, ConvergenceWarning
from fastcrf._hmm.families.covariances import checked, floored
from fastcrf.emissions import Gaussian


def test_a_matrix_that_is_singular_but_for_rounding_is_barely_changed():
    matrix = np.array([[1, 1 - 1e-15], [1 - 1e-15, 1]])
    result = floored(matrix, np.full(2, 1e-30))
    assert_allclose(checked(result, "covars"), matrix, rtol=1e-9)


@pytest.mark.parametrize("lags", [0, 1])
def test_a_state_that_collapses_along_any_direction_gives_a_warning(lags):
    X = np.random.default_rng(0).normal(size=(400, 2))
    X[200:, 1] = 5 * X[200:, 0]
    hmm = HMM(emissions=Gaussian(covariance_type="full", lags=lags))
    with pytest.warns(ConvergenceWarning, match="fell to its floor"):
        hmm.fit(X, [0] * 200 + [1] * 200)
