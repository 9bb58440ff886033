"""Writes the operator table of docs/onnx.md from the tables in src/braze/frontends/onnx/ops."""

import re
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MANUAL = ROOT / "docs/onnx.md"
HEADER = "| Family | Operators | ONNX Runtime's |\n|---|---|---|\n"
RUNTIME_DOMAIN = "com.microsoft."
# ONNX Runtime puts these in the standard domain.
RUNTIME_EXTRAS = {"SimplifiedLayerNormalization"}


def rows() -> Iterator[str]:
    for source in sorted((ROOT / "src/braze/frontends/onnx/ops").glob("*.cpp")):
        table = source.read_text().partition("constexpr Operator kOperators[]")[2]
        standard, runtime = [], []
        for name, opset in re.findall(r'\{"([\w.]+)", (\d+),', table):
            if name.startswith(RUNTIME_DOMAIN) or name in RUNTIME_EXTRAS:
                runtime.append(f"`{name.removeprefix(RUNTIME_DOMAIN)}`")
            else:
                standard.append(f"`{name}` {opset}+")
        if table:
            yield f"| {source.stem} | {', '.join(standard)} | {', '.join(runtime)} |\n"


def current_manual() -> str:
    before, rest = MANUAL.read_text().split(HEADER)
    return before + HEADER + "".join(rows()) + rest[rest.index("\n\n") + 1 :]


if __name__ == "__main__":
    MANUAL.write_text(current_manual())
