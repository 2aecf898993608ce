"""Enumeration checks the plain Python reference."""

import numpy as np
from hypothesis import assume, given
from numpy.testing import assert_allclose

from fastcrf._chain import reference
from tests.oracles import Enumeration, tiny_cases


@given(tiny_cases)
def test_reference_agrees_with_enumeration(case):
    truth = Enumeration(case)
    assume(truth.feasible)
    scores, tables, start, end = model = case.lists()
    path, score = reference.viterbi(*model)
    assert path == truth.best()
    assert_allclose(score, truth.scores.max(), atol=1e-10)
    log_z = reference.log_partition(reference.forward(scores, tables, start), end)
    assert_allclose(log_z, truth.log_z, rtol=0, atol=1e-10)
    assert_allclose(reference.marginals(*model), truth.marginals(), rtol=0, atol=1e-10)
    pairs = np.reshape(reference.pairwise_marginals(*model), case.tables.shape)
    assert_allclose(pairs, truth.pairs(), rtol=0, atol=1e-10)
