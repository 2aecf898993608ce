"""The linear-chain conditional random field, and its locally normalised sibling."""

from dataclasses import dataclass

from fastcrf._core.files import PathOrFile, saving
from fastcrf._formats import crfsuite_model
from fastcrf._linear.layout import Form
from fastcrf._linear.tagger import SequenceTagger


@dataclass(eq=False, repr=False, kw_only=True)
class CRF(SequenceTagger, kind="CRF"):
    """A linear-chain conditional random field.

    `fit` minimises −Σ_i log p(y_i | x_i) + c1‖w‖₁ + c2‖w‖², the scale that CRFsuite uses.

    Parameters
    ----------
    algorithm : {"auto", "lbfgs", "sdca", "sgd", "perceptron", "pa", "arow", "gis", "iis"}
        The first three reach the same minimum, and "auto" picks the quickest way. "sdca" needs
        a penalty. "sgd" gives a rough model; so do "perceptron", "pa" (passive-aggressive) and
        "arow", which run on one thread, ignore `c1`, `c2` and `tol`, and give uncalibrated
        probabilities. "gis" and "iis", iterative scaling, creep to the minimum; they need c1 = 0
        and values that are not negative. Partial labels need one of the first three.
    c1, c2 : float
        The L1 and L2 penalties. With c1 > 0 the model is sparse.
    all_states : bool
        Give a weight to every (attribute, label), not only to pairs seen together.
    all_transitions : bool
        Give a weight to every (previous, next) pair of labels, not only to pairs seen. This goes
        for the tables of `edge_features` too.
    boundaries : bool
        Learn weights for the first and the last label. False is CRFsuite's model.
    min_count : int
        Drop attributes that occur less often, under any labels. A sequence counts once here,
        whatever its positive `sample_weight`; one that is given twice counts twice.
    edge_features : list, optional
        Keys, or matrix columns, whose attributes also weigh (previous, next) pairs of labels.
        Key "pos" selects the attribute "pos" and all that start with "pos:". Such a table applies
        to the step into its position; at a first position it weighs the label, with `boundaries`.
    template : Template, "words", "characters" or "documents", optional
        Makes the attributes, so that a sequence is just a list of tokens or of column tuples.
    constraints : str or set of pairs, optional
        A tagging scheme, such as "BIO" or "BIOES", or the only (previous, next) labels that can
        occur, in training and after. In a pair, None is the start or the end; if no pair mentions
        it, any label may be there.
    max_iter : int, optional
        The most iterations, or passes over the data. By default 2000, with a warning if they run
        out; for a rough model, 10, without one.
    tol : float
        Stop when the objective is estimated to be within this share of its minimum. An objective
        below the mean sample weight counts as that.
    warm_start : bool
        Start from the last fit's weights, matched by attribute and label. The new data decides
        which weights exist; to keep what was learned, use `partial_fit`.
    random_state : int, numpy.random.Generator or None
        Orders the online solvers' passes. One seed and thread count give identical weights.
    verbose : bool
        Show a progress bar on standard error.
    n_jobs : int, optional
        Threads; by default, the CPUs that the process may use, capped by ``OMP_NUM_THREADS``.

    Examples
    --------
    >>> X, y = [["the", "cat"], ["a", "dog"]], [["DET", "NOUN"], ["DET", "NOUN"]]
    >>> CRF(template="words").fit(X, y).predict([["a", "cat"]])
    [['DET', 'NOUN']]
    """

    algorithm: str = "auto"

    _form = Form.SEQUENCE

    def save_crfsuite(self, path: PathOrFile) -> None:
        """Write a model file with which CRFsuite tags as this model does.

        Parameters
        ----------
        path : str, path-like or binary file
            As for `save`.

        Raises
        ------
        ValueError
            If the format cannot hold the model, saying why. Fit with ``boundaries=False``.
        """
        weights = self._model.to_weights()
        if cause := crfsuite_model.misfit(weights):
            raise ValueError(f"this model does not fit CRFsuite's format: {cause}")
        with saving(path) as file:
            file.write(crfsuite_model.Contents.of(weights.sorted()).to_bytes())


class MEMM(SequenceTagger, kind="MEMM"):
    """A maximum-entropy Markov model: each label is a MaxEnt choice, given the label before.

    It takes the input of a `CRF`, and has its weights but for those of the last label. Each step is
    normalised on its own, so later evidence cannot undo an earlier choice.

    Parameters
    ----------
    algorithm : {"lbfgs", "gis", "iis"}
        The last two need c1 = 0 and values that are not negative.
    c1, c2, all_states, all_transitions, boundaries, min_count, edge_features, template, \
constraints, max_iter, tol, warm_start, random_state, verbose, n_jobs
        As for `CRF`.

    Examples
    --------
    >>> X = [[{"word": "the"}, {"word": "cat"}], [{"word": "a"}, {"word": "dog"}]]
    >>> MEMM().fit(X, [["DET", "NOUN"], ["DET", "NOUN"]]).predict([[{"word": "a"}, {}]])
    [['DET', 'NOUN']]
    """

    _form = Form.STEP
