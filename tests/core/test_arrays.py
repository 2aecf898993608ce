"""Arrays on their way to the kernels."""

import numpy as np

from fastcrf._core.arrays import as_floats


def test_only_an_aligned_array_is_passed_on_as_it_is():
    aligned = np.arange(3.0)
    shifted = np.frombuffer(b"\0" + aligned.tobytes(), offset=1)
    assert not shifted.flags.aligned
    assert as_floats(aligned, "x") is aligned
    assert as_floats(shifted, "x").flags.aligned
    assert as_floats(shifted, "x").tolist() == [0, 1, 2]
