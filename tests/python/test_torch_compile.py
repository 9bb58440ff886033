"""torch.compile(model, backend="braze"), against eager PyTorch."""

import gc
import importlib.metadata
import weakref

import pytest
import torch

import braze
from bert_exports import make_feed, tiny_bert
from oracle import relative_error

OPTIONS = {"tune": "off"}


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()
    with torch.no_grad():
        torch.manual_seed(0)
        yield


@pytest.fixture
def models(monkeypatch):
    """Weak references to the models that Braze has compiled so far."""
    compiled, make = [], braze.Model.__init__

    def record(model, *arguments, **options):
        make(model, *arguments, **options)
        compiled.append(weakref.ref(model))

    monkeypatch.setattr(braze.Model, "__init__", record)
    return compiled


def assert_close(got, want, limit=1e-4):
    assert (type(got), got.dtype, got.shape, got.device) == (torch.Tensor, want.dtype, want.shape, want.device)
    assert relative_error(got.float().cpu().numpy(), want.float().cpu().numpy()) < limit


def test_the_backend_is_an_entry_point():
    (entry,) = importlib.metadata.entry_points(group="torch_dynamo_backends", name="braze")
    assert entry.load() is torch._dynamo.lookup_backend("braze")


def test_bert_matches_eager_at_every_shape_from_one_compile(device, models):
    bert = tiny_bert(1, "sdpa").eval().to(device)
    compiled = torch.compile(bert, backend="braze", fullgraph=True, dynamic=True, options=OPTIONS)
    for batch, tokens, lengths in [(3, 9, [9, 5, 2]), (2, 33, None), (5, 5, [5, 4, 3, 2, 1])]:
        inputs = {name: torch.from_numpy(array).to(device) for name, array in make_feed(batch, tokens, lengths).items()}
        got, want = compiled(**inputs), bert(**inputs)
        assert_close(got.last_hidden_state, want.last_hidden_state)
        assert_close(got.pooler_output, want.pooler_output)

    (model,) = models
    report = model().inspect()
    assert len(report["inputs"]) == len(inputs)
    assert report["weight_bytes"] == pytest.approx(sum(weight.nbytes for weight in bert.parameters()), rel=0.05)
    assert all(any("attention" in launch["name"] for launch in bucket["launches"]) for bucket in report["buckets"])
    if device == "cpu":  # on a GPU, PyTorch's profiler would take CUPTI from Braze's
        with torch.autograd.profiler.profile() as profile:
            compiled(**inputs)
        operators = {event.key for event in profile.key_averages() if event.key.startswith("aten::")}
        # None computes anything: they pass tensors on, wrap outputs, and unwrap LayerNorm's epsilon.
        assert "aten::to" in operators
        assert operators <= {"aten::to", "aten::empty", "aten::lift_fresh", "aten::item", "aten::_local_scalar_dense"}


def test_each_module_runs_on_its_own_current_weights(models, caplog):
    first, second = (torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh()).eval() for _ in range(2))
    call = torch.compile(lambda module, x: module(x), backend="braze", fullgraph=True, options=OPTIONS)
    x = torch.randn(3, 8)
    for module in (first, second, first, second):
        assert_close(call(module, x), module(x))
    assert len(models) == 2

    first.load_state_dict(second.state_dict())
    assert_close(call(first, x), second(x))
    assert "has changed since the model was compiled" in caplog.text
    del module, second
    gc.collect()
    assert [model() is not None for model in models] == [False, False, True]


def test_numbers_sizes_and_bf16_go_through(device, models):
    def scale(x, factor):
        return x.T * factor, x.shape[0] + 1

    compiled = torch.compile(scale, backend="braze", fullgraph=True, dynamic=True, options=OPTIONS)
    for rows, factor in [(3, 0.5), (7, 0.5), (7, -4.0)]:
        x = torch.randn(2, rows, dtype=torch.bfloat16, device=device).T
        scaled, count = compiled(x, factor)
        assert torch.equal(scaled, x.T * factor)
        assert (type(count), count) == (int, rows + 1)
    assert len(models) == 2


def test_options_reach_the_compiler(models):
    linear, x = torch.nn.Linear(64, 64, bias=False), torch.randn(3, 64)
    with torch.inference_mode():
        got = torch.compile(linear, backend="braze", options={"precision": "f16"})(x.clone())
    assert_close(got, linear(x), 1e-2)
    assert models[0]().inspect()["weight_bytes"] == linear.weight.nbytes // 2


def with_gradients(x):
    with torch.enable_grad():
        return x * 2


def with_break(x):
    y = x + 1
    torch._dynamo.graph_break()
    return y


@pytest.mark.parametrize(
    ("function", "settings", "message"),
    [
        (with_gradients, {}, r"needs gradients.*torch.no_grad\(\)"),
        (with_break, {}, r"breaks the graph at .*test_torch_compile.py:\d+.*allow_graph_breaks"),
        (lambda x: x.detach().add_(1) * 2, {}, "changes an input or a buffer in place"),
        (lambda x: torch.polar(x, x), {}, "is complex.*view_as_real"),
        (lambda x: x.det(), {}, "Det"),
        (lambda x: torch.special.zeta(x, x), {}, "can't export.*zeta"),
        (lambda x: -x, {"options": {"precison": "f16"}}, "no option 'precison'. Its options are: .*precision"),
        (lambda x: -x, {"mode": "quick"}, "no mode 'quick'"),
    ],
)
def test_nothing_falls_back_even_if_dynamo_would_let_it(function, settings, message):
    x = torch.ones(2, 2, requires_grad=True)
    with torch._dynamo.config.patch(suppress_errors=True), pytest.raises(braze.Error, match=message):
        torch.compile(function, backend="braze", **settings)(x)
    assert torch.equal(x, torch.ones(2, 2))


@pytest.mark.parametrize(
    ("function", "x", "message"),
    [
        (lambda x: x.abs(), torch.ones(2, dtype=torch.complex64), "is complex"),
        (lambda x: x.as_strided((2, 2), (1, 2)) + 1, torch.rand(3, 4).T, "as_strided.*contiguous"),
        (lambda x: x + 1, torch.empty(2, device="meta"), "can't run on the device meta"),
        (torch.nn.TransformerEncoderLayer(8, 2, 8, batch_first=True).eval(), torch.ones(1, 2, 8), "set_fastpath"),
    ],
)
def test_what_the_exporter_mishandles_is_refused_with_a_remedy(function, x, message):
    with pytest.raises(braze.UnsupportedError, match=message):
        torch.compile(function, backend="braze")(x)


def test_autocast_is_refused():
    with torch.autocast("cpu"), pytest.raises(braze.UnsupportedError, match="autocast.*precision"):
        torch.compile(lambda x: x @ x, backend="braze")(torch.ones(2, 2))


def test_graph_breaks_can_be_allowed():
    compiled = torch.compile(with_break, backend="braze", options={"allow_graph_breaks": True})
    assert compiled(torch.zeros(2)).tolist() == [1, 1]
