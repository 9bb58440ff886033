"""Checks that includes between the folders of src/braze point one way, as CMakeLists.txt declares it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

from includes import SOURCE_SUFFIXES, includes

TOP = ("cli", "python", "worker")  # programs, not libraries: each may use every layer, and nothing may use it
_LAYER = re.compile(r"^\s*braze_layer\(\s*(\w+)\s*(?:USES([\w\s]*))?\)", re.MULTILINE)


class LayerError(Exception):
    """The layers' declarations are themselves wrong."""


def read_layers(cmake_lists: str) -> dict[str, set[str]]:
    """For each layer, all that it may include: itself, those it names, and theirs."""
    layers: dict[str, set[str]] = {}
    for name, uses in _LAYER.findall(cmake_lists):
        # With each layer declared once, after those that it uses, there can be no cycle.
        if name in layers:
            raise LayerError(f"the layer {name} is declared twice")
        if later := [used for used in uses.split() if used not in layers]:
            raise LayerError(f"the layer {name} uses {later[0]}, which is not declared before it")
        layers[name] = {name}.union(*(layers[used] for used in uses.split()))
    return layers | {name: {name, *layers} for name in TOP}


def violations(root: Path) -> Iterator[str]:
    layers = read_layers((root / "CMakeLists.txt").read_text(encoding="utf-8"))
    folder = (root / "src/braze").resolve()
    for source in sorted(path for path in folder.rglob("*") if path.suffix in SOURCE_SUFFIXES):
        name = source.relative_to(folder)
        layer = name.parts[0]
        if layer not in layers:
            yield f"src/braze/{name}: is in no layer; declare its folder with braze_layer() in CMakeLists.txt"
            continue
        for line, header in includes(source, [folder.parent]):
            used = header.relative_to(folder).parts[0] if header.is_relative_to(folder) else str(header)
            if used not in layers[layer]:
                allowed = ", ".join(sorted(layers[layer]))
                yield f"src/braze/{name}:{line}: {layer} may not include {used}, only {allowed}"


def main() -> None:
    try:
        found = list(violations(Path(__file__).resolve().parents[1]))
    except LayerError as error:
        sys.exit(f"CMakeLists.txt: {error}")
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
