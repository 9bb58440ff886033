"""Embeds texts of mixed lengths with BERT-large's shape, beside sentence-transformers. Tokenizing counts for both."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer

import braze
from contenders import relative_error
from figures import Figure, Figures, print_table
from random_models import DEVICE, TARGET, machine, random_model
from timing import race_cpu_us

LARGE = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 24, "num_attention_heads": 16}
TINY = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2}
SHORTEST, LONGEST = 8, 512
BATCHES = (32, 128)  # sentence-transformers' default, and a larger one. The faster counts
SPECIAL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
WORDS = [f"w{i}" for i in range(30000)]


def texts_of(lengths: list[int]) -> list[str]:
    """Each of so many tokens, with the two that the tokenizer adds."""
    random = np.random.default_rng(0)
    return [" ".join(WORDS[i] for i in random.integers(len(WORDS), size=length - 2)) for length in lengths]


def measure(folder: Path, arguments: argparse.Namespace) -> Figures:
    shape, dtype = (LARGE, torch.float16) if DEVICE == "cuda" else (TINY, torch.float32)
    random_model({"model_type": "bert", **shape}, dtype, transformers.AutoModel).save_pretrained(folder)
    vocabulary = {word: i for i, word in enumerate(SPECIAL + WORDS)}
    transformers.BertTokenizer(vocabulary, model_max_length=LONGEST).save_pretrained(folder)
    ours = braze.compile(folder, TARGET, tune=arguments.tune)
    theirs = SentenceTransformer(str(folder), device=DEVICE).to(dtype)

    lengths = np.random.default_rng(0).integers(SHORTEST, LONGEST + 1, arguments.texts).tolist()
    mean = sum(lengths) // len(lengths)
    texts, alike = texts_of(lengths), texts_of([mean] * len(lengths))
    error = relative_error(torch.from_numpy(ours.embed(texts)), torch.from_numpy(theirs.encode(texts)))
    yield Figure("Braze's vectors from sentence-transformers'", error, "", most=1e-2, is_check=True)
    peers = [partial(theirs.encode, texts, batch_size=size) for size in BATCHES]
    us, dense_us, *peer_us = race_cpu_us([partial(ours.embed, texts), partial(ours.embed, alike), *peers])
    yield Figure("Braze", 1e6 * len(texts) / us, "texts/s")
    yield Figure("  its speed-up over sentence-transformers", min(peer_us) / us, "x", least=2)
    share = sum(lengths) / us / (mean * len(alike) / dense_us)
    yield Figure(f"  its tokens a second, of those for texts that all have {mean}", 100 * share, "%", least=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--texts", type=int, default=1024 if DEVICE == "cuda" else 16)
    parser.add_argument("--tune", default="fast", help="as for braze compile")
    arguments = parser.parse_args()
    model = "BERT-large's shape in f16" if DEVICE == "cuda" else "A tiny BERT"
    with tempfile.TemporaryDirectory() as folder:
        print_table(f"{model}, {SHORTEST} to {LONGEST} tokens, on {machine()}", measure(Path(folder), arguments))


if __name__ == "__main__":
    main()
