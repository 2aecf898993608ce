"""The floor under covariance matrices."""

import numpy as np
from numpy.testing import assert_allclose

from fastcrf._hmm.families.covariances import checked, floored


def test_a_matrix_that_is_singular_but_for_rounding_is_barely_changed():
    matrix = np.array([[1, 1 - 1e-15], [1 - 1e-15, 1]])
    result = floored(matrix, np.full(2, 1e-30))
    assert_allclose(checked(result, "covars"), matrix, rtol=1e-9)
