"""torch.compile(model, backend="braze"), against eager PyTorch."""

import gc
import importlib.metadata
import math
import subprocess
import sys
import weakref

import pytest
import torch
from torch.nn import functional as F

import braze
from architectures import ARCHITECTURES, VOCABULARY, random_model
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


def compile_(function, dynamic=None, **options):
    return torch.compile(function, backend="braze", fullgraph=True, dynamic=dynamic, options=OPTIONS | options)


def attention_launches(model):
    return {sum("attention" in each["name"] for each in bucket["launches"]) for bucket in model().inspect()["buckets"]}


@pytest.mark.parametrize("freeze", [False, True])
def test_bert_matches_eager_at_every_shape_from_one_compile(device, models, freeze):
    bert = tiny_bert(1, "sdpa").eval().to(device)
    compiled = compile_(bert, dynamic=True, freeze=freeze)
    for batch, tokens, lengths in [(3, 9, [9, 5, 2]), (2, 33, None), (5, 5, [5, 4, 3, 2, 1])]:
        inputs = {name: torch.from_numpy(array).to(device) for name, array in make_feed(batch, tokens, lengths).items()}
        got, want = compiled(**inputs), bert(**inputs)
        assert_close(got.last_hidden_state, want.last_hidden_state)
        assert_close(got.pooler_output, want.pooler_output)

    (model,) = models
    report, weight_bytes = model().inspect(), sum(weight.nbytes for weight in bert.parameters())
    assert (len(report["inputs"]) == len(inputs)) == freeze
    assert report["weight_bytes"] == pytest.approx(weight_bytes if freeze else 0, abs=0.05 * weight_bytes)
    assert attention_launches(model) == {1}
    if device == "cpu":  # on a GPU, PyTorch's profiler would take CUPTI from Braze's
        with torch.autograd.profiler.profile() as profile:
            compiled(**inputs)
        operators = {event.key for event in profile.key_averages() if event.key.startswith("aten::")}
        # None computes anything: they wrap outputs and LayerNorm's epsilon, and read the check of the indices.
        assert "aten::view" in operators
        passive = {"view", "to", "empty", "lift_fresh", "item", "_local_scalar_dense", "is_nonzero", "_assert_async"}
        assert operators <= {f"aten::{name}" for name in passive}


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_an_architecture_matches_eager_with_its_attention_fused(device, models, architecture):
    model, call, attentions = random_model(architecture)
    compiled = compile_(call, dynamic=True)
    for shape in [(3, 9, [9, 5, 2]), (2, 21, [21, 13])]:
        feed = make_feed(*shape, vocabulary=VOCABULARY)
        inputs = [torch.from_numpy(feed[name]).to(device) for name in ("input_ids", "attention_mask")]
        assert_close(compiled(model.to(device), *inputs), call(model, *inputs))
        assert attention_launches(models[-1]) == {attentions}


def fused_optimizer_step(model, x):
    with torch.enable_grad():
        model(x).square().sum().backward()
    torch.optim.SGD(model.parameters(), lr=0.1, fused=True).step()


def pass_in_training_mode(model, x):
    model.train()(3 * x + 7)
    model.eval()


@pytest.mark.parametrize(
    "change",
    [
        fused_optimizer_step,
        pass_in_training_mode,
        lambda model, _: model[0].weight.data.mul_(2),
        lambda model, _: model[0].register_parameter("bias", torch.nn.Parameter(model[0].bias + 1)),
    ],
)
def test_every_change_of_a_weight_is_followed_without_compiling(device, models, change):
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8)).eval().to(device)
    compiled, x = compile_(model), torch.randn(3, 8, device=device)
    before = compiled(x)
    assert_close(before, model(x))
    change(model, x)
    assert not torch.allclose(model(x), before, atol=0.01)
    assert_close(compiled(x), model(x))
    assert len(models) == 1


def test_each_frozen_module_has_a_model_of_its_own(models, caplog):
    first, second = (torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh()).eval() for _ in range(2))
    call = compile_(lambda module, x: module(x), freeze=True)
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


@pytest.mark.parametrize(
    ("options", "share"),
    [({"precision": "f16"}, 0), ({"precision": "f16", "freeze": True}, 0.5), ({"quantize": "int8"}, 0.25)],
)
def test_options_reach_the_compiler(models, options, share):
    linear, x = torch.nn.Linear(256, 64, bias=False), torch.randn(3, 256)
    with torch.inference_mode():
        got = torch.compile(linear, backend="braze", options=options)(x.clone())
    assert_close(got, linear(x), 1e-2)
    assert not torch.allclose(got, linear(x), atol=1e-5)
    assert models[0]().inspect()["weight_bytes"] == pytest.approx(share * linear.weight.nbytes, rel=0.1)


def test_sixteen_bit_floats_and_large_integers_are_computed_as_eager_does(device):
    def compute(b, h, small, whole):
        return [
            b.sum(1),
            b.cumsum(1),
            F.mse_loss(b, b.flip(0)),
            h / 1e5,
            (h == 0) * h * -1e9,
            small.expm1(),
            small.log1p(),
            F.logsigmoid(small - 200),
            torch.div(whole, 3, rounding_mode="trunc"),
            whole // -7,
        ]

    inputs = [
        torch.tensor([[1, 2, 3], [4, 5, 6]], dtype=torch.bfloat16, device=device),
        torch.tensor([0, 2000, -60000], dtype=torch.float16, device=device),
        torch.tensor([1e-12, -3e-8], device=device),
        torch.tensor([2**55 + 1, -(2**41) - 5], device=device),
    ]
    results = compile_(compute)(*inputs)
    assert results[0].tolist() == [6, 15]
    for got, want in zip(results, compute(*inputs), strict=True):
        torch.testing.assert_close(got, want, rtol=1e-6 if want.is_floating_point() else 0, atol=0)


@pytest.mark.parametrize("mask_type", [torch.bool, torch.float32])
def test_attention_gives_zeros_for_a_hidden_row_and_keeps_nan(device, models, mask_type):
    def attend(q, k, v, mask):
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)

    q, k, v = (torch.randn(2, heads, 5, 8) for heads in (6, 3, 3))
    q[1, 2, 3, 0] = torch.nan
    seen = torch.ones(5, 5, dtype=torch.bool).tril(-1)
    mask = seen if mask_type == torch.bool else torch.where(seen, 0, -torch.inf)
    got = compile_(attend, dynamic=True)(*(x.to(device) for x in (q, k, v, mask))).cpu()
    assert (got[:, :, 0] == 0).all()
    assert got[1, 2, 3].isnan().all()
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        torch.testing.assert_close(got, attend(q, k, v, mask), equal_nan=True)
    assert attention_launches(models[0]) == {1}


def writes_in_place(x, index):
    y = x * 2
    row, before = y[1], y.clone()
    y[:, 0] = 3
    y.T[1::2] += 1
    y.diagonal().zero_()
    y[y > 2.5] = -1
    y[index, 2] = x[0, : len(index)]
    y.view(-1)[-1:].mul_(5)
    z = y + 1
    torch.add(z, 1, out=z)
    z.unsqueeze_(0).transpose_(1, 2)
    return y + before, row.squeeze(0) + 0, z.relu_()


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_write_in_place_shows_in_every_view(device, dynamic):
    inputs = torch.randn(4, 5, device=device), torch.tensor([-1, 0], device=device)
    torch.testing.assert_close(compile_(writes_in_place, dynamic)(*inputs), writes_in_place(*inputs))


def test_outputs_share_memory_as_eager_ones_do(device):
    def split(x):
        y = x.T * 2
        return x[1:], y, y.T.view(-1), x.clone()

    x = torch.randn(3, 4, device=device)
    tail, doubled, flat, copy = compile_(split, dynamic=True)(x)
    torch.testing.assert_close((tail, doubled, flat, copy), split(x))
    tail.zero_()
    flat.fill_(1)
    assert (x[1:] == 0).all()
    assert (doubled == 1).all()
    assert (copy != 0).all()


def test_numbers_may_come_from_sizes_and_from_data(device, models):
    def scale(x):
        torch.rand_like(x)  # unused, so it is dropped
        return x / math.sqrt(x.shape[1]) * x.max().item() + torch.tensor([1.0], device=x.device), x.argmax().item()

    compiled = compile_(scale, dynamic=True)
    for x in (torch.randn(2, 3, device=device), torch.randn(4, 7, device=device)):
        torch.testing.assert_close(compiled(x), scale(x))
    assert len(models) == 1


def test_rows_of_no_elements_read_nothing(device):
    def fold(vector, rows):
        return vector.cumprod(0), vector.sum(), rows.cumsum(1), rows.sum(1), rows.prod(1), rows.softmax(1)

    inputs = torch.empty(0, device=device), torch.empty(3, 0, device=device)
    torch.testing.assert_close(compile_(fold)(*inputs), fold(*inputs), rtol=0, atol=0)


def test_autocast_is_followed(device):
    linear, x = torch.nn.Linear(32, 8).to(device), torch.randn(3, 32, device=device)
    with torch.autocast(device, torch.bfloat16):
        assert_close(compile_(linear)(x), linear(x), 1e-2)


# As text, since pytest rewrites this file's asserts into code that Dynamo can't trace.
exec("def asserts(x):\n    assert (x >= 0).all(), 'a negative one'\n    return x + 1", PLAIN := {})


def checks(x):
    torch._check(x.min().item() == 1)
    return x + 1


TABLE = torch.arange(12.0).reshape(4, 3)


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (PLAIN["asserts"], -1),
        (checks, 0),
        (lambda i: F.embedding(i, TABLE), -1),
        (lambda i: TABLE.index_select(0, i), -1),
        (lambda i: TABLE[0].gather(0, i), -1),
        (lambda i: TABLE[0].scatter(0, i, 1.0), -1),
        (lambda i: TABLE.index_copy(0, i, TABLE[:2]), -1),
        (lambda i: TABLE[i], -5),
        (lambda i: F.one_hot(i, 3), 3),
        (lambda i: 7 // i, 0),
    ],
)
def test_what_raises_in_eager_raises(function, bad):
    compiled, good, bad = compile_(function), torch.tensor([2, 1]), torch.tensor([2, bad])
    with pytest.raises((IndexError, RuntimeError, AssertionError)):
        function(bad)
    with pytest.raises((braze.Error, RuntimeError), match="range|negative one|check|expression|ZeroDivision"):
        compiled(bad)
    assert torch.equal(compiled(good), function(good))


def test_a_bad_index_on_a_gpu_fails_at_the_next_synchronization(gpu):
    script = """if True:
        import torch
        embed = torch.compile(torch.nn.Embedding(4, 8).cuda(), backend="braze", options={"tune": "off"})
        with torch.no_grad():
            print(embed(torch.tensor([3, 0]).cuda()).cpu().shape, flush=True)
            embed(torch.tensor([3, -1]).cuda()).cpu()
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "[2, 8]" in done.stdout
    assert "device-side assert" in done.stderr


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
        (lambda x: torch.polar(x, x), {}, "polar|complex"),
        (lambda x: torch.special.zeta(x, x), {}, "zeta.* is not supported"),
        (lambda x: F.dropout(x, 0.1), {}, "draws random numbers.*eval"),
        (lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.1), {}, "dropout_p"),
        (lambda x: x[x > 0], {"fullgraph": True}, "depends on data"),
        (lambda x: -x, {"options": {"quantize": "int8", "freeze": False}}, "freeze can't be False"),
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
def test_a_refusal_gives_a_remedy(function, x, message):
    with pytest.raises(braze.UnsupportedError, match=message):
        torch.compile(function, backend="braze")(x)


def test_graph_breaks_can_be_allowed():
    compiled = torch.compile(with_break, backend="braze", options={"allow_graph_breaks": True})
    assert compiled(torch.zeros(2)).tolist() == [1, 1]
