"""What `run` does with PyTorch's tensors on a GPU. With no GPU, the same code is given CPU tensors."""

import numpy as np
import pytest
import torch

import braze
from braze import _core, _torch
from small_models import assert_encodes, encoder, encoder_inputs


@pytest.fixture(scope="module")
def model(target):
    return braze.compile(encoder(), target=target, tune="off")


@pytest.fixture(scope="module")
def runner(model, device):
    return _core.TorchRunner(model._on(0), _torch.Placement(None if device == "cpu" else 0))


@pytest.fixture
def place(device):
    return lambda arrays: {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}


def test_more_shapes_than_it_keeps_in_any_order_and_layout(runner, place):
    for seq in [*range(140), 3, 3]:
        arrays = encoder_inputs(2, seq)
        outputs = runner.run(place({name: np.asfortranarray(array) for name, array in reversed(arrays.items())}))
        assert_encodes(arrays, {name: output.cpu().numpy() for name, output in outputs.items()})


@pytest.mark.parametrize("change", [{"empty_strided": None}, {"current_gpu": lambda: 5}], ids=["absent", "elsewhere"])
@pytest.mark.parametrize("seq", [0, 1, 3])
def test_outputs_are_the_same_without_the_quick_allocator(model, runner, device, place, change, seq):
    def refuse(*_):
        pytest.fail("the quick allocator was called for another GPU than the current one")

    placement = _torch.Placement(None if device == "cpu" else 0)
    assert placement.empty_strided is not None
    vars(placement).update({"empty_strided": refuse} | change)
    inputs = place(encoder_inputs(2, seq))
    quick, plain = runner.run(inputs), _core.TorchRunner(model._on(0), placement).run(inputs)
    torch.testing.assert_close(quick, plain, rtol=0, atol=0, check_stride=True)


def test_a_tensor_that_is_negated_by_a_flag(runner, place):
    arrays = encoder_inputs(1, 2)
    inputs = place(arrays)
    outputs = runner.run(inputs | {"scale": torch._neg_view(-inputs["scale"])})
    assert_encodes(arrays, {name: output.cpu().numpy() for name, output in outputs.items()})


def test_it_takes_only_dicts_of_tensors_on_its_device(runner, place):
    arrays = encoder_inputs(1, 2)
    inputs = place(arrays)
    assert runner.takes(inputs)
    assert runner.takes(inputs | {"scale": torch.nn.Parameter(inputs["scale"])})
    for other in (None, {}, list(inputs.values()), inputs | {"ids": arrays["ids"]}, {"ids": inputs["ids"].to("meta")}):
        assert not runner.takes(other)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ids, scale: {"ids": ids}, "input 'scale' is missing"),
        (lambda ids, scale: {"id": ids, "scale": scale}, "no input 'id'"),
        (lambda ids, scale: {"ids": ids, "scale": scale, 3: ids}, "a name must be a str"),
        (lambda ids, scale: {"ids": ids[0], "scale": scale}, "'ids' has shape .2., of rank 1"),
        (lambda ids, scale: {"ids": ids.int(), "scale": scale}, r"'ids' is i32\[1, 2\], but must be i64\[1, 2\]"),
        (lambda ids, scale: {"ids": ids, "scale": scale.cfloat()}, "'scale' has the element type torch.complex64"),
    ],
)
def test_a_bad_input_is_named_at_a_known_shape(runner, place, change, message):
    inputs = place(encoder_inputs(1, 2))
    runner.run(inputs)
    with pytest.raises(braze.Error, match=message):
        runner.run(change(**inputs))
