"""Data frames whose columns are not all quantities: categories, and an index."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from fastcrf import CRF, MaxEnt

FRAME = pd.DataFrame({"size": [0.5, 1, 2, 1.5, 0, 1], "shop": pd.Categorical([1, 2, 3] * 2)})
Y = [0, 1, 0] * 2
TABLES = {
    "pandas": FRAME,
    "pandas, ordered": FRAME.assign(shop=FRAME["shop"].cat.as_ordered()),
    "pandas on Arrow": pa.table(FRAME).to_pandas(types_mapper=pd.ArrowDtype),
    "Arrow": pa.table(FRAME),
    "Arrow batch": pa.record_batch(FRAME),
    **{
        f"Polars {name}": pl.DataFrame(
            {"size": FRAME["size"], "shop": pl.Series([*"123123"], dtype=kind)}
        )
        for name, kind in [("categorical", pl.Categorical), ("enum", pl.Enum([*"123"]))]
    },
}


@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_the_codes_of_categories_are_not_taken_as_numbers(table):
    with pytest.raises(ValueError, match="column 'shop' of X holds categories"):
        MaxEnt().fit(table, Y)
    with pytest.raises(ValueError, match=r"cast the categories in \['shop'\] to strings"):
        CRF().fit([table], [Y])


def test_what_the_refusal_advises_learns_the_categories():
    for X in pd.get_dummies(FRAME), FRAME.astype({"shop": str}).to_dict("records"):
        assert MaxEnt(c2=0.01).fit(X, Y).score(X, Y) == 1


def test_a_category_of_0_and_1_is_an_indicator():
    frame = pd.DataFrame({"open": pd.Categorical(Y)})
    assert MaxEnt(c2=0.01).fit(frame, Y).score(frame, Y) == 1


@pytest.mark.parametrize(
    "convert",
    [
        pa.table,
        lambda frame: pa.table(frame.rename_axis("id")),
        lambda frame: pa.table(frame.set_axis([*"abcdef"])),
        lambda frame: pl.from_arrow(pa.table(frame)),
        lambda frame: pa.table(frame).to_pandas(ignore_metadata=True),
    ],
)
def test_an_index_that_became_a_column_is_no_feature(convert):
    frame = FRAME[["size"]].set_axis([7, 3, 90, 1, 4, 22])
    table = convert(frame)
    assert np.shape(table) == (6, 2)
    model, expected = MaxEnt().fit(table, Y), MaxEnt().fit(frame, Y).predict_proba(frame)
    assert model.feature_names_in_.tolist() == ["size"]
    for X in table, frame:
        assert_array_equal(model.predict_proba(X), expected)
    with pytest.raises(ValueError, match="drop the index column"):
        CRF().fit([table], [Y])
