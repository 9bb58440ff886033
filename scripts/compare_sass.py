"""Compares the GPU code that two builds of Braze make for models that reach every native skeleton. It needs no GPU.

    python scripts/compare_sass.py OLD/bin/braze build/bin/braze [--only gemm]

A kernel that differs gets its registers, spills and the opcodes of its main loops compared, and makes the status
1. nvdisasm must be on the PATH, and both programs must find CUTLASS.
"""

import argparse
import json
import re
import struct
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from safetensors.numpy import save_file

# In ONNX's text syntax, each with the shapes of its weights.
GRAPHS: dict[str, tuple[str, dict[str, tuple[int, ...]]]] = {
    "gemm": (
        "(float[rows, 1024] x, float[rows, 1024] r) => (float[rows, 1024] y)"
        '{ u = MatMul(x, up) b = Add(u, bias) g = Gelu<approximate = "tanh">(b) d = MatMul(g, down) y = Add(d, r) }',
        {"up": (1024, 4096), "bias": (4096,), "down": (4096, 1024)},
    ),
    "attention": (
        "(float[heads, seq, 64] q, float[heads, seq, 64] k, float[heads, seq, 64] v) => (float[heads, seq, 64] y)"
        "{ t = Transpose<perm = [0, 2, 1]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v) }",
        {},
    ),
    "reductions": (
        "(float[rows, 768] x) => (float[rows, 768] y, float[1, 768] c, float[rows, 768] s, float[rows, 768] e)"
        "<int64[1] first = {0}, int64 last = {1}>"
        "{ y = LayerNormalization(x, gain) c = ReduceSum(x, first) s = CumSum(x, last) e = Exp(s) }",
        {"gain": (768,)},
    ),
}
ELF_MACHINE_CUDA = 190
F16, INT4 = ["--precision", "f16"], ["--precision", "f16", "--quantize", "int4"]
CASES = {
    "gemm f32": [],
    "gemm f16": F16,
    "gemm int4": INT4,
    "gemm int4 for cuBLASLt": [*INT4, "--dim", "rows=512", "--backends", "cublaslt"],
    "attention f32": [],
    "attention f16": F16,
    "attention f16 on Ampere": [*F16, "--target", "sm_80"],
    "reductions fused": [],
    "reductions apart": ["--fusion", "vertical"],
    "llama int4": ["--quantize", "int4", "--calibrate", "none", "--max-context", "32768"],
}


def write_models(folder: Path) -> None:
    random = np.random.default_rng(0)
    for name, (text, weights) in GRAPHS.items():
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {name} {text}')
        for weight, shape in weights.items():
            model.graph.initializer.append(onnx.numpy_helper.from_array(random.random(shape, np.float32), weight))
        onnx.save(model, folder / name)

    width = 512
    sizes = {"hidden_size": width, "intermediate_size": width, "vocab_size": width, "max_position_embeddings": 32768}
    config = sizes | {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 1}
    layer = {f"mlp.{name}_proj": (width, width) for name in ("gate", "up", "down")}
    layer |= {f"self_attn.{name}_proj": (width // 4 if name in "kv" else width, width) for name in "qkvo"}
    shapes: dict[str, tuple[int, ...]] = {f"model.layers.0.{name}": shape for name, shape in layer.items()}
    shapes |= {f"model.layers.0.{name}_layernorm": (width,) for name in ("input", "post_attention")}
    shapes |= {"model.embed_tokens": (width, width), "model.norm": (width,), "lm_head": (width, width)}
    (folder / "llama").mkdir()
    (folder / "llama/config.json").write_text(json.dumps(config | {"model_type": "llama", "dtype": "float16"}))
    tensors = {f"{name}.weight": random.random(shape).astype(np.float16) for name, shape in shapes.items()}
    save_file(tensors, folder / "llama/model.safetensors")


@dataclass
class Sass:
    lines: list[str]  # instructions, and labels
    registers: int

    @staticmethod
    def of(cubin: bytes) -> "Sass":
        with tempfile.NamedTemporaryFile() as file:
            file.write(cubin)
            file.flush()
            text = subprocess.run(["nvdisasm", file.name], capture_output=True, text=True, check=True).stdout
        # The kernel's name may differ, and so may where the linker lists a table's address.
        code = re.sub(r"\$?\bbraze_\w+|c\[0x4\]\[\w+\]", "SYMBOL", text[text.index(".text.") :])
        lines = re.findall(r"^\s*/\*[0-9a-f]{4,}\*/\s+([@A-Z].*?) *;|^(\.L_x_\d+):", code, re.MULTILINE)
        used = [int(number) for number in re.findall(r"\bR(\d+)", code)]
        return Sass([instruction or label for instruction, label in lines], max(used) + 1)

    def loops(self) -> list[list[str]]:
        """The innermost ones that use the tensor cores or TMA."""
        found: list[range] = []
        for end, line in enumerate(self.lines):
            target = re.search(r"BRA.*\((\.L_x_\d+)\)", line)
            span = range(self.lines.index(target[1]), end + 1) if target else range(0)
            body = "\n".join(self.lines[span.start : span.stop])
            # Not the few instructions that retry one copy, nor a wait that lies past the exit and jumps back.
            is_main = re.search("MMA|UTMALDG|UBLKCP", body) and len(span) > 10 and "EXIT" not in body
            if is_main and not any(inner.stop - 1 in span for inner in found):
                found.append(span)
        return [self.lines[span.start : span.stop] for span in found]


def opcodes(lines: list[str]) -> Counter[str]:
    return Counter(
        match[1] for line in lines if (match := re.match(r"(?:@\S+ )?([A-Z]\w*)", line)) and match[1] != "NOP"
    )


def change(before: list[str], after: list[str]) -> str:
    old, new = opcodes(before), opcodes(after)
    moved = [f"{name} {new[name] - old[name]:+}" for name in sorted(old | new) if new[name] != old[name]]
    return f"{old.total()} -> {new.total()} instructions" + "".join(f", {each}" for each in moved)


def differences(before: Sass, after: Sass) -> Iterator[str]:
    spills = [opcodes(each.lines)["STL"] for each in (before, after)]
    yield f"highest register {before.registers} -> {after.registers}, spill stores {spills[0]} -> {spills[1]}"
    yield f"whole: {change(before.lines, after.lines)}"
    if len(before.loops()) != len(after.loops()):
        yield f"loops: {len(before.loops())} -> {len(after.loops())}"
    for old, new in zip(before.loops(), after.loops(), strict=False):
        yield f"loop: {change(old, new)}"


def cubins(program: Path, model: Path, flags: list[str]) -> dict[str, bytes]:
    """docs/internals/artifact-format.md has the layout."""
    artifact = model.with_suffix(".braze")
    subprocess.run(
        [program, "compile", model, "-o", artifact, "--tune", "off", *flags], capture_output=True, check=True
    )
    listed = subprocess.run([program, "inspect", "--json", artifact], capture_output=True, check=True).stdout
    data, images = artifact.read_bytes(), {}
    at = 64 + struct.unpack_from("<Q", data, 24)[0]
    for kernel in json.loads(listed)["kernels"]:
        if struct.unpack_from("<H", data, at + 18)[0] == ELF_MACHINE_CUDA:  # and not one of CUTLASS's host libraries
            images[kernel["name"]] = data[at : at + kernel["bytes"]]
        at += kernel["bytes"]
    return images


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("programs", type=Path, nargs=2, help="the two `braze` programs")
    parser.add_argument("--only", default="", help="a part of the names of the cases to run")
    arguments = parser.parse_args()
    all_same = True
    with tempfile.TemporaryDirectory() as folder:
        write_models(Path(folder))
        for case in (name for name in CASES if arguments.only in name):
            flags = CASES[case] if "--target" in CASES[case] else ["--target", "sm_90", *CASES[case]]
            before, after = (cubins(program, Path(folder, case.split()[0]), flags) for program in arguments.programs)
            for name in before | after:
                if name in before and name in after:
                    old, new = Sass.of(before[name]), Sass.of(after[name])
                    found = [] if old == new else list(differences(old, new))
                else:
                    found = ["only one build has it"]
                print(f"{case}: {name}", *found or ["identical"], sep="\n    " if found else " is ", flush=True)
                all_same &= not found
    return 0 if all_same else 1


if __name__ == "__main__":
    sys.exit(main())
