"""The torch.compile backend on PyTorch's own samples of each operator: each matches eager PyTorch, or is refused."""

import os
import random
import warnings

import pytest
import torch
from torch.utils import _pytree as pytree

import braze
from require_gpu import skip_on_any_machine

pytest.importorskip("expecttest")  # which op_db needs, and an offline set-up goes on without
from torch.testing._internal.common_methods_invocations import op_db

# Relative and absolute. The samples' values are within about 9, and some operators add up dozens of their products.
TOLERANCES = {
    torch.float64: (1e-9, 1e-9),
    torch.float32: (2e-5, 5e-5),
    torch.float16: (2e-3, 2e-3),
    torch.bfloat16: (1.6e-2, 1.6e-2),
}
FORMS = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f64": torch.float64,
    "i64": torch.int64,
    "dynamic": torch.float32,
    "in_place": torch.float32,
}
UNINITIALIZED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}
# Those that transformers are made of. All the others may be refused.
ACCEPTED = {
    "add", "addmm", "arange", "argmax", "bmm", "cat", "clamp", "cumsum", "div.no_rounding_mode", "einsum", "expand",
    "gather", "index_select", "masked_fill", "matmul", "mean", "mul", "nn.functional.embedding", "nn.functional.gelu",
    "nn.functional.layer_norm", "nn.functional.linear", "nn.functional.rms_norm", "nn.functional.silu",
    "nn.functional.scaled_dot_product_attention", "permute", "pow", "reshape", "softmax", "split", "sum", "tril",
    "where",
}  # fmt: skip
MOST_SAMPLES = int(os.environ.get("BRAZE_TEST_SAMPLES", "1000"))

CASES = [
    pytest.param(op, form, id=f"{op.full_name}-{form}")
    for op in op_db
    for form, dtype in FORMS.items()
    if op.supports_dtype(dtype, "cpu") and (form != "in_place" or op.inplace_variant is not None)
    if not op.name.startswith("jiterator")  # no operators: they compile CUDA source
]


def top_k_and_what_it_points_at(x, k, dim=-1, *flags):
    """PyTorch leaves open which of equal elements an index names."""
    values, indices = x.topk(k, dim, *flags)
    return values, x.gather(dim, indices)


class Sample:
    """One call, as a function of its tensors."""

    def __init__(self, op, form, sample):
        self.function = op.op if form != "in_place" else lambda x, *a, **k: op.inplace_variant(x.clone(), *a, **k)
        if op.name == "topk":
            self.function = top_k_and_what_it_points_at
        self.leaves, self.spec = pytree.tree_flatten((sample.input, sample.args, sample.kwargs))
        self.tensors = [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]
        self.text = sample.summary()

    def __call__(self, *tensors, widen=False):
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        if widen:
            leaves = [torch.float64 if isinstance(x, torch.dtype) and x.is_floating_point else x for x in leaves]
        first, args, kwargs = pytree.tree_unflatten(leaves, self.spec)
        return [leaf for leaf in pytree.tree_leaves(self.function(first, *args, **kwargs)) if leaf is not None]

    def eager(self, widen=False):
        """None if PyTorch rejects the sample."""
        try:
            return self(*(x.double() if widen and x.is_floating_point() else x for x in self.tensors), widen=widen)
        except (RuntimeError, TypeError, ValueError, IndexError):
            return None


def run_compiled(samples, dynamic):
    """Each sample's results, or None where it is refused. They share a compile, until one of them is refused."""
    # Dynamo doesn't look inside these, so what it can't read of the samples' Python is no obstacle.
    calls = [torch._dynamo.allow_in_graph(lambda *tensors, sample=sample: sample(*tensors)) for sample in samples]

    def call_each(inputs):
        return [call(*tensors) for call, tensors in zip(calls, inputs, strict=True)]

    torch._dynamo.reset_code_caches()
    compiled = torch.compile(call_each, backend="braze", fullgraph=True, dynamic=dynamic, options={"tune": "off"})
    try:
        return compiled([sample.tensors for sample in samples])
    except (braze.UnsupportedError, torch._dynamo.exc.TorchDynamoException) as error:
        if isinstance(error, torch._dynamo.exc.BackendCompilerFailed):
            raise
        if len(samples) == 1:
            samples[0].refusal = str(error)
            return [None]
    return run_compiled(samples[: len(samples) // 2], dynamic) + run_compiled(samples[len(samples) // 2 :], dynamic)


def assert_matches(sample, got, want, compares_values):
    """Eager PyTorch rounds after each of its steps, so where the two differ, float64 says which is right."""
    exact = None
    for position, (x, y) in enumerate(zip(got, want, strict=True)):
        if not isinstance(y, torch.Tensor):
            assert x == y, sample.text
            continue
        assert (x.dtype, x.shape, x.device) == (y.dtype, y.shape, y.device), sample.text
        if not compares_values:
            continue
        rtol, atol = TOLERANCES.get(y.dtype, (0, 0))
        is_right = torch.isclose(x, y, rtol, atol, equal_nan=True) if y.is_floating_point() else x == y
        if not is_right.all() and (exact := exact or sample.eager(widen=True)):
            is_right |= torch.isclose(x.double(), exact[position].double(), rtol, atol, equal_nan=True)
        assert is_right.all(), f"{sample.text}: got {x[~is_right][:8]} for {y[~is_right][:8]}"


def check(op, form, device, most_samples, record_property):
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.manual_seed(0)
        if not op.supports_dtype(FORMS[form], device):
            skip_on_any_machine("PyTorch lacks it on this device")
        samples = [Sample(op, form, sample) for sample in op.sample_inputs(device, FORMS[form])]
        samples = [each for each in samples if all(x.layout == torch.strided for x in each.tensors)]
        # Each form takes another share, so that together they reach more of the samples.
        samples = random.Random(form).sample(samples, min(most_samples, len(samples)))
        expected = [(sample, want) for sample in samples if (want := sample.eager()) is not None]
        matched = 0
        for first in range(0, len(expected), 32):
            batch = expected[first : first + 32]
            results = run_compiled([sample for sample, _ in batch], dynamic=form == "dynamic")
            for (sample, want), got in zip(batch, results, strict=True):
                if got is not None:
                    assert_matches(sample, got, want, compares_values=op.name not in UNINITIALIZED)
                    matched += 1
                else:
                    record_property("refusal", sample.refusal)
    record_property("matched", matched)
    record_property("refused", len(expected) - matched)
    assert matched > 0 or op.full_name not in ACCEPTED or not expected


@pytest.mark.parametrize(("op", "form"), random.Random(0).sample(CASES, 60))
def test_a_share_of_the_samples(op, form, device, record_property):
    check(op, form, device, 4, record_property)


@pytest.mark.slow
@pytest.mark.parametrize(("op", "form"), CASES)
def test_every_sample(op, form, device, record_property):
    check(op, form, device, MOST_SAMPLES, record_property)
