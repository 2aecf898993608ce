import numpy as np
import pytest

from fastcrf._labels.schemes import Scheme


def spans(sequences, name="auto", strict=False):
    sequences = [sequence.split() for sequence in sequences]
    labels, path = np.unique(np.concatenate(sequences), return_inverse=True)
    scheme = Scheme.of(labels.tolist(), name, "")
    offsets = np.cumsum([0, *map(len, sequences)])
    found = zip(*scheme.spans(path, offsets, strict), strict=True)
    return [(start, stop, scheme.names[kind]) for start, stop, kind in found]


def test_a_stray_inside_begins_a_span_unless_strict():
    tags = ["B-X I-X I-Y O B-X", "I-X"]
    assert spans(tags) == [(0, 2, "X"), (2, 3, "Y"), (4, 5, "X"), (5, 6, "X")]
    assert spans(tags, strict=True) == [(0, 2, "X"), (4, 5, "X")]


@pytest.mark.parametrize("tags", ["B I E S B I O", "B M E S B M O", "B I L U B I O"])
def test_a_strict_span_must_be_closed(tags):
    assert spans([tags]) == [(0, 3, ""), (3, 4, ""), (4, 6, "")]
    assert spans([tags], strict=True) == [(0, 3, ""), (3, 4, "")]


def test_runs():
    assert spans(["a a O", "O"], "runs") == [(0, 2, "a"), (2, 3, "O"), (3, 4, "O")]


@pytest.mark.parametrize(
    ("name", "labels", "followers"),
    [
        ("BIO", "BIO", "BIO. BIO. BO. BO."),
        ("IOB1", "BIO", "BIO. BIO. IO. IO."),
        ("IOE1", "IEO", "IEO. IE IEO. IEO."),
        ("IOE2", "IEO", "IE IEO. IEO. IEO."),
        ("BIOES", "BIESO", "IE IE BSO. BSO. BSO. BSO."),
    ],
)
def test_what_may_follow_each_tag_and_the_boundary(name, labels, followers):
    tags = np.array([*labels, "."])
    forbidden = Scheme.of(list(labels), name, "").forbidden()
    assert ["".join(tags[~row]) for row in forbidden] == followers.split()


@pytest.mark.parametrize(
    ("labels", "name", "message"),
    [
        (["O"], "IOB", "scheme must be one of"),
        (["B-X", "E-X"], "BIO", "'E-X' is not a BIO tag .*; remedy"),
        (["B-X", "L-X", 3], "auto", "3 is not a BILOU tag"),
    ],
)
def test_a_misfit_is_named(labels, name, message):
    with pytest.raises(ValueError, match=message):
        Scheme.of(labels, name, "remedy")
