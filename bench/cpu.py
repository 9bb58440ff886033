"""all-MiniLM-L6-v2 on the CPU, beside ONNX Runtime on as many threads. They take turns, and each shows its median."""

import argparse
import os
import statistics
import time
import timeit
from functools import partial

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import braze

SHAPES = [(1, 16), (8, 128), (1, 384)]
ROUNDS, CALLS = 7, 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    threads = parser.parse_args().threads
    os.environ["BRAZE_NUM_THREADS"] = str(threads)
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    ours, theirs = braze.compile(path, "cpu"), onnxruntime.InferenceSession(path, options)

    print(f"| batch x tokens | Braze, ms | ONNX Runtime {onnxruntime.__version__} | ratio |\n|--:|--:|--:|--:|")
    for shape in SHAPES:
        ids = np.random.default_rng(0).integers(1000, 20000, shape)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        calls = [partial(ours.run, inputs), partial(theirs.run, None, inputs)]
        np.testing.assert_allclose(calls[0]()["last_hidden_state"], calls[1]()[0], rtol=0, atol=1e-4)
        seconds: list[list[float]] = [[], []]
        for _ in range(ROUNDS):
            for call, own in zip(calls, seconds, strict=True):
                time.sleep(0.1)  # for the other's threads to stop spinning
                own.extend(timeit.repeat(call, number=1, repeat=CALLS + 1)[1:])
        first, second = (1e3 * statistics.median(own) for own in seconds)
        print(f"| {shape[0]} x {shape[1]} | {first:.2f} | {second:.2f} | {first / second:.2f} |")


if __name__ == "__main__":
    main()
