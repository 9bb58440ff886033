"""Eight threads on one model, for long enough that a leak shows. `make test-threads` looks for races."""

import ctypes
import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import braze
from small_models import assert_encodes, encoder, encoder_inputs

THREADS, CALLS = 8, 10_000
SHAPES = [(batch, seq) for batch in (1, 2, 3) for seq in (1, 4, 9, 16)]


class HeapReport(ctypes.Structure):
    """glibc's struct mallinfo2."""

    _fields_ = tuple(
        (name, ctypes.c_size_t)
        for name in ("arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "free", "top")
    )


def heap_bytes():
    gc.collect()
    report_heap = ctypes.CDLL(None).mallinfo2
    report_heap.restype = HeapReport
    report = report_heap()
    return report.uordblks + report.hblkhd


def least_growth(model, run, gauges):
    """Each gauge's least growth in a fifth of the calls. A leak is in every fifth. The making of a context, which
    happens when more calls overlap than ever before, is not."""
    feeds = [encoder_inputs(*shape, seed) for seed, shape in enumerate(SHAPES)]
    wanted = [model.run(feed) for feed in feeds]
    for feed, outputs in zip(feeds, wanted, strict=True):
        assert_encodes(feed, outputs)
    start = threading.Barrier(THREADS)

    def work(thread):
        start.wait()
        for call in range(CALLS // THREADS // 5):
            case = (thread + call) % len(feeds)
            outputs = run(thread, feeds[case])
            assert all(np.array_equal(outputs[name], want) for name, want in wanted[case].items())

    readings = []
    with ThreadPoolExecutor(THREADS) as pool:
        for _ in range(5):
            list(pool.map(work, range(THREADS)))
            readings.append([gauge() for gauge in gauges])
    return np.diff(readings, axis=0).min(axis=0)


# The smallest block that malloc gives, lost once a call, would be twice this.
HEAP_LIMIT = 16 * CALLS // 5
OBJECT_LIMIT = CALLS // 5 // 10  # small objects come from Python's own allocator


@pytest.fixture(scope="module")
def model(target):
    return braze.compile(encoder(), target=target, tune="off")


def test_arrays_give_right_results_in_flat_memory(model):
    heap, objects = least_growth(model, lambda _, feed: model.run(feed), [heap_bytes, sys.getallocatedblocks])
    assert heap < HEAP_LIMIT
    assert objects < OBJECT_LIMIT


@pytest.mark.alone
def test_cuda_tensors_give_right_results_in_flat_memory(torch, gpu):
    model = braze.compile(encoder(), target=gpu, tune="off")
    streams = [torch.cuda.Stream() for _ in range(THREADS)]

    def run(thread, feed):
        with torch.cuda.stream(streams[thread]):
            outputs = model.run({name: torch.from_numpy(array).cuda() for name, array in feed.items()})
            return {name: output.cpu().numpy() for name, output in outputs.items()}

    gauges = [heap_bytes, sys.getallocatedblocks, torch.cuda.memory_allocated, lambda: -torch.cuda.mem_get_info()[0]]
    heap, objects, tensors, device = least_growth(model, run, gauges)
    assert heap < HEAP_LIMIT
    assert objects < OBJECT_LIMIT
    assert max(tensors, device) <= 0
