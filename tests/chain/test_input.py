"""What `Chain` makes of odd and bad input."""

import contextlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from fastcrf import Chain, InfeasibleError
from fastcrf._chain.chain import potentials_of
from tests.oracles import sent

SCORES, TABLE = np.arange(12.0).reshape(4, 3) % 5, np.arange(9.0).reshape(3, 3) % 4


def test_empty_input():
    empty = Chain(np.empty((0, 3)), TABLE)
    assert empty.log_partition() == empty.entropy() == empty.viterbi().score == empty.score([]) == 0
    assert [len(d.path) for d in empty.nbest(4)] == [0]
    assert empty.marginals().shape == empty.forward().shape == (0, 3)
    assert empty.sample(2).shape == (2, 0)
    none = Chain(np.empty((0, 3)), np.empty((0, 3, 3)), lengths=[])
    assert none.log_partition().shape == (0,)
    assert none.nbest(2) == []
    assert_array_equal(none.expected_transitions(), np.zeros((3, 3)))


def test_a_forbidden_end_is_honoured():
    path, score = Chain([[0.8, 0.2], [0.1, 0.9]], np.zeros((2, 2)), end=[0, -np.inf]).viterbi()
    assert (path.tolist(), score) == ([0, 0], pytest.approx(0.9))


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "disguise",
    [
        read_only,
        np.asfortranarray,
        np.ndarray.tolist,
        lambda a: a.astype(np.int8),
        lambda a: a.astype(">f8"),
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: np.frombuffer(b"." + a.tobytes(), offset=1).reshape(a.shape),
    ],
)
def test_any_form_of_array_gives_the_same_result(disguise):
    scores, table = disguise(SCORES.copy()), disguise(TABLE.copy())
    assert_array_equal(Chain(scores, table).marginals(), Chain(SCORES, TABLE).marginals())
    assert_array_equal(scores, SCORES)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"scores": np.where(SCORES == 4, np.nan, SCORES)}, r"scores\[1, 1\] is nan"),
        ({"scores": SCORES * 1e300}, r"scores\[0, 1\] is 1e\+300"),
        ({"scores": SCORES[0]}, "scores must have shape"),
        ({"scores": np.empty((4, 0))}, "scores must have shape"),
        ({"scores": [[1, 2], [3]]}, "scores must be a rectangular"),
        ({"scores": SCORES.astype(complex)}, "scores must hold real numbers"),
        ({"scores": np.ma.masked_equal(SCORES, 0)}, "scores has masked"),
        ({"transitions": TABLE + np.inf}, r"transitions\[0, 0\] is inf"),
        ({"transitions": np.zeros((4, 3, 3))}, r"transitions must have shape .*\(3, 3, 3\)"),
        ({"start": [0, 0]}, "start must have shape"),
        ({"end": [0, np.nan, 0]}, r"end\[1\] is nan"),
        ({"lengths": [1, 2]}, "lengths sum to 3"),
        ({"lengths": [-1, 4, 1]}, r"lengths\[0\] is -1"),
        ({"lengths": [2.0, 2.0]}, "lengths must hold integers"),
        ({"n_jobs": 0}, "n_jobs"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        Chain(**{"scores": SCORES, "transitions": TABLE, **arguments})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda c: c.score([0, 1, 2, 3]), r"path\[3\] is 3"),
        (lambda c: c.score([0]), "path has 1 labels"),
        (lambda c: c.nbest(0), "n must be"),
        (lambda c: c.sample(1, "seed"), "random_state"),
        (lambda c: c.constrain(np.ones((4, 3))), "allowed must hold booleans"),
        (lambda c: c.constrain(np.ones(3, bool)), "allowed must have shape"),
        (lambda c: c.span_probability(1, [0, 0]), "past the end of sequence 0"),
        (lambda c: c.span_probability(4, [0]), "position is 4"),
        (lambda c: c.expected_transitions([1]), "weights has 1 entries"),
        (lambda c: c.expected_transitions([1, np.nan]), "weights"),
    ],
)
def test_bad_calls_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(Chain(SCORES, TABLE, lengths=[2, 2]))


CALLS_THAT_NEED_A_PATH = [
    Chain.viterbi,
    Chain.marginals,
    Chain.filter,
    Chain.pairwise_marginals,
    Chain.expected_transitions,
    Chain.entropy,
    lambda c: c.nbest(2),
    lambda c: c.sample(2),
    lambda c: c.log_probability([0] * 4),
    lambda c: c.span_probability(1, [0]),
]


@pytest.mark.parametrize("call", CALLS_THAT_NEED_A_PATH)
def test_no_path_names_the_place(call):
    scores = SCORES.copy()
    scores[2] = -np.inf
    chain = Chain(scores, TABLE, lengths=[1, 3])
    assert chain.log_partition()[1] == -np.inf
    with pytest.raises(InfeasibleError, match=r"sequence 1 .* position 1"):
        call(chain)


def test_a_forbidden_end_is_named_but_does_not_stop_the_filter():
    chain = Chain(SCORES, TABLE, end=[-np.inf] * 3)
    assert_array_equal(chain.filter(), Chain(SCORES, TABLE).filter())
    with pytest.raises(InfeasibleError, match="position 3 may end"):
        chain.viterbi()


@pytest.mark.usefixtures("every_build")
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_changing_the_input_later_cannot_give_a_label_out_of_range(poison):
    scores = SCORES.copy()
    chain = Chain(scores, TABLE)
    scores[1:3] = poison
    for call in CALLS_THAT_NEED_A_PATH:
        with contextlib.suppress(ValueError), np.errstate(all="ignore"):
            call(chain)
    assert set(chain.viterbi().path) <= {0, 1, 2}


@pytest.mark.parametrize("call", [lambda c: c.nbest(10**13), lambda c: c.sample(10**13)])
def test_requests_beyond_memory_are_refused(call):
    with pytest.raises(MemoryError, match="GB"):
        call(Chain(np.zeros((60, 3)), TABLE))


def test_pickling():
    chain = Chain(SCORES, TABLE, lengths=[1, 3])
    assert_array_equal(sent(chain).marginals(), chain.marginals())
    assert potentials_of(sent(chain)).scores.flags.aligned
