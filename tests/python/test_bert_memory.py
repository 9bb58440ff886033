"""Compiling takes at most twice the model's size in memory, plus a constant. `make bench-memory` shows the constant."""

import pytest
import torch

from bert_model import Bert, Size
from memory import peak_bytes, with_external_data


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Two BERTs, of 40 and 190 MB, that differ only in depth."""
    folder = tmp_path_factory.mktemp("memory")
    sizes = [Size(layers, hidden=512, heads=8, vocabulary=1000) for layers in (3, 15)]
    yield [Bert(size, "cpu", torch.float32, masked=True).export(folder) for size in sizes]
    for path in folder.iterdir():
        path.unlink()


@pytest.mark.parametrize("storage", ["inline", "external"])
@pytest.mark.parametrize("precision", ["keep", "f16"])
def test_each_byte_of_weights_costs_at_most_two(braze_program, models, storage, precision):
    added_bytes = models[1].stat().st_size - models[0].stat().st_size
    shallow, deep = models if storage == "inline" else map(with_external_data, models)
    options = ["--target", "cpu", "--precision", precision]
    peak_bytes(braze_program, shallow, *options)  # fills the kernel cache, so that g++'s own peak is not what is seen
    assert peak_bytes(braze_program, deep, *options) - peak_bytes(braze_program, shallow, *options) <= 2 * added_bytes
