"""What the partitions hand to the driver of an HMM's fit, without a cluster."""

from dataclasses import replace

import numpy as np

from fastcrf._distributed.excerpts import Excerpt
from fastcrf._hmm.data.observed import Observed
from fastcrf._hmm.training_data import Expectation
from fastcrf._labels.allowed import AllowedLabels
from fastcrf._labels.coding import Coded


def test_an_excerpt_keeps_the_states_of_the_positions_that_are_present():
    data = Coded(np.array([1, 0, 0, 2, 1]), [None, "a", "b"], np.array([-1, 0, 1]))
    allowed = AllowedLabels(np.array([1, 0, 0, -1, 0]), np.ones((1, 2), bool))
    part = Observed(data, np.array([0, 2, 3, 5]), allowed)
    observed = Excerpt.of(part, 1).observed(replace(part, allowed=allowed.take([])))
    assert observed.offsets.tolist() == [0, 1, 3]
    assert observed.allowed.codes.tolist() == [1, -1, 0]


def test_expectations_add_up():
    total = Expectation(-1, np.array([1, 2])).plus(Expectation(-2, np.array([3, 4])))
    assert (total.log_likelihood, total.counts.tolist()) == (-3, [4, 6])
