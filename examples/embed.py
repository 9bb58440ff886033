"""Compiles a real sentence-embedding model, and prints how alike it finds some sentences."""

import argparse
import statistics
import sys
import time
import timeit

import numpy as np
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError
from numpy.typing import NDArray
from tokenizers import Tokenizer

import braze

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "The cat is asleep on the sofa.",
    "A kitten naps on the couch.",
    "The central bank raised interest rates again.",
    "Borrowing money has become more expensive.",
]


def tokenize(tokenizer: Tokenizer, sentences: list[str]) -> dict[str, NDArray[np.int64]]:
    encodings = tokenizer.encode_batch(sentences)
    return {
        "input_ids": np.array([encoding.ids for encoding in encodings]),
        "attention_mask": np.array([encoding.attention_mask for encoding in encodings]),
        "token_type_ids": np.array([encoding.type_ids for encoding in encodings]),
    }


def embed(model: braze.Model, inputs: dict[str, NDArray[np.int64]]) -> NDArray[np.float64]:
    """For each sentence, the mean of its tokens' vectors, scaled to length 1."""
    tokens = model.run(inputs)["last_hidden_state"]
    sums = (tokens * inputs["attention_mask"][:, :, None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--target", default="auto")
    parser.add_argument("--precision", default="keep")
    arguments = parser.parse_args()

    source = hf_hub_download(REPOSITORY, "onnx/model.onnx")
    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    tokenizer.enable_padding()  # to the longest sentence only: one artifact takes every shape

    start = time.perf_counter()
    model = braze.compile(source, target=arguments.target, precision=arguments.precision)
    print(f"Compiled {REPOSITORY} for {model.inspect()['target']} in {time.perf_counter() - start:.1f} s.\n")

    inputs = tokenize(tokenizer, arguments.sentences)
    vectors = embed(model, inputs)
    print("Cosine similarity\n  " + "".join(f"{number:7}" for number in range(1, len(vectors) + 1)))
    for number, (row, sentence) in enumerate(zip(vectors @ vectors.T, arguments.sentences, strict=True), 1):
        print(f"{number:2}" + "".join(f"{similarity:7.2f}" for similarity in row) + f"   {sentence}")

    seconds = statistics.median(timeit.repeat(lambda: model.run(inputs), number=1, repeat=30))
    batch, tokens = inputs["input_ids"].shape
    print(f"\nLatency for {batch} x {tokens} tokens, NumPy in and out: {seconds * 1e3:.2f} ms (the median of 30 calls)")


if __name__ == "__main__":
    try:
        main()
    except LocalEntryNotFoundError:
        sys.exit(f"{REPOSITORY} is not in the Hugging Face cache, and couldn't be downloaded from huggingface.co.")
    except braze.Error as error:
        sys.exit(f"braze: {error}")
