"""One suite for every back end, against `Chain` in float64."""

import gc
import weakref

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fastcrf import Chain, InfeasibleError
from fastcrf._torch import cpu, plain
from fastcrf.torch import CRF

close = torch.testing.assert_close
BIO = {"constraints": "BIO", "labels": ["O", "B-X", "I-X"]}


def example(backend, k=3, shape=(3, 5), dtype=torch.float32, scale=1, forbid=0.0, **options):
    """A layer, emissions, possible tags, and a mask with holes whose second row is empty."""
    torch.manual_seed(k)
    layer = CRF(k, True, backend=backend, **options).to(torch.promote_types(dtype, torch.float32))
    emissions = (scale * torch.randn(*shape, k)).to(dtype)
    mask = torch.rand(shape) < 0.7
    mask[0], mask[1:2] = True, False
    with torch.no_grad():
        for scores in emissions, *layer.parameters():
            if scores is not emissions:
                scores.normal_(0, scale)
            is_forbidden = torch.rand(scores.shape) < forbid
            is_forbidden[..., 0] = False  # one path is always left
            scores[is_forbidden] = -torch.inf
    tags = torch.full(shape, 99)
    if "constraints" in options or forbid:
        chain = chain_of(layer, (emissions / scale).clamp(max=0), mask)
        tags[mask] = torch.tensor(chain.sample(1, 0)[0])
    else:
        tags[mask] = torch.randint(k, shape)[mask]
    emissions[~mask] = torch.nan
    return layer, emissions.requires_grad_(), tags, mask


def is_interpreted(backend):
    """Then each step takes milliseconds."""
    return backend == "triton" and not torch.cuda.is_available()


def array(tensor):
    return tensor.detach().cpu().double().numpy()


def chain_of(layer, emissions, mask):
    table, start, end = map(
        array, (layer.transitions, layer.start_transitions, layer.end_transitions)
    )
    if layer._forbidden is not None:
        logs = np.where(layer._forbidden, -np.inf, 0)
        table, start, end = table + logs[:-1, :-1], start + logs[-1, :-1], end + logs[:-1, -1]
    return Chain(array(emissions[mask]), table, start, end, mask.sum(1).tolist())


def counts(chain, mask, weights):
    """Expected counts, in the order of the emissions and then the layer's parameters."""
    lengths = mask.sum(1).cpu().numpy()
    rows = chain.marginals() * np.repeat(weights, lengths)[:, None]
    padded = np.zeros((*mask.shape, rows.shape[1]))
    padded[mask.cpu().numpy()] = rows
    stops = lengths.cumsum()[lengths > 0]
    start, end = rows[stops - lengths[lengths > 0]].sum(0), rows[stops - 1].sum(0)
    return padded, start, end, chain.expected_transitions(weights)


def check(layer, emissions, tags, mask, *, scale=1, reductions=("none", "sum")):
    """The loss, its gradient, the marginals and the best path."""
    chain, k = chain_of(layer, emissions, mask), layer.num_tags
    # A label that is d nats behind is known to about d roundings.
    tolerance = 30 * scale * torch.finfo(layer.transitions.dtype).eps

    def agrees(found, expected, terms=1):
        rounding = max(tolerance, torch.finfo(found.dtype).eps)
        np.testing.assert_allclose(array(found), expected, rounding, terms * rounding)

    candidates = tags if tags.ndim == 3 else tags[..., None] == torch.arange(k)
    clamped = chain.constrain(candidates[mask].cpu().numpy())
    values = clamped.log_partition() - chain.log_partition()
    for reduction in reductions:
        value = layer(emissions, tags, mask, reduction)
        agrees(value, values if reduction == "none" else values.sum(), mask.shape[1])
        slopes = torch.linspace(-2, 3, value.numel(), dtype=value.dtype).reshape(value.shape)
        weights = np.broadcast_to(array(slopes), len(mask))
        found = torch.autograd.grad(value, [emissions, *layer.parameters()], slopes)
        expected = map(np.subtract, counts(clamped, mask, weights), counts(chain, mask, weights))
        for ours, theirs in zip(found, expected, strict=True):
            agrees(ours, theirs, 3 if ours.ndim == 3 else mask.shape[1])
    agrees(layer.marginals(emissions, mask), counts(chain, mask, np.ones(len(mask)))[0])
    paths = layer.decode_padded(emissions, mask)
    assert paths[mask].tolist() == chain.viterbi().path.tolist()
    assert (paths[~mask] == -100).all()


@pytest.mark.parametrize("k", [1, 2, 17, 64, 65, 256])
def test_any_number_of_labels(backend, k):
    if backend == "triton":  # an old Triton takes fewer
        k = min(k, pytest.importorskip("fastcrf._torch.fused").MAX_LABELS)
    shape = (1, 2) if k > 64 and is_interpreted(backend) else (3, 4)
    check(*example(backend, k, shape), reductions=["sum"])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_every_precision(backend, dtype):
    layer, emissions, tags, mask = example(backend, dtype=dtype)
    check(layer, emissions, tags, mask, reductions=["sum"])
    assert layer(emissions, tags, mask).dtype == layer.transitions.dtype


@pytest.mark.parametrize(
    ("dtype", "scale"), [(torch.float32, 1), (torch.float32, 100), (torch.float64, 1e4)]
)
def test_extreme_scores_and_forbidden_transitions(backend, dtype, scale):
    check(*example(backend, 5, (3, 6), dtype, scale, forbid=0.4), scale=scale)


def test_a_label_far_behind_may_still_win(backend):
    layer, _, _, _ = example(backend, 2, constraints=[(0, 0), (1, 1)])
    emissions = torch.tensor([[[0.0, -300], [0, -300], [-1000, 0]]], requires_grad=True)
    check(layer, emissions, torch.zeros(1, 3).long(), torch.ones(1, 3).bool(), scale=10)


def test_a_large_offset_or_the_lowest_number_costs_no_digits(backend):
    layer, emissions, tags, mask = example(backend)
    shifted = emissions.detach() + 1e6
    shifted[0, 2, (tags[0, 2] + 1) % 3] = torch.finfo(torch.float32).min
    check(layer, shifted.requires_grad_(), tags, mask, reductions=["sum"])


@pytest.mark.parametrize("partial", [False, True])
def test_constraints_and_partial_tags(backend, partial):
    layer, emissions, tags, mask = example(backend, **BIO)
    if partial:
        tags = (tags[..., None] == torch.arange(3)) | (torch.rand(emissions.shape) < 0.4)
    check(layer, emissions, tags, mask)


def test_long_sequences(backend):
    shape = (3, 20) if is_interpreted(backend) else (3, 1500)  # either is over one stretch
    check(*example(backend, shape=shape), reductions=["sum"])


@pytest.mark.usefixtures("every_build")
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(("k", "shape"), [(3, (37, 9)), (17, (21, 150)), (45, (5, 400))])
def test_every_build_and_many_blocks(k, shape, dtype):
    check(*example("cpu", k, shape, dtype))
    check(*example("cpu", k, shape, dtype, 30, forbid=0.3), scale=30)


@pytest.mark.parametrize("structure", ["banded", "stay or jump"])
def test_structured_tables(structure):
    layer, emissions, tags, mask = example("cpu", 130, (4, 12))
    distances = (torch.arange(130) - torch.arange(130)[:, None]).abs()
    if structure == "banded":
        layer.transitions.data[distances > 1] = -torch.inf
    else:
        layer.transitions.data.copy_(2.0 * (distances == 0))
    check(layer, emissions, torch.full_like(tags, 7), mask)


def test_a_slope_of_nan_is_passed_back(backend):
    layer, emissions = CRF(2, True, backend=backend), torch.zeros(1, 2, 2, requires_grad=True)
    value = layer(emissions, torch.tensor([[[True, False]] * 2]), reduction="none")
    value.backward(torch.tensor([torch.nan]))
    assert emissions.grad.isnan().all()
    assert layer.transitions.grad.isnan().all()


def test_work_in_parts_gives_the_same_bits_on_any_number_of_threads(monkeypatch):
    monkeypatch.setattr(cpu, "_WORTH_A_RANGE", 100_000)
    monkeypatch.setattr(plain, "_PAIRS_AT_ONCE", 100)
    check(*example("torch"))
    layer, emissions, tags, mask = example("cpu", 40, (30, 100))
    check(layer, emissions, tags, mask)
    found = []
    for threads in 1, 3:
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        found.append(torch.autograd.grad(layer(emissions, tags, mask), layer.parameters()))
    close(*found, rtol=0, atol=0)


def test_ties_go_to_the_lowest_label(backend):
    layer, emissions, _, mask = example(backend, 4, (4, 6))
    with torch.no_grad():
        for scores in emissions, *layer.parameters():
            scores.round_().clamp_(0, 1)
    path = chain_of(layer, emissions, mask).viterbi().path
    assert layer.decode_padded(emissions, mask)[mask].tolist() == path.tolist()


def test_any_strides(backend):
    layer, emissions, tags, mask = example(backend, shape=(3, 3))
    strided = emissions.detach().permute(2, 1, 0).contiguous().permute(2, 1, 0).requires_grad_()
    check(layer, strided, tags.T.contiguous().T, mask.T.contiguous().T, reductions=["sum"])
    value, paths = layer(emissions, tags, mask), layer.decode_padded(emissions, mask)
    layer.batch_first = False
    close(layer(emissions.transpose(0, 1), tags.T.int(), mask.T.long()), value)
    close(layer.decode_padded(emissions.transpose(0, 1), mask.T), paths.T)


@pytest.mark.parametrize("shape", [(0, 4), (2, 0), (0, 0)])
def test_empty_batches(backend, shape):
    layer, emissions = CRF(3, True, backend=backend), torch.zeros(*shape, 3, requires_grad=True)
    for reduction in "none", "mean", "token_mean":
        value = layer(emissions, torch.zeros(shape).long(), reduction=reduction)
        value.sum().backward()
        assert not value.any()
    assert not layer.transitions.grad.any()
    assert layer.decode(emissions) == [[]] * shape[0]
    assert layer.marginals(emissions).shape == emissions.shape


@pytest.mark.parametrize(
    ("place", "tag", "message"),
    [
        (2, 3, "sequence 2, position 2 is 3, not 0 to 2"),
        (2, -1, "sequence 2, position 2 is -1"),
        (2, 2**40, "sequence 2, position 2 is 1099"),
        (2, 2, "break the constraints, or score -inf, at sequence 2, position 2"),
        (0, 2, "break the constraints, or score -inf, at sequence 2, position 0"),
        (1, 1, "break the constraints, or score -inf, at sequence 2$"),
    ],
)
def test_bad_tags_raise_or_give_nan(backend, place, tag, message):
    layer, tags = CRF(3, True, backend=backend, **BIO), torch.zeros(3, 3).long()
    emissions = torch.zeros(3, 3, 3)
    emissions[2, 1, 1], tags[2, place] = -torch.inf, tag
    with pytest.raises(ValueError, match=message):
        layer(emissions, tags)
    layer.validate = False
    values = layer(emissions.requires_grad_(), tags, reduction="none")
    assert values.isnan().tolist() == [False, False, True]
    values.sum().backward()
    assert emissions.grad.isnan().sum((1, 2)).tolist() == [0, 0, 9]
    assert all(parameter.grad.isnan().all() for parameter in layer.parameters())


@pytest.mark.parametrize(
    ("score", "error", "message"),
    [
        (torch.nan, ValueError, "NaN.* at sequence 1, position 2"),
        (torch.inf, ValueError, "NaN.* at sequence 1, position 2"),
        (1e31, ValueError, "huge number at sequence 1, position 2"),
        (-torch.inf, InfeasibleError, "sequence 1 has no possible labelling"),
    ],
)
def test_a_sequence_that_cannot_be_decoded_raises_or_is_marked(backend, score, error, message):
    layer, emissions = CRF(2, True, backend=backend), torch.zeros(2, 3, 2)
    mask = torch.tensor([[1, 1, 1], [1, 0, 1]])
    emissions[1, 2] = torch.tensor([-torch.inf, score])
    for method in layer.decode, layer.decode_padded, layer.marginals:
        with pytest.raises(error, match=message):
            method(emissions, mask)
    layer.validate = False
    paths, marginals = layer.decode_padded(emissions, mask), layer.marginals(emissions, mask)
    assert paths[0].tolist() == layer.decode(emissions[:1])[0]
    assert paths[1].tolist() == [-1, -100, -1]
    assert marginals.isnan().sum(2).tolist() == [[0, 0, 0], [2, 0, 2]]
    with pytest.raises(error, match=message):
        layer.decode(emissions, mask)


def test_a_parameter_of_nan_is_never_passed_over(backend):
    layer, emissions, tags, mask = example(backend, shape=(2, 1))
    layer.transitions.data[1, 2] = torch.nan  # no sequence is long enough to use it
    for call in lambda: layer(emissions, tags, mask), lambda: layer.decode(emissions, mask):
        with pytest.raises(ValueError, match=r"transitions\[1, 2\] is nan"):
            call()
    layer.validate = False
    assert layer(emissions, tags, mask, "none").isnan().tolist() == [True, False]


@pytest.mark.parametrize("score", [torch.nan, torch.inf, 1e31])
def test_outside_mixed_precision_a_bad_score_raises_or_gives_nan(backend, score):
    layer, emissions = CRF(2, True, backend=backend), torch.zeros(2, 3, 2)
    emissions[1, 2, 1], tags = score, torch.zeros(2, 3).long()
    with pytest.raises(ValueError, match=r"at sequence 1, position 2; .* validate=False"):
        layer(emissions, tags)
    layer.validate = False
    assert layer(emissions, tags, reduction="none").isnan().tolist() == [False, True]


@pytest.mark.parametrize("partial", [False, True])
@pytest.mark.parametrize(
    ("overflow", "dtype"), [(1e5, torch.float16), (-1e5, torch.float16), (1e5, torch.float32)]
)
def test_a_loss_scaler_skips_a_step_that_overflowed(backend, overflow, dtype, partial):
    layer, scores = CRF(2, True, backend=backend), torch.zeros(1, 2, 2)
    scores[0, 1, 0] = overflow
    tags = torch.tensor([[[True, False]] * 2]) if partial else torch.zeros(1, 2).long()
    before = layer.transitions.detach().clone()
    scaler = torch.amp.GradScaler(scores.device.type)
    with torch.autocast(scores.device.type, torch.float16, enabled=dtype == torch.float32):
        loss = -layer(scores.half().to(dtype), tags)
    scaler.scale(loss).backward()
    scaler.step(torch.optim.SGD(layer.parameters(), 1))
    scaler.update()
    assert loss.isnan()
    assert scaler.get_scale() == 2**15
    close(layer.transitions, before)


@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_backward_frees_the_batch(backend, reduction):
    layer, emissions, tags, mask = example(backend)
    saved = []

    def pack(tensor):
        copy = tensor.detach().clone()
        saved.append(weakref.ref(copy))
        return copy

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        value = layer(emissions, tags, mask, reduction)
    gc.disable()
    try:
        value.sum().backward()
        assert saved
        assert all(reference() is None for reference in saved)
        assert not any(torch.is_tensor(x) for x in vars(value.grad_fn).values())
    finally:
        gc.enable()


class Recorder(TorchDispatchMode):
    """Notes each operation and the types of its results, those inside fastcrf's operators too."""

    def __init__(self):
        super().__init__()
        self.names, self.dtypes = [], set()

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation.namespace == "fastcrf":
            with self:
                key = torch._C.DispatchKey.CompositeExplicitAutograd
                return operation._op_dk(key, *args, **kwargs or {})
        result = operation(*args, **kwargs or {})
        self.names.append(operation._opname)
        self.dtypes.add(getattr(result, "dtype", None))
        return result


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize("reduction", ["none", "token_mean"])
def test_a_step_waits_only_to_validate_and_needs_no_float64(backend, reduction, validate):
    layer, emissions, tags, mask = example(backend, shape=(2, 2), validate=validate, **BIO)
    with Recorder() as recorder:
        layer(emissions, tags, mask.long(), reduction).sum().backward()
    waits = {"_local_scalar_dense", "item", "is_nonzero", "nonzero", "masked_select", "equal"}
    assert sum(name in waits for name in recorder.names) == validate
    assert torch.float64 not in recorder.dtypes  # Apple's GPUs have none


def test_the_torch_back_end_reads_no_value():
    """The meta device has none to read."""
    layer, emissions, tags, mask = (x.to("meta") for x in example("torch", **BIO))
    batch = layer._inputs(emissions.detach(), mask).batch
    with torch.no_grad():
        assert plain.gradient(batch, tags, None).emissions.shape == emissions.shape
        assert plain.marginals(batch).shape == emissions.shape
        assert plain.viterbi(batch).shape == mask.shape
