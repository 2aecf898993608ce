"""The PyTorch layer, against pytorch-crf, finite differences and enumeration."""

import copy
import itertools
import pickle

import pytest
import torch

from fastcrf.torch import CRF

close = torch.testing.assert_close


def batch(k=4, dtype=torch.float64, lengths=(5, 3, 1)):
    torch.manual_seed(0)
    mask = torch.arange(max(lengths))[:, None] < torch.tensor(lengths)
    emissions = torch.randn(*mask.shape, k, dtype=dtype, requires_grad=True)
    return emissions, torch.randint(k, mask.shape), mask


def gradients(layer, emissions, *rest, **options):
    value = layer(emissions, *rest, **options)
    slopes = torch.linspace(-2, 3, value.numel(), dtype=value.dtype).reshape(value.shape)
    return value, *torch.autograd.grad(value, [emissions, *layer.parameters()], slopes)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("reduction", ["none", "sum", "mean", "token_mean"])
@pytest.mark.parametrize("masked", [False, True])
def test_agrees_with_pytorch_crf(dtype, batch_first, reduction, masked):
    torchcrf = pytest.importorskip("torchcrf")
    emissions, tags, mask = (x.transpose(0, int(batch_first)) for x in batch(19, dtype))
    layers = torchcrf.CRF(19, batch_first).to(dtype), CRF(19, batch_first).to(dtype)
    layers[1].load_state_dict(layers[0].state_dict())
    mask = mask if masked else torch.ones_like(mask)
    theirs = gradients(layers[0], emissions, tags, mask, reduction)
    ours = gradients(layers[1], emissions, tags, mask.byte() if masked else None, reduction)
    close(ours, theirs, atol=100 * torch.finfo(dtype).eps, rtol=100 * torch.finfo(dtype).eps)
    assert layers[1].decode(emissions, mask) == layers[0].decode(emissions, mask)
    assert repr(layers[0]) == repr(layers[1])


@pytest.mark.parametrize("partial", [False, True])
def test_gradcheck_with_constraints_and_holes(partial):
    layer = CRF(3, constraints="BIO", labels=["O", "B-X", "I-X"]).double()
    emissions, _, mask = batch(3)
    mask[1, 0] = mask[0, 2] = False
    tags = torch.tensor([1, 1, 2, 0, 1])[:, None].expand(5, 3)
    if partial:
        tags = torch.nn.functional.one_hot(tags).bool() | (torch.rand(5, 3, 3) < 0.5)

    def value(emissions, *weights):
        named = dict(zip(layer.state_dict(), weights, strict=True))
        return torch.func.functional_call(layer, named, (emissions, tags, mask, "none"))

    assert torch.autograd.gradcheck(value, (emissions, *layer.parameters()))


def test_masked_positions_are_as_if_deleted():
    layer, (emissions, tags, _) = CRF(4).double(), batch(lengths=(5, 5))
    mask, kept = torch.tensor([[0, 1, 0, 1, 1], [0] * 5]).T, [1, 3]
    tags[0], tags[4] = 99, -100
    with torch.no_grad():
        emissions[2] = torch.nan
    value, slope, *_ = gradients(layer, emissions, tags, mask, "none")
    close(value, torch.stack([layer(emissions[kept, :1], tags[kept, :1]), value.new_zeros(())]))
    assert not slope[[0, 2, 4]].any()
    assert layer.decode(emissions, mask) == [*layer.decode(emissions[[1, 3, 4], :1]), []]
    assert layer(emissions, tags, 0 * mask, "token_mean") == 0
    assert (
        layer(emissions[:0], tags[:0])
        == layer(emissions[:, :0], tags[:, :0], reduction="mean")
        == 0
    )


def test_marginals_nbest_and_partial_tags_agree_with_enumeration():
    layer, (emissions, _, _) = CRF(3).double(), batch(3, lengths=(3,))
    paths = torch.tensor(list(itertools.product(range(3), repeat=3))).T
    p = layer(emissions.expand(3, 27, 3), paths, reduction="none").detach().exp()
    hot = torch.nn.functional.one_hot(paths).double()
    close(layer.marginals(emissions)[:, 0], torch.einsum("p,jpa->ja", p, hot))
    best = layer.decode_nbest(emissions, 4)[0]
    assert [d.path for d in best] == paths.T[p.argsort(descending=True)[:4]].tolist()
    assert best[0].score == pytest.approx(p.max().log().item())
    allowed = torch.ones(3, 1, 3, dtype=torch.bool)
    allowed[1, 0, 1:] = False
    close(layer(emissions, allowed).exp().detach(), p[paths[1] == 0].sum())
    assert layer.decode(emissions, allowed=allowed)[0][1] == 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_computed_in_float32(dtype):
    layer, (emissions, tags, mask) = CRF(4).to(dtype), batch(dtype=dtype, lengths=(900, 9))
    with torch.autocast("cpu", torch.bfloat16):
        value, *slopes = gradients(layer, emissions, tags, mask)
    close(value, layer.float()(emissions.float(), tags, mask))
    assert all(slope.isfinite().all() for slope in slopes)


@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_no_gradient_is_silently_wrong(reduction):
    layer, (emissions, tags, mask) = CRF(4).double(), batch()
    with pytest.raises(RuntimeError, match="second derivatives"):
        torch.autograd.grad(
            layer(emissions, tags, mask, reduction).sum(), emissions, create_graph=True
        )
    expected, value = (layer(emissions, tags, own, reduction).sum() for own in (mask.clone(), mask))
    mask.copy_(mask.flip(1))
    close(torch.autograd.grad(value, emissions), torch.autograd.grad(expected, emissions))


def test_bad_input():
    layer, (emissions, tags, mask) = CRF(4), batch()
    for call, message in [
        (lambda: layer(emissions, tags.T), "tags must have shape"),
        (lambda: layer(emissions, tags, mask[1:]), "mask must have shape"),
        (lambda: layer(emissions[0], tags), "three dimensions"),
        (lambda: layer(emissions, tags.float()), "integers"),
        (lambda: layer(emissions, tags - 9), "sequence 0, position 0"),
        (lambda: layer.decode(emissions / 0), "NaN"),
        (lambda: layer(emissions, tags, reduction="max"), "reduction"),
        (lambda: CRF(4, constraints=[(0, 0)])(emissions, tags), "at sequence 0, position"),
        (lambda: CRF(2, labels={"O": 1, "B": 0}), "must be a list"),
        (lambda: layer(emissions, tags, mask.log()), "0 and 1"),
        (lambda: layer(emissions.tolist(), tags), "must be a tensor"),
        (lambda: layer(emissions, None), "must be a tensor"),
        (lambda: CRF(4, constraints="BIO"), "labels must name"),
        (lambda: CRF(0), "num_tags"),
        (lambda: CRF(4, backend="cuda"), "backend must be one of"),
        (lambda: CRF(4, validate="no"), "validate must be"),
        (lambda: layer.decode_padded(emissions, 2 * mask), "mask must hold only"),
        (lambda: layer.decode_nbest(emissions, 2, allowed=emissions), "allowed must hold only"),
        (lambda: layer(emissions, emissions > 9), "score -inf, at sequence 0"),
        (lambda: layer.spans(emissions, ["O", "B-X"]), "names must name each of the 4"),
        (lambda: layer.spans(emissions, list("abcd")), 'scheme="runs"'),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_emissions_need_a_column_for_each_tag():
    with pytest.raises(ValueError, match="the last 3, not"):
        CRF(3).decode(torch.zeros(2, 2, 4))


def test_spans_agree_with_enumeration():
    names, layer = ["O", "B-X", "I-X"], CRF(3).double()
    emissions = torch.tensor([[0, 2, 0], [9, 9, 9], [0, 0, 2], [2, 0, 0], [0, 2, 0]]).double()
    emissions, mask = emissions[:, None], torch.tensor([1, 0, 1, 1, 1])[:, None]
    paths = torch.tensor(list(itertools.product(range(3), repeat=4))).T
    p = layer(emissions[[0, 2, 3, 4]].expand(4, 81, 3), paths, reduction="none").detach().exp()
    first = (paths[0] > 0) & (paths[1] == 2) & (paths[2] != 2)  # a stray I begins a span
    second = (paths[3] == 1) | ((paths[3] == 2) & (paths[2] == 0))
    assert layer.spans(emissions, names, mask) == [
        [
            (0, 2, "X", pytest.approx(p[first].sum().item())),
            (3, 4, "X", pytest.approx(p[second].sum().item())),
        ]
    ]
    assert layer.spans(emissions, names, 0 * mask) == [[]]


def assign_through_state_dict(layer):
    """As Transformers 4 fills in the weights that a checkpoint lacks."""
    empty = {name: torch.empty_like(x, device="cpu") for name, x in layer.state_dict().items()}
    layer.load_state_dict(empty, assign=True)


def assign_attributes(layer):
    """As Transformers 5 does."""
    for name, parameter in list(layer.named_parameters()):
        setattr(layer, name, torch.nn.Parameter(torch.empty_like(parameter, device="cpu")))


@pytest.mark.parametrize(
    "fill",
    [lambda layer: layer.to_empty(device="cpu"), assign_through_state_dict, assign_attributes],
)
def test_a_layer_built_on_the_meta_device_is_initialised(fill):
    with torch.device("meta"):
        layer = CRF(3, constraints="BIO", labels=["O", "B-X", "I-X"])
        assert layer(torch.zeros(4, 2, 3), torch.zeros(4, 2).long()).is_meta
    layer = copy.deepcopy(layer).double()
    torch.use_deterministic_algorithms(True)  # which fills uninitialised memory with NaN
    try:
        fill(layer)
    finally:
        torch.use_deterministic_algorithms(False)
    for parameter in layer.parameters():
        assert type(parameter) is torch.nn.Parameter
        assert parameter.requires_grad
        assert 0 < parameter.abs().min() <= parameter.abs().max() <= 0.1
    assert layer.decode(torch.tensor([[[0.0, 1, 9]]])) == [[1]]


def test_a_layer_built_on_the_meta_device_keeps_loaded_weights():
    with torch.device("meta"):
        layer = CRF(3)
    weights = CRF(3).state_dict()
    layer.load_state_dict(weights, assign=True)
    close(layer.state_dict(), weights, rtol=0, atol=0)


def test_a_pickled_layer_keeps_its_constraints():
    layer = pickle.loads(pickle.dumps(CRF(3, True, constraints="BIO", labels=["O", "B-X", "I-X"])))
    assert layer.decode(torch.tensor([[[0.0, 1, 9], [0, 0, 9]]])) == [[1, 2]]


CALLS = {
    "loss": lambda layer, emissions, mask: layer(emissions, torch.zeros_like(mask).long(), mask),
    "padded tags": lambda layer, emissions, mask: layer(emissions, torch.where(mask > 0, 0, -100)),
    "decode": CRF.decode,
    "decode_padded": CRF.decode_padded,
    "marginals": CRF.marginals,
    "decode_nbest": lambda layer, emissions, mask: layer.decode_nbest(emissions, 2, mask),
    "spans": lambda layer, emissions, mask: layer.spans(emissions, ["O", "B-X"], mask),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
@pytest.mark.parametrize("dtype", [torch.bool, torch.int64])
def test_batch_first_padding_is_refused_unless_the_order_is_stated(call, dtype):
    mask = (torch.arange(6) < torch.tensor([3, 6, 2, 5])[:, None]).to(dtype)
    emissions = torch.zeros(4, 6, 2)
    with pytest.raises(ValueError, match="pass batch_first=True"):
        call(CRF(2), emissions, mask)
    for batch_first in True, False:
        call(CRF(2, batch_first), emissions, mask)
    call(CRF(2), emissions.transpose(0, 1), mask.T)


@pytest.mark.parametrize(
    "sequences",
    [[[1, 1, 0, 1]], [[0, 1, 1], [0, 1, 0]], [[1, 0, 1], [1, 1, 0]], [[1, 1], [1, 0], [0, 0]]],
)
def test_holes_and_empty_sequences_need_no_stated_order(sequences):
    mask = torch.tensor(sequences).T
    paths = CRF(2).decode(torch.zeros(*mask.shape, 2), mask)
    assert list(map(len, paths)) == list(map(sum, sequences))
