"""Compiles a real sentence-embedding model, and prints how alike it finds some sentences."""

import argparse
import statistics
import sys
import time
import timeit

import braze

REPOSITORY = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = [
    "The cat is asleep on the sofa.",
    "A kitten naps on the couch.",
    "The central bank raised interest rates again.",
    "Borrowing money has become more expensive.",
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--target", default="auto")
    parser.add_argument("--precision", default="keep")
    arguments = parser.parse_args()

    start = time.perf_counter()
    model = braze.compile(REPOSITORY, target=arguments.target, precision=arguments.precision)
    print(f"Compiled {REPOSITORY} for {model.target} in {time.perf_counter() - start:.1f} s.\n")

    vectors = model.embed(arguments.sentences)
    print("Cosine similarity\n  " + "".join(f"{number:7}" for number in range(1, len(vectors) + 1)))
    for number, (row, sentence) in enumerate(zip(vectors @ vectors.T, arguments.sentences, strict=True), 1):
        print(f"{number:2}" + "".join(f"{similarity:7.2f}" for similarity in row) + f"   {sentence}")

    seconds = statistics.median(timeit.repeat(lambda: model.embed(arguments.sentences), number=1, repeat=30))
    print(f"\nFrom {len(vectors)} texts to their vectors: {seconds * 1e3:.2f} ms (the median of 30 calls)")


if __name__ == "__main__":
    try:
        main()
    except braze.Error as error:
        sys.exit(f"braze: {error}")
