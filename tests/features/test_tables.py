"""Tables and columns that narwhals does not take as they are."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fastcrf import CategoricalHMM, MaxEnt

ROWS, Y = np.array([[0.5, 1], [1, 0], [2, 3]]), [0, 1, 0]


@pytest.mark.parametrize(
    "table", [pd.DataFrame(ROWS, columns=["a", "a"]), pa.table(list(ROWS.T.copy()), ["a", "a"])]
)
def test_columns_may_share_a_name(table):
    assert MaxEnt().fit(table, Y).objective_ == MaxEnt().fit(ROWS, Y).objective_


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, pa.list_view])
def test_each_of_arrows_lists_holds_sequences(kind):
    X = [[1, 2, None], [2, 1]]
    model = CategoricalHMM(1).fit(X)
    assert_array_equal(model.score(pa.array(X, kind(pa.int64()))), model.score(X))
