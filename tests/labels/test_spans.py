import itertools

import numpy as np
import pytest
from scipy.special import softmax

from fastcrf._chain.potentials import Potentials
from fastcrf._labels.schemes import Scheme
from fastcrf._labels.spans import Span, SpanTable

SCHEME = Scheme.of(["B-X", "I-X", "B-Y", "O"], "BIO", "")


@pytest.mark.parametrize("per_edge", [False, True])
def test_a_span_has_the_probability_of_the_labellings_that_hold_it(per_edge):
    rng = np.random.default_rng(0)
    scores, (start, end) = rng.normal(size=(6, 4)), rng.normal(size=(2, 4))
    tables = rng.normal(size=(4, 4, 4) if per_edge else (4, 4))
    potentials = Potentials(scores, tables, start, end, np.array([0, 3, 3, 6]), n_jobs=1)
    first, empty, last = potentials.spans(np.array([0, 1, 2, 3, 0, 3]), SpanTable.of(SCHEME), Span)
    assert [span[:3] for span in first] == [(0, 2, "X"), (2, 3, "Y")]
    assert empty == []
    assert [span[:3] for span in last] == [(1, 2, "X")]

    paths = np.array(list(itertools.product(range(4), repeat=3)))
    held = [set(zip(*SCHEME.spans(path, np.array([0, 3])), strict=True)) for path in paths]
    steps = np.broadcast_to(tables, (4, 4, 4))
    for s, spans in enumerate([first, last]):
        logs = scores[3 * s + np.arange(3), paths].sum(1) + start[paths[:, 0]] + end[paths[:, 2]]
        logs += steps[2 * s + np.arange(2), paths[:, :-1], paths[:, 1:]].sum(1)
        for span in spans:
            key = (span.start, span.stop, SCHEME.names.index(span.label))
            assert span.probability == pytest.approx(softmax(logs) @ [key in h for h in held])
