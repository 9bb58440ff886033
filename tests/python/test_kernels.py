"""The contract between the compiler and the native skeletons. None of it needs a GPU."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from onnx_sketch import Sketch
from plans import plan_in
from quantized import Format, QuantizedWeight

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def compiled(cuda_build, tmp_path):
    """A folder with the artifact and the dump of an int4 matmul and a softmax."""
    sketch, weight = Sketch(), QuantizedWeight(Format(4, 128), 4096, 1024, np.float16, np.random.default_rng(0))
    sketch.show("Softmax", weight.multiply(sketch, sketch.input("x", [64, 1024], np.float16)))
    sketch.compile("sm_90", backends="native", dump=tmp_path).save(tmp_path / "model.braze")
    return tmp_path


def test_a_kernels_symbol_names_its_skeleton(compiled):
    artifact = (compiled / "model.braze").read_bytes()
    plan, start = plan_in(artifact)
    assert [symbol for *_, symbol in plan["kernels"]] == ["braze_wgmma_packed_matmul", "braze_row_reduce"]
    for _, size, symbol in plan["kernels"]:
        assert f".text.{symbol}\0".encode() in artifact[start : start + size]
        start += size


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [("", "", None), (".bits = 4", ".bits = 8", "static assertion"), (".stages", ".laps", "laps")],
    ids=["as dumped", "another format than the region's", "a field that the config lacks"],
)
def test_a_dumped_kernel_builds_only_with_a_config_that_fits(compiled, old, new, complaint):
    if not shutil.which("nvcc"):
        pytest.skip("nvcc is not on the PATH")
    (source,) = compiled.glob("kernels/wgmma_packed_matmul*")
    source.write_text(source.read_text().replace(old, new))
    command = re.search(r"^nvcc .*?-v ", (ROOT / "docs/internals/kernels.md").read_text(), re.MULTILINE | re.DOTALL)[0]
    words = [*command.replace("\\", "").split(), source, "-o", compiled / "kernel.cubin"]
    result = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=False)
    assert (result.returncode == 0) == (complaint is None), result.stderr
    assert (complaint or "braze_wgmma_packed_matmul") in result.stderr


def test_the_docs_weight_format_is_real_code():
    section = (
        (ROOT / "docs/internals/extending.md").read_text().partition("## A weight format")[2].partition("\n## ")[0]
    )
    shown = [line for block in re.findall(r"```cpp\n(.*?)```", section, re.DOTALL) for line in block.splitlines()]
    folder = ROOT / "src/braze/backends/native/kernels/gemm"
    real = "".join((folder / name).read_text() for name in ("wgmma_configs.h", "wgmma_dense_loader.cuh")).splitlines()
    assert shown and [line for line in shown if line.strip() != "..." and line not in real] == []
