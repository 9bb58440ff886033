"""CUDA tensors, streams and graphs. PyTorch plays the caller."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import braze
from onnx_sketch import Sketch
from plans import launches
from quantized import Format, QuantizedWeight
from small_models import VOCABULARY, assert_encodes, encoder, encoder_inputs


@pytest.fixture(scope="module")
def model(gpu):
    return braze.compile(encoder(), target=gpu)


@pytest.fixture
def make_call(torch, model):
    class Call:
        """One run's inputs and outputs on the GPU. `offset` puts each that many elements past an aligned address."""

        def __init__(self, batch, seq, seed=0, offset=0):
            self.host = encoder_inputs(batch, seq, seed)
            shapes = model.output_shapes({name: array.shape for name, array in self.host.items()})
            self.inputs = {name: self.place(torch.from_numpy(array), offset) for name, array in self.host.items()}
            self.outputs = {name: self.place(torch.full(shape, torch.nan), offset) for name, shape in shapes.items()}
            torch.cuda.synchronize()

        @staticmethod
        def place(tensor, offset):
            return tensor.new_empty(tensor.numel() + offset, device="cuda")[offset:].view(tensor.shape).copy_(tensor)

        def enqueue(self, context):
            context.enqueue(self.inputs, self.outputs, torch.cuda.current_stream().cuda_stream)

        def refill(self, seed):
            self.host = encoder_inputs(*self.host["ids"].shape, seed)
            for name, array in self.host.items():
                self.inputs[name].copy_(torch.from_numpy(array))

        def check(self, outputs=None):
            assert_encodes(self.host, {name: value.cpu().numpy() for name, value in (outputs or self.outputs).items()})

    return Call


def stall(torch):
    """Keeps the current stream busy for some milliseconds, so that work which doesn't wait for it shows."""
    torch.cuda._sleep(50_000_000)


def test_torch_tensors_in_give_torch_tensors_out_on_the_current_stream(torch, model, make_call):
    call = make_call(3, 17)
    with torch.cuda.stream(torch.cuda.Stream()):
        model.run(call.inputs)
        ids = torch.zeros_like(call.inputs["ids"].T.contiguous()).T
        stall(torch)
        outputs = model.run(call.inputs | {"ids": ids.copy_(call.inputs["ids"])})
        assert all(output.is_cuda for output in outputs.values())
        call.check(outputs)


def test_any_dlpack_tensor_is_taken(torch, model, make_call):
    class Foreign:
        def __init__(self, tensor):
            self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__

    call = make_call(2, 5)
    outputs = model.run({name: Foreign(tensor) for name, tensor in call.inputs.items()})
    assert all(isinstance(output, braze.CudaArray) for output in outputs.values())
    tensors = {name: torch.from_dlpack(output) for name, output in outputs.items()}
    del outputs
    call.check(tensors)


def test_tensors_of_the_wrong_place_or_type_are_refused(model, make_call):
    call = make_call(1, 2)
    with pytest.raises(braze.Error, match="'scale' is on the host, but this run's tensors must be on GPU 0"):
        model.run(call.inputs | {"scale": call.host["scale"]})
    with pytest.raises(braze.Error, match=r"'ids' is i32\[1, 2\], but must be i64\[1, 2\]"):
        model.run(call.inputs | {"ids": call.inputs["ids"].int()})


def test_a_repeated_shape_replays_one_graph_at_any_addresses(model, make_call):
    context = model.context()
    calls = [make_call(2, 9, seed) for seed in range(5)]
    calls[0].enqueue(context)
    first = context.counters
    assert (first["graphs_recorded"], first["graph_replays"]) == (0, 0)
    for call in calls[1:]:
        call.enqueue(context)
    context.synchronize()
    counters = context.counters
    assert (counters["shapes_prepared"], counters["graphs_recorded"], counters["graph_replays"]) == (1, 1, 4)
    assert counters["direct_launches"] < 5 * first["direct_launches"]
    for call in calls:
        call.check()


def test_only_the_launches_whose_tensors_moved_are_rebound(torch, gpu, make_call):
    model = braze.compile(encoder(), target=gpu, tune="off", backends=["native"])
    context, call = model.context(), make_call(2, 9)
    call.enqueue(context)
    direct = context.counters["direct_launches"]
    for _ in range(3):
        call.enqueue(context)
    assert context.counters["launches_rebound"] == 0
    earlier = call.outputs["pooled"]
    call.outputs["pooled"] = torch.full_like(earlier, torch.nan)
    earlier.fill_(7)
    for _ in range(3):
        call.enqueue(context)
    call.check()
    assert (earlier == 7).all()
    counters = context.counters
    assert (counters["launches_rebound"], counters["graph_replays"], counters["direct_launches"]) == (1, 6, direct)


def matmul_chain(form, width=2048):
    """Each matmul reads the caller's x, and the last writes its y."""
    random, sketch = np.random.default_rng(3), Sketch()
    x = y = sketch.input("x", ["rows", width], np.float16)
    for _ in range(3):
        if form is None:
            product = sketch.step("MatMul", y, (random.standard_normal((width, width)) / 64).astype(np.float16))
        else:
            product = QuantizedWeight(form, width, width, np.float16, random).multiply(sketch, y)
        y = sketch.step("Tanh", sketch.step("Add", product, x))
    sketch.show("Identity", y, results=["y"])
    return sketch


# On Hopper these take tensor maps, clusters and persistent grids, all of which a rebound launch must keep.
@pytest.mark.parametrize("rows", [1, 16, 128, 4096])
@pytest.mark.parametrize("form", [None, Format(4, 128)], ids=str)
@pytest.mark.parametrize("backend", ["native", "cublaslt"])
def test_moving_the_tensors_leaves_queued_runs_alone(torch, gpu, backend, form, rows):
    model = matmul_chain(form).compile(gpu, backends=[backend], dims={"rows": rows})
    assert backend in {launch["backend"] for launch in launches(model)}
    stream = torch.cuda.current_stream().cuda_stream
    xs = [torch.randn(rows, 2048, dtype=torch.float16, device="cuda") for _ in range(6)]
    wanted, got = ([torch.full_like(x, torch.nan) for x in xs] for _ in range(2))
    for x, y in zip(xs, wanted, strict=True):
        model.context().enqueue({"x": x}, {"y": y}, stream)  # a first run has no graph
    context = model.context()
    for _ in range(2):
        context.enqueue({"x": xs[0]}, {"y": got[0]}, stream)
    stall(torch)
    for x, y in zip(xs[1:], got[1:], strict=True):
        context.enqueue({"x": x}, {"y": y}, stream)
    assert all(map(torch.equal, got, wanted))
    if backend == "native":
        assert context.counters["launches_rebound"] >= 5 * 3


def test_graphs_follow_the_arena_when_it_grows(model, make_call):
    context = model.context()
    calls = [make_call(*shape, seed) for seed, shape in enumerate([(1, 4), (1, 4), (512, 512), (1, 4), (1, 4)])]
    for call in calls:
        call.enqueue(context)
    context.synchronize()
    for call in calls:
        call.check()


def test_a_context_keeps_its_order_across_streams(torch, model, make_call):
    context = model.context()
    first, second = make_call(2, 9), make_call(2, 9, seed=1)
    for _ in range(2):
        second.enqueue(context)
    context.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        stall(torch)
        first.enqueue(context)
    with torch.cuda.stream(torch.cuda.Stream()):
        second.enqueue(context)
        second.check()
        first.check()


def test_capturing_first_seen_shapes(torch, gpu, make_call):
    context = braze.compile(encoder(), target=gpu).context()
    calls = [make_call(1, 7), make_call(1, 7, offset=1), make_call(64, 256)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call.enqueue(context)
    assert context.counters["graph_replays"] == 0
    assert all(call.outputs["hidden"].isnan().all() for call in calls)
    for seed in (1, 2):
        for i, call in enumerate(calls):
            call.refill(10 * seed + i)
        graph.replay()
        for call in calls:
            call.check()


def test_a_captured_graph_outlives_arena_growth_and_its_model(torch, gpu, make_call):
    context = braze.compile(encoder(), target=gpu).context()
    small, large = make_call(2, 9), make_call(64, 512)
    for _ in range(2):
        small.enqueue(context)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        small.enqueue(context)
    large.enqueue(context)
    large.check()
    del context
    gc.collect()
    small.refill(3)
    graph.replay()
    small.check()


def test_run_can_be_captured(torch, model, make_call):
    call = make_call(2, 11)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        outputs = model.run(call.inputs)
    call.refill(4)
    graph.replay()
    call.check(outputs)


def test_a_bad_token_fails_the_next_synchronisation(torch, model, make_call):
    context = model.context()
    bad, good = make_call(2, 9), make_call(2, 9)
    bad.inputs["ids"][1, 3] = VOCABULARY
    message = "index 50 is out of range for .*'embed'.* input 'ids'"
    bad.enqueue(context)
    with pytest.raises(braze.Error, match=message):
        context.synchronize()
    good.enqueue(context)
    context.synchronize()
    good.check()

    model.run(bad.inputs)
    with pytest.raises(braze.Error, match=message):
        model.synchronize()
    model.run(bad.inputs)
    torch.cuda.synchronize()
    with pytest.raises(braze.Error, match=f"in an earlier run, {message}"):
        model.run(good.inputs)
    good.check(model.run(good.inputs))


def test_misaligned_tensors_are_staged(model, make_call):
    context = model.context()
    for seed in range(3):
        call = make_call(3, 5, seed, offset=1)
        assert call.outputs["hidden"].data_ptr() % 16 != 0
        call.enqueue(context)
        call.check()


def test_threads_run_on_their_own_streams(torch, model, make_call):
    calls = [make_call(1 + seed % 3, 1 + seed % 4, seed) for seed in range(24)]

    def work(share):
        with torch.cuda.stream(torch.cuda.Stream()):
            for call in share * 3:
                call.check(model.run(call.inputs))

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(work, [calls[i::12] for i in range(12)]))
