"""The operators, `torch.compile`, tracing and export."""

import functools
import io

import pytest
import torch

from fastcrf.torch import CRF
from tests.test_docs import check_torch_section

close = torch.testing.assert_close
# PyTorch's compilers and exporters warn of their own deprecations.
pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning"),
    pytest.mark.filterwarnings(
        "ignore:.*get_attr Node", "ignore:Node .* does not reference"
    ),  # 2.7
    pytest.mark.slow,
    pytest.mark.unchecked,
]
needs_onnx_loops = pytest.mark.skipif(
    torch.__version__ < "2.10", reason="the newer ONNX exporter cannot write a loop yet"
)

NAMES = ["emissions", "tags", "mask"]


class Tagger(torch.nn.Module):
    def __init__(self, *results, backend="auto", batch_first=True):
        super().__init__()
        torch.manual_seed(0)
        labels = ["O", "B-X", "I-X"]
        self.crf = CRF(3, batch_first, constraints="BIO", labels=labels, backend=backend)
        torch.nn.init.normal_(self.crf.transitions)
        self.results = results

    def forward(self, emissions, tags, mask):
        return tuple(
            self.crf(emissions, tags, mask, name)
            if name in ("none", "sum", "mean", "token_mean")
            else getattr(self.crf, name)(emissions, mask)
            for name in self.results
        )


def batch(*shape):
    return 3 * torch.randn(*shape, 3), torch.randint(2, shape), (torch.rand(shape) < 0.7).long()


def varying():
    sizes = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC}
    return [sizes] * 3


def check_other_batches(graph, model):
    for shape in (4, 9), (1, 1), (3, 70), (2, 0):
        inputs = batch(*shape)
        close(graph(*inputs), model(*inputs))


def gradients(function, model, emissions, *rest):
    emissions = emissions.clone().requires_grad_()
    values = function(emissions, *rest)
    loss = sum((value**2).sum() for value in values)
    return values, torch.autograd.grad(loss, [emissions, *model.parameters()])


@pytest.mark.parametrize(
    "name", ["log_likelihoods", "total_log_likelihood", "marginals", "viterbi"]
)
def test_opcheck(backend, name):
    learns = "log" in name
    emissions, tags, mask = batch(2, 2)
    arguments = [emissions.transpose(0, 1), torch.randn(5, 3)]
    arguments = [*(x.requires_grad_(learns) for x in arguments), mask.bool()]
    arguments += {"log_likelihoods": [tags], "total_log_likelihood": [tags, None]}.get(name, [])
    results = torch.library.opcheck(getattr(torch.ops.fastcrf, name), (*arguments, backend))
    assert set(results.values()) == {"SUCCESS"}


def test_it_compiles_to_one_graph_for_all_sizes(backend):
    torch.compiler.reset()
    model = Tagger("none", "token_mean", "marginals", "decode_padded", backend=backend)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for shape, stance in ((2, 4), "default"), ((4, 2), "fail_on_recompile"):
        inputs = batch(*shape)
        with torch.compiler.set_stance(stance):
            close(gradients(compiled, model, *inputs), gradients(model, model, *inputs))
    emissions, tags, mask = batch(2, 4)
    tags[1], mask[1] = 7, 1
    values, mean, _, _ = compiled(emissions.requires_grad_(), tags, mask)
    assert values.isnan().tolist() == [False, True]
    assert mean.isnan()


def test_inductor_compiles_the_loss():
    torch.compiler.reset()
    model, inputs = Tagger("mean", batch_first=False), batch(5, 2)
    compiled = torch.compile(model, fullgraph=True)
    close(gradients(compiled, model, *inputs), gradients(model, model, *inputs))


def test_lists_come_out_of_a_compiled_model():
    torch.compiler.reset()
    model = Tagger("decode")
    compiled = torch.compile(model, backend="aot_eager")
    for inputs in batch(2, 4), batch(2, 4):
        assert compiled(*inputs) == model(*inputs)


def test_a_saved_trace_fits_other_batches():
    model, file = Tagger("decode_padded", "marginals", "none", "mean"), io.BytesIO()
    torch.jit.save(torch.jit.trace(model, batch(2, 5)), file)
    traced = torch.jit.load(io.BytesIO(file.getvalue()))
    assert "fastcrf::" not in str(traced.inlined_graph)
    check_other_batches(traced, model)
    model = Tagger("token_mean", batch_first=False)
    traced, inputs = torch.jit.trace(model, batch(2, 5)), batch(7, 3)
    close(gradients(traced, model, *inputs), gradients(model, model, *inputs))


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_fits_other_batches(strict):
    model = Tagger("token_mean", "decode_padded")
    with torch.set_grad_enabled(not strict):
        program = torch.export.export(model, batch(2, 5), dynamic_shapes=varying(), strict=strict)
    assert "ops.fastcrf" not in program.graph_module.code
    for shape in (4, 9), (3, 2):
        inputs = batch(*shape)
        close(program.module()(*inputs), model(*inputs))


@pytest.mark.filterwarnings("ignore::UserWarning:torch.onnx")
@pytest.mark.parametrize("dynamo", [False, pytest.param(True, marks=needs_onnx_loops)])
def test_onnx_runtime_gives_the_same_results_on_other_batches(dynamo, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    model, path = Tagger("decode_padded", "marginals", "mean").eval(), tmp_path / "tagger.onnx"
    axes = {name: {0: "batch", 1: "length"} for name in NAMES}
    sizes = {"dynamic_shapes": varying()} if dynamo else {"dynamic_axes": axes}
    torch.onnx.export(model, batch(2, 5), path, input_names=NAMES, dynamo=dynamo, **sizes)
    session = onnxruntime.InferenceSession(path)

    def run(*inputs):
        feed = {name: x.numpy() for name, x in zip(NAMES, inputs, strict=True)}
        return tuple(map(torch.from_numpy, session.run(None, feed)))

    check_other_batches(run, model)
    emissions, tags, mask = batch(2, 3)
    emissions[0, 1, 0], mask[0] = torch.nan, 1
    assert run(emissions, tags, mask)[0][0].tolist() == [-1] * 3


def test_lists_are_never_recorded_as_constants():
    for record in torch.jit.trace, functools.partial(torch.export.export, strict=False):
        with pytest.raises(RuntimeError, match="use decode_padded"):
            record(Tagger("decode"), batch(2, 5))


def test_make_fx_records_the_operator():
    from torch.fx.experimental.proxy_tensor import make_fx

    model, inputs = Tagger("sum"), batch(2, 5)
    model.crf.validate = False  # unlike the compiler, it does not say that it is recording
    graph = make_fx(model)(*batch(2, 5))
    assert "fastcrf.total_log_likelihood" in graph.code
    close(graph(*inputs), model(*inputs))


def test_the_manual():
    check_torch_section("The PyTorch layer")
