"""The plots show the model's numbers, and users' text stays text."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from fastcrf import CRF, HMM, CategoricalHMM, GaussianHMM, emissions, plot

X, Y = [["$\\nope$", "b"], ["b"]] * 3, [["$\\x$", "_y"], ["_y"]] * 3


def drawn(function, *arguments):
    ax = function(*arguments, ax=Figure().subplots())
    ax.figure.draw_without_rendering()
    return ax


@pytest.mark.parametrize("model", [CRF(template="words"), CategoricalHMM()])
def test_transitions_marginals_and_history(model):
    model.fit(X, Y, validation=(X, Y))
    ax = drawn(plot.transitions, model)
    assert_allclose(
        ax.images[0].get_array(), getattr(model, "transitions_", getattr(model, "transmat_", 0))
    )
    ax = drawn(plot.marginals, model, X[0])
    assert_allclose(ax.images[0].get_array().T, model.predict_proba(X)[0])
    assert [label.get_text() for label in ax.get_xticklabels()] == X[0]
    assert len(drawn(plot.history, model).lines[0].get_xdata()) == model.n_iter_


def test_states_over_dates_and_over_symbols():
    values = np.repeat([0, 9, 0], 10) + np.random.default_rng(0).normal(size=30)
    series = pd.Series(values, pd.date_range("2020", periods=30, tz="UTC"))
    ax = drawn(plot.states, GaussianHMM(2).fit(series), series)
    assert ax.collections[0].get_array().size == 3
    assert not drawn(plot.states, CategoricalHMM().fit(X, Y), X[0]).lines
    with pytest.raises(ValueError, match="of an HMM"):
        plot.states(CRF(), values)


@pytest.mark.parametrize(("first", "scale"), [(20, "linear"), (21, "log")])
def test_only_a_wide_range_is_drawn_in_logs(first, scale, monkeypatch):
    entries = [{"iteration": 1, "objective": first}, {"iteration": 2, "objective": 1}]
    monkeypatch.setattr(CRF, "history_", entries)
    assert plot.history(CRF(), ax=Figure().subplots()).get_yscale() == scale


def test_a_model_that_was_not_fitted_here_has_no_history():
    hmm = CategoricalHMM.from_params(startprob=[1], transmat=[[1]], emissionprob=[[1]])
    with pytest.raises(ValueError, match="no curve to draw"):
        plot.history(hmm, ax=Figure().subplots())


def test_tokens_are_named_while_they_fit():
    crf = CRF(template="words").fit(X, Y)
    for extra, label in enumerate(["", "position"]):
        x = ["b"] * (plot._MOST_TICKS + extra)
        assert plot.marginals(crf, x, ax=Figure().subplots()).get_xlabel() == label


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_legends_name_what_is_drawn():
    crf = CRF(template="words", constraints=[Y[0], ["_y", "_y"]]).fit(X, Y, validation=(X, Y))
    assert legend(drawn(plot.transitions, crf)) == ["forbidden"]
    assert legend(drawn(plot.marginals, crf, X[0])) == ["best labelling"]
    assert legend(drawn(plot.history, crf))[1:] == ["validation loss"]
    hmm = CategoricalHMM().fit(X, Y)
    assert legend(drawn(plot.states, hmm, X[0])) == ["state $\\x$", "state _y"]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["_a", "$\\no$"])
    ax = drawn(plot.states, GaussianHMM(1).fit(frame), frame)
    assert legend(ax) == [*frame.columns, "state 0"]


TABLE = pd.DataFrame(np.random.default_rng(0).normal([0, 50], size=(20, 2)), columns=["a", "b"])


def test_states_of_one_id():
    table = TABLE.assign(id=np.repeat(["p", "q"], 10))
    hmm = GaussianHMM(1, sequence_column="id").fit(table)
    assert_allclose(drawn(plot.states, hmm, table[10:]).lines[0].get_ydata(), table["a"][10:])
    with pytest.raises(ValueError, match=r"one sequence.*it has 2"):
        plot.states(hmm, table)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_states_names_each_line_after_its_own_column(convert):
    hmm = HMM(1, emissions=dict.fromkeys("ba", emissions.Gaussian())).fit(TABLE)
    ax = drawn(plot.states, hmm, convert(TABLE))
    assert len(ax.lines) == 2
    for line, text in zip(ax.lines, ax.get_legend().get_texts(), strict=False):
        assert_allclose(line.get_ydata(), TABLE[text.get_text()])
